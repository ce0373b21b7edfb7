"""Finds out from the file system whether a disk is full. A log that says so proves nothing."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from pipeline.common.errors import MachineError

_FEWEST_BYTES = 1 << 20
_FEWEST_INODES = 8
"""A file system refuses writes shortly before its last block or inode is used."""


class DiskFull(MachineError):
    def __init__(self, folder: Path, what: str) -> None:
        super().__init__(f"{what}\nNo space left on device: the disk that holds {folder} is full.")


def is_out_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_full(folder: Path) -> bool:
    """False for a folder that this machine cannot see, such as that of an engine in a virtual machine."""
    try:
        status = os.statvfs(folder)
    except OSError:
        return False
    no_bytes = status.f_blocks > 0 and status.f_bavail * status.f_frsize < _FEWEST_BYTES
    return no_bytes or (status.f_files > 0 and status.f_favail < _FEWEST_INODES)


def refuses_writes(folder: Path) -> bool:
    """Like `is_full`, but with a trial write, which also finds a quota that is used up."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_FEWEST_BYTES))
    except OSError as error:
        return is_out_of_space(error)
    return is_full(folder)


class DiskWatch:
    """Remembers a disk that was full at any look. A tool that runs out of space often deletes what it wrote."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(folders)
        self._full: Path | None = None

    def look(self) -> Path | None:
        """A folder whose disk is full, or was at an earlier look."""
        self._full = self._full or next(filter(is_full, self._folders), None)
        return self._full
