"""The user's cache folder, which stores each file's content (a blob) under its SHA-256."""

import fcntl
import hashlib
import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipeline.common.errors import MachineError
from pipeline.storage.files import file_digest, remove
from pipeline.storage.locks import locked, locked_if_free

VERIFIED_MTIME = 946684800 * 10**9
"""The mtime given to a blob whose hash was checked. Any write changes it, so one stat detects most damage.

Steps see it on linked files, so it is in 2000: a zip file cannot hold a time before 1980.
"""
LARGE_FILE = 1 << 20
"""From this size on, a second copy of a file is worth avoiding."""
_HEX = "[0-9a-f]"


class DamagedBlob(MachineError):
    """A blob is missing or corrupt. It has been deleted, so that the next run creates it again."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.grew = False
        self._blobs = str(folder / "blobs")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Prevent pruning meanwhile. If no other run is active, first delete the temporary files of killed runs."""
        with self.lock_if_idle() as idle:
            if idle:
                for leftover in self.folder.glob(f"tmp/{_HEX * 16}"):
                    remove(leftover)
        with locked(self.folder / "lock", shared=True):
            yield

    def lock_if_idle(self) -> AbstractContextManager[bool]:
        """Yields whether no run is using the cache. If so, none can start until the block ends."""
        return locked_if_free(self.folder / "lock")

    def lock_path(self, name: str) -> Path:
        return self.folder / "locks" / name

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """An unused path on the cache's file system. What is still there at the end is removed."""
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        path = self.folder / "tmp" / os.urandom(8).hex()
        try:
            yield path
        finally:
            remove(path)

    def write(self, path: Path, data: bytes) -> None:
        """Write a file in the cache atomically."""
        with self.temporary() as partial:
            partial.write_bytes(data)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)

    def path(self, digest: str) -> str:
        return f"{self._blobs}/{digest[:2]}/{digest[2:]}"

    def has(self, digest: str) -> bool:
        path = self.path(digest)
        try:
            if os.stat(path).st_mtime_ns == VERIFIED_MTIME:
                return True
            if file_digest(path) != digest:
                return False
            os.utime(path, ns=(VERIFIED_MTIME, VERIFIED_MTIME))
        except OSError:
            return False
        return True

    def add(self, source: BinaryIO) -> str:
        digest = _copy(source, None)
        if self.has(digest):
            return digest
        source.seek(0)
        return self.add_chunks(iter(lambda: source.read(1 << 20), b""))  # It may have changed since it was hashed.

    def add_chunks(self, chunks: Iterable[bytes]) -> str:
        with self.temporary() as partial:
            with partial.open("wb") as target:
                content = hashlib.sha256()
                for chunk in chunks:
                    content.update(chunk)
                    target.write(chunk)
            digest = content.hexdigest()
            os.utime(partial, ns=(VERIFIED_MTIME, VERIFIED_MTIME))
            os.makedirs(os.path.dirname(self.path(digest)), exist_ok=True)
            partial.replace(self.path(digest))
        self.grew = True
        return digest

    def add_bytes(self, data: bytes) -> str:
        return self.add(io.BytesIO(data))

    def add_file(self, path: str | Path) -> str:
        with open(path, "rb") as file:
            return self.add(file)

    def copy(self, digest: str, target: BinaryIO) -> None:
        try:
            with open(self.path(digest), "rb") as source:
                if _copy(source, target) == digest:
                    return
            self._remove_corrupt_blobs()
        except FileNotFoundError:
            pass
        raise DamagedBlob(f"a file in the cache ({digest[:12]}) was damaged and has been dropped. Run again.")

    def link(self, digest: str, target: Path, mode: int) -> bool:
        """Make `target` a hard link to a large, intact blob. Nothing may ever write to it. Returns whether it did."""
        with suppress(OSError), open(self.path(digest), "rb") as blob:  # It fails across file systems.
            if os.fstat(blob.fileno()).st_size < LARGE_FILE or _copy(blob, None) != digest:
                return False
            fcntl.flock(blob, fcntl.LOCK_EX)  # All links have one mode, and the first chooses it.
            if (status := os.fstat(blob.fileno())).st_nlink == 1:
                os.fchmod(blob.fileno(), mode)
            elif stat.S_IMODE(status.st_mode) != mode:
                return False
            os.link(self.path(digest), target)
            return True
        return False

    def _remove_corrupt_blobs(self) -> None:
        """Check every blob's hash: corruption that did not change one blob's mtime may have hit others too."""
        for blob in self.folder.glob(f"blobs/{_HEX * 2}/{_HEX * 62}"):
            if blob.is_file() and file_digest(blob) != blob.parent.name + blob.name:
                remove(blob)

    def read(self, digest: str) -> bytes:
        buffer = io.BytesIO()
        self.copy(digest, buffer)
        return buffer.getvalue()


def _copy(source: BinaryIO, target: BinaryIO | None) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(1 << 20):
        digest.update(chunk)
        if target is not None:
            target.write(chunk)
    return digest.hexdigest()
