"""The .tar.gz of a source distribution: making its bytes reproducible, and reading its files."""

import gzip
import hashlib
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pipeline.common.errors import WorkFailed
from pipeline.model.trees import Entry, Tree, is_inside
from pipeline.storage.archive import is_plain_path
from pipeline.storage.store import Store

_TIME = 315619200
"""2 January 1980. A wheel built from these files is a zip file, which in any time zone can hold no earlier day."""


@contextmanager
def _opened(file: BinaryIO, name: str) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(fileobj=file, mode="r:gz") as tar:
            yield tar
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, KeyError) as error:
        raise WorkFailed(f"{name} is not a valid .tar.gz file: {error}") from None


def _members(tar: tarfile.TarFile, name: str) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each member with its path below the top folder, which is named like the file."""
    top, paths = name.removesuffix(".tar.gz"), set()
    for member in tar:
        folder, _, path = posixpath.normpath(member.name).partition("/")
        if folder != top or not (is_plain_path(path) if path else member.isdir()):
            raise WorkFailed(f"{name} holds {member.name!r}, which is not inside its folder {top}")
        if member.issym() and not is_inside(posixpath.normpath(posixpath.join(path, "..", member.linkname))):
            raise WorkFailed(f"{name} holds the link {path}, which leads out of it")
        if member.isdev():
            raise WorkFailed(f"{name} holds {path}, which is neither a file nor a folder")
        paths.add(path)
        yield path, member
    if "PKG-INFO" not in paths:
        raise WorkFailed(f"{name} has no PKG-INFO, so it is not a source distribution")


def normalize(built: BinaryIO, target: Path) -> None:
    """Write the same files without times, owners or the disk's order. A repeated upload compares hashes."""
    with _opened(built, target.name) as tar, target.open("xb") as file:
        members = sorted(dict(_members(tar, target.name)).items(), key=lambda item: item[0])
        with (
            gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as out,
        ):
            for _, member in members:
                plain = tarfile.TarInfo(posixpath.normpath(member.name))
                plain.mtime, plain.mode = _TIME, 0o755 if member.isdir() or member.mode & 0o100 else 0o644
                if member.isdir() or member.issym():
                    plain.type, plain.linkname = member.type, member.linkname
                    out.addfile(plain)
                elif content := tar.extractfile(member):  # A hard link becomes a copy.
                    plain.size = (tar.getmember(member.linkname) if member.islnk() else member).size
                    out.addfile(plain, content)


def digests(file: BinaryIO, name: str) -> dict[str, str]:
    """The SHA-256 of each regular file, by its path below the top folder."""
    with _opened(file, name) as tar:
        contents = ((path, tar.extractfile(member)) for path, member in _members(tar, name) if member.isfile())
        return {path: hashlib.sha256(content.read()).hexdigest() for path, content in contents if content}


def files(store: Store, name: str, digest: str) -> Tree:
    """Put the files of a normalized sdist into the store."""
    tree: Tree = {}
    with open(store.path(digest), "rb") as file, _opened(file, name) as tar:
        for path, member in _members(tar, name):
            if member.issym():
                tree[path] = Entry("link", member.linkname)
            elif member.isdir():
                tree[path] = Entry("dir")
            elif content := tar.extractfile(member):
                tree[path] = Entry("exec" if member.mode & 0o100 else "file", store.add_bytes(content.read()))
    parents = {path[:at] for path in tree for at, character in enumerate(path) if character == "/"}
    if clash := next((path for path in parents if tree.get(path, Entry("dir")).kind != "dir"), None):
        raise WorkFailed(f"{name} holds files below {clash}, which is not a folder")
    return {path: entry for path, entry in tree.items() if path and path not in parents}
