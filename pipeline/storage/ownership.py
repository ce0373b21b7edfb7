"""The one place that replaces or removes a file outside a workspace. `./noxw -s lint` keeps other code from doing so.

A file goes only if it is as we wrote it. Any other stays where it is or, if it is in the way, becomes a backup.
"""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.locations import cache_folder
from pipeline.model.trees import digest_of
from pipeline.storage.files import file_digest, partial_path, write_atomically


def write_file(path: Path, data: bytes, *, replaces: bytes | None = None, backups: Path | None = None) -> None:
    """Write a file in a place of the user's, atomically. A link to it stays a link, and its mode is kept.

    `replaces` is old content that needs no backup: the caller has checked it, or has carried it over into `data`.
    `backups` is the folder for a backup, in place of the file's own.
    """
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout.
        path.write_bytes(data)
        return
    with replacing(path, replaces=replaces, backups=backups) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing(path: Path, *, replaces: bytes | None = None, backups: Path | None = None) -> Iterator[Path]:
    """Like `write_file`, for large files. Yields the path to write to."""
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is there already, and is not a file")
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        digest = file_digest(partial)
        if path.exists():
            shutil.copymode(path, partial)
            if path.stat().st_size and file_digest(path) != digest and not _may_go(path, replaces):
                _set_aside(path, backups)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Without the note, the next write only makes a backup that was not needed.
        write_atomically(_note_of(path), digest.encode() + os.fsencode(path))


def remove_file(path: Path, *, replaces: bytes | None = None) -> None:
    """Remove a file that `write_file` wrote. If it has changed since, or never was ours, it becomes a backup."""
    if path.is_file() and _may_go(path, replaces):
        path.unlink()
    elif os.path.lexists(path):
        _set_aside(path, None)


def _note_of(path: Path) -> Path:
    """The file in the cache that holds the hash of what we last wrote to this path, and then the path."""
    return cache_folder() / "written" / digest_of(os.fsencode(os.path.realpath(path)))


def _may_go(path: Path, replaces: bytes | None) -> bool:
    if replaces is not None and path.read_bytes() == replaces:
        return True
    with suppress(OSError):
        return _note_of(path).read_bytes().startswith(file_digest(path).encode())
    return False


def _set_aside(path: Path, folder: Path | None) -> None:
    """Rename it to NAME.~1~ or the next free number, as `cp --backup=numbered` does."""
    names = ((folder or path.parent) / f"{path.name}.~{number}~" for number in itertools.count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    backup.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, backup)
    print(f"note: {path} was not as nox-pipeline had left it, so it is kept as {backup}", file=sys.stderr)
