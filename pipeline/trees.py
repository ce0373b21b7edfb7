"""A folder's content as data, and safe ways to read a folder that a container wrote."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from pipeline.errors import WorkFailed


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "exec", "link", "dir"]
    value: str = ""
    """A file's SHA-256, or a link's target."""

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "exec")


Tree = dict[str, Entry]
"""By relative path. Only empty folders are listed."""


def digest_of(data: object) -> str:
    """The SHA-256 of any serialisable value."""
    return hashlib.sha256(msgspec.json.encode(data, order="deterministic")).hexdigest()


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_inside(path: str) -> bool:
    """Whether a relative path stays below the folder that it is relative to."""
    return not path.startswith("/") and ".." not in path.split("/") and "\0" not in path


def walk(root: Path, skip: Callable[[str], bool] = lambda path: False) -> Iterator[tuple[str, os.stat_result]]:
    """Everything below `root` but the folders that hold something, following no link."""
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


def real_folder(root: Path, relative: str) -> Path:
    """Make `root/relative` a folder with no link on the way, whatever a container left there."""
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


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^]/]+\])", os.path.normpath(pattern))
    body = "".join(
        wildcards.get(part) or part.replace("[!", "[^", 1) if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.compile(".*" if parts == ["."] else f"{body}(?:/.*)?", re.DOTALL)


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether globs select a path. A folder selects all below it, `!glob` deselects, and the last match wins."""
    selected = bool(patterns) and patterns[0].startswith("!")
    for pattern in patterns:
        if _glob(pattern.removeprefix("!")).fullmatch(path):
            selected = not pattern.startswith("!")
    return selected
