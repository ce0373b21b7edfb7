"""Reading zip, tar and conda archives: every byte is verified, and nothing is written outside the given folder."""

import errno
import io
import os
import posixpath
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.common.errors import ConfigError
from pipeline.steps.check.packages import zip_members
from pipeline.steps.check.packages.model import HEAD, MAX_BYTES, MAX_MEMBERS, Member, follow

Keep = Callable[[str, bytes], bool]
"""Whether a member, by its name and first bytes, is written to disk."""

_CHUNK = 1 << 20
_LONGEST_LINK = 4096
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"\x28\xb5\x2f\xfd": "zstd"}
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.EROFS)


class Refused(Exception):
    """The archive is unsafe to unpack. The message is printed after the archive's name."""


def is_archive(head: bytes) -> bool:
    return head.startswith((b"PK", *_COMPRESSIONS)) or head[257:262] == b"ustar"


def unpack(archive: Path, folder: Path, keep: Keep) -> dict[str, Member]:
    """All members by name. Those that `keep` chose are below `folder`, and so are the links."""
    unpacker = _Unpacker(folder, keep)
    try:
        with open(archive, "rb") as stream:
            if stream.peek(2).startswith(b"PK"):
                unpacker.zip(archive, stream.fileno())
            else:
                unpacker.tar(stream)
        unpacker.make_links()
    except Refused as refusal:
        raise ConfigError(f"{archive.name} is refused: {refusal}") from None
    except _read_errors() as error:
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            raise
        raise ConfigError(f"{archive.name} is truncated or corrupt: {error or 'it ends too early'}") from None
    return unpacker.members


class _Unpacker:
    def __init__(self, folder: Path, keep: Keep) -> None:
        self.folder = folder
        self.keep = keep
        self.members: dict[str, Member] = {}
        self.count = self.size = 0

    def zip(self, archive: Path, descriptor: int) -> None:
        with zipfile.ZipFile(archive) as opened:
            entries = {self._admit(entry.filename, entry.file_size): entry for entry in opened.infolist()}
            files = {name: entry for name, entry in entries.items() if not entry.filename.endswith("/")}
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in files.values()):
                raise Refused("it uses a compression other than deflate, whose memory use has no bound")
            if archive.suffix == ".conda":
                self._conda(opened)
                return
            # pip writes a wheel's link as a small file, so that is what its users get.
            links = archive.suffix != ".whl"
            with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
                try:
                    large = sorted(
                        (n for n in files if files[n].file_size > 16 * _CHUNK), key=lambda n: -files[n].file_size
                    )
                    tasks = [pool.submit(self._entry, descriptor, name, files.pop(name), False) for name in large]
                    for name, entry in files.items():
                        self._entry(descriptor, name, entry, links)
                    for task in tasks:
                        task.result()
                finally:
                    pool.shutdown(cancel_futures=True)

    def _entry(self, descriptor: int, name: str, entry: zipfile.ZipInfo, links: bool) -> None:
        mode, content = entry.external_attr >> 16, zip_members.chunks(descriptor, entry)
        if links and stat.S_ISLNK(mode):
            self.members[name] = Member(link=_head(content)[:_LONGEST_LINK].decode())
        else:
            self._file(name, content, entry.file_size, mode)

    def _conda(self, opened: zipfile.ZipFile) -> None:
        parts = [name for name in opened.namelist() if name.endswith(".tar.zst")]
        if {name.partition("-")[0] for name in parts} != {"info", "pkg"}:
            raise Refused("it lacks the info- or the pkg- part of a conda package")
        for name in parts:
            with opened.open(name) as part:
                self.tar(part)

    def tar(self, stream: Any) -> None:
        magic = stream.peek(8)
        compression = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
        plain = _codec(compression).open(stream) if compression else stream
        with tarfile.open(
            fileobj=plain, mode="r|", tarinfo=_StrictHeader, bufsize=io.DEFAULT_BUFFER_SIZE * 8
        ) as opened:
            while entry := opened.next():
                opened.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header.
                self._tar_entry(opened, entry)
        while rest := plain.read(_CHUNK):  # The checksum is at the very end.
            self._admit(".", len(rest))

    def _tar_entry(self, opened: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
        name = self._admit(entry.name, entry.size)
        if entry.issym():
            self.members[name] = Member(link=entry.linkname)
        elif entry.islnk():
            target = self._admit(entry.linkname, 0)
            self.members[name] = Member(link="../" * name.count("/") + target)
        elif entry.isfile() and (content := opened.extractfile(entry)):
            self._file(name, iter(partial(content.read, _CHUNK), b""), entry.size, entry.mode)
        elif not entry.isdir():
            raise Refused(f"{entry.name!r} is a device or a pipe")

    def _admit(self, name: str, size: int) -> str:
        """Count a member against the limits, and return its normalized name."""
        if name.startswith(("/", "\\")) or ".." in name.replace("\\", "/").split("/"):
            raise Refused(f"{name!r} would escape the folder that it is unpacked in")
        if size < 0:
            raise Refused(f"{name!r} has a negative size")
        self.count += 1
        self.size += size
        if self.size > MAX_BYTES:
            raise Refused(f"it unpacks to more than the size limit of {MAX_BYTES >> 30} GiB")
        if self.count > MAX_MEMBERS:
            raise Refused(f"it has more than the limit of {MAX_MEMBERS:,} members")
        return posixpath.normpath(name.encode(errors="surrogateescape").decode(errors="replace"))

    def _file(self, name: str, content: Iterator[bytes], size: int, mode: int) -> None:
        head = _head(content)
        file = self.folder / name if self.keep(name, head[:HEAD]) else None
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(file, "wb") as copy:
                copy.write(head)
                copy.writelines(content)
            file.chmod(0o755 if mode & 0o111 else 0o644)
        else:
            for _ in content:
                pass
        self.members[name] = Member(size, file)

    def make_links(self) -> None:
        """Links come last, so that no file is written through one."""
        links = {name: member.link for name, member in self.members.items() if member.link is not None}
        if not links:
            return
        for name in self.members:
            parent = name
            while parent := parent.rpartition("/")[0]:
                if parent in links:
                    raise Refused(f"{name!r} lies behind the link {parent!r}, and could escape its folder")
        for name, target in links.items():
            if follow(self.members, name) is None:
                raise Refused(f"the link {name!r} loops, or escapes its folder to {target!r}")
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(target)


def _head(content: Iterator[bytes]) -> bytes:
    """Takes pieces until there are at least HEAD bytes, or no more."""
    head = b""
    while len(head) < HEAD and (chunk := next(content, None)) is not None:
        head += chunk
    return head


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end of the archive, and reads a long name of any size."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.type in b"xXgLK" and self.size > _CHUNK:
            raise Refused("it has a header of more than 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _codec(name: str) -> Any:
    import importlib

    if name == "zstd":
        name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return importlib.import_module(name)


def _read_errors() -> tuple[type[Exception], ...]:
    """zipfile raises RuntimeError for an encrypted member or an unknown feature."""
    codecs = (zlib.error, _codec("lzma").LZMAError, _codec("zstd").ZstdError)
    return (zipfile.BadZipFile, tarfile.TarError, OSError, EOFError, ValueError, RuntimeError, OverflowError, *codecs)
