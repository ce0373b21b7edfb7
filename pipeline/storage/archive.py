"""Tar files of a manifest and files from the store. Reading one never uses a member's name as a path."""

import io
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.trees import Entry, Tree
from pipeline.storage.ownership import replacing
from pipeline.storage.store import Store

T = TypeVar("T")

MANIFEST = "manifest.json"
_LARGEST_MANIFEST = 256 << 20
_LARGEST_CONTENT = 32 << 30
_MOST_MEMBERS = 1_000_000


class _Versioned(msgspec.Struct):
    version: int


def write(path: Path, manifest: bytes, content: Tree, store: Store) -> None:
    """The names in `content` are for people who open the archive. It is compressed if its name ends in .gz."""
    with (
        replacing(path) as partial,
        tarfile.open(partial, "w:gz", compresslevel=3) if path.suffix == ".gz" else tarfile.open(partial, "w") as tar,
    ):
        _add(tar, MANIFEST, io.BytesIO(manifest), 0o644)
        for name, entry in content.items():
            if entry.is_file:
                with open(store.path(entry.value), "rb") as file:
                    _add(tar, name, file, 0o755 if entry.kind == "exec" else 0o644)


def _add(tar: tarfile.TarFile, name: str, file: IO[bytes], mode: int) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = file.seek(0, os.SEEK_END), mode
    file.seek(0)
    tar.addfile(member, file)


def under(folder: str, tree: Tree) -> Tree:
    return {f"{folder}/{path}": entry for path, entry in tree.items()}


@contextmanager
def _opened(path: Path, what: str) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, "r:*") as tar:
            yield tar
    except (tarfile.TarError, EOFError, zlib.error, msgspec.DecodeError, RecursionError, UnicodeError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise ConfigError(f"{path} is not {what}, or is damaged: {cause}") from None


def read_manifest(path: Path, model: type[T], version: int, what: str) -> T:
    with _opened(path, what) as tar:
        first = tar.next()
        if first is None or first.name != MANIFEST or not first.isreg() or (file := tar.extractfile(first)) is None:
            raise tarfile.ReadError(f"it does not begin with {MANIFEST}")
        if first.size > _LARGEST_MANIFEST:
            raise ConfigError(f"{path}: its manifest is larger than {_LARGEST_MANIFEST >> 20} MiB")
        data = file.read()
        if (found := msgspec.json.decode(data, type=_Versioned).version) not in range(1, version + 1):
            advice = "Use the release of nox-pipeline that wrote it."
            raise ConfigError(f"{path} has format version {found}, and this release reads up to {version}. {advice}")
        return msgspec.json.decode(data, type=model)


def read_content(path: Path, store: Store, what: str) -> None:
    """Add every file of the archive to the store, under the hash of its content."""
    total = 0
    with _opened(path, what) as tar:
        for count, member in enumerate(tar):
            total += member.size
            if total > _LARGEST_CONTENT or count > _MOST_MEMBERS:
                raise ConfigError(f"{path} holds more than {_LARGEST_CONTENT >> 30} GiB or {_MOST_MEMBERS} files")
            if count and member.isreg() and (file := tar.extractfile(member)):
                with store.temporary() as copy, copy.open("w+b") as spooled:  # Seeking back in gzip is slow.
                    shutil.copyfileobj(file, spooled)
                    spooled.seek(0)
                    store.add(spooled)


def is_digest(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", text) is not None


def is_plain_path(path: str) -> bool:
    """Relative, with no part that is empty, `.` or `..`."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def first_unsafe_path(entries: Iterable[tuple[str, Entry | None]]) -> str | None:
    """The first path that could escape its folder, or whose digest could name a file outside the store."""
    for path, entry in entries:
        if not is_plain_path(path) or (
            entry and ("\0" in entry.value or (entry.is_file and not is_digest(entry.value)))
        ):
            return path
    return None
