"""File operations, including safe ones for folders in which a container may have left symbolic links."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pipeline.common.errors import ConfigError, WorkFailed

_LARGEST_TEXT = 16 << 20


def read_text(path: Path) -> str:
    """A file that a user wrote, without a BOM and with plain line ends."""
    try:
        if path.stat().st_size > _LARGEST_TEXT:
            raise ConfigError(f"{path} is larger than {_LARGEST_TEXT >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def walk(root: Path, skip: Callable[[str], bool] = lambda path: False) -> Iterator[tuple[str, os.stat_result]]:
    """The files, links and empty folders below `root`. Links are not followed."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with os.scandir(root / folder) as found:
            children = list(found)
        if folder and not children:
            yield folder[:-1], os.lstat(root / folder)
        for child in children:
            path = folder + child.name
            if skip(path):
                continue
            if child.is_dir(follow_symlinks=False):
                pending.append(path + "/")
            else:
                yield path, child.stat(follow_symlinks=False)


def _is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def remove(path: Path) -> None:
    """Remove whatever is there, read-only folders too (Bazel and Go leave those)."""
    if not _is_real_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def restore_access(root: Path) -> None:
    """Let the owner read every file and change every folder again, whatever modes a step left. Root always can."""
    pending = [str(root)] if os.geteuid() else []
    while pending:
        with suppress(FileNotFoundError, PermissionError):  # It is gone, or someone else's.
            mode = os.lstat(path := pending.pop()).st_mode
            needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR if stat.S_ISREG(mode) else 0
            if mode & needed != needed:
                os.chmod(path, stat.S_IMODE(mode) | needed)
            if stat.S_ISDIR(mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]


def real_folder(root: Path, relative: str) -> Path:
    """Create the folder `root/relative`, replacing any link or file that a container left along that path."""
    folder = root
    for part in Path(relative).parts:
        folder /= part
        if not _is_real_folder(folder):
            try:
                folder.unlink(missing_ok=True)
            except OSError:
                if not _is_real_folder(folder):  # A parallel step may just have made it.
                    raise
            folder.mkdir(exist_ok=True)
    return folder


def open_inside(root: Path, path: Path) -> BinaryIO:
    """Open a regular file that a container wrote, unless a link leads out of `root`."""
    real = path.resolve()
    if not real.is_relative_to(root.resolve()) or (real.exists() and not real.is_file()):
        raise WorkFailed(f"{path.name} is not a regular file inside the step's workspace")
    return open(real, "rb")


def read_inside(root: Path, path: Path) -> bytes:
    with open_inside(root, path) as file:
        return file.read()


def partial_path(path: Path) -> Path:
    """A name beside the file for its next content, which `remove_half_written` knows."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.{os.getpid()}.tmp")


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_half_written(folder: Path) -> None:
    """Remove the temporary files of `write_atomically` whose process was killed."""
    for file in folder.glob(f".*.{'[0-9a-f]' * 8}.*.tmp"):
        try:
            os.kill(int(file.name.split(".")[-2]), 0)
        except ProcessLookupError:
            remove(file)
        except (ValueError, OverflowError, PermissionError):
            continue
