"""The project's files as they are on disk now."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.common.locations import STATE
from pipeline.model.plan import ProjectState
from pipeline.model.project import Project
from pipeline.sources.git import GitFailed, commit_of, git, split_nul, try_git
from pipeline.storage.files import walk
from pipeline.storage.folders import Folder
from pipeline.storage.run_folders import state_folder
from pipeline.storage.store import Store

NEVER_INPUT = frozenset({STATE, ".git", ".nox", "__pycache__"})
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1"
_LARGEST_LFS_POINTER = 400
"""In bytes. A pointer has about 130, and 85 more for each LFS extension."""


def snapshot(project: Project, store: Store) -> ProjectState:
    """Tracked files, and untracked ones that git does not ignore. Without git, all but venvs and caches."""
    root = project.tree
    prefix = prefix_in_repository(root)
    folder = Folder(root, state_folder(project.root) / "files", store)
    if prefix is None:
        own_cache = os.path.relpath(store.folder.resolve(), root.resolve())  # For git, it has a .gitignore.
        files = walk(root, lambda path: path == own_cache or is_venv_or_cache(root, path))
        return ProjectState(files=folder.read(sorted(files)))
    empty_submodules: list[str] = []
    found = _not_behind_links(dict(_listed(root, "", empty_submodules)))
    return ProjectState(
        files=folder.read(found.items()),
        commit=commit_of(root, "HEAD"),
        prefix=prefix,
        empty_submodules=tuple(empty_submodules),
        lfs_pointers=tuple(path for path, status in found.items() if _is_lfs_pointer(f"{root}/{path}", status)),
    )


def prefix_in_repository(root: Path) -> str | None:
    """The folder's path within its git repository. None if it is in none, or if the repository ignores it."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None
    try:
        prefix = git(root, "rev-parse", "--show-prefix")
    except GitFailed as error:
        if "not a git repository" in str(error):
            return None
        raise MachineError(f"git cannot read {root}: {error}") from None
    return None if prefix and try_git(root, "check-ignore", "--quiet", ".") is not None else prefix.rstrip("/")


def is_venv_or_cache(root: Path, path: str) -> bool:
    """Whether a path is a virtual environment or a tool's cache, judged without git."""
    return os.path.basename(path) in NEVER_INPUT or any(
        os.path.exists(f"{root}/{path}/{marker}") for marker in ("pyvenv.cfg", "CACHEDIR.TAG")
    )


def _listed(root: Path, folder: str, empty_submodules: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    excluded = [f"--exclude={name}/" for name in NEVER_INPUT]
    listing = git(root / folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *excluded)
    for name in dict.fromkeys(split_nul(listing)):
        path = folder + name.rstrip("/")
        try:
            status = os.lstat(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue  # Deleted, and the deletion not yet committed.
        if not stat.S_ISDIR(status.st_mode):
            yield path, status
        elif (root / path / ".git").exists():
            yield from _listed(root, f"{path}/", empty_submodules)
        elif git(root / folder, "ls-files", "--stage", "--", f":(literal){name}").startswith("160000"):
            empty_submodules.append(path)


def _not_behind_links(found: dict[str, os.stat_result]) -> dict[str, os.stat_result]:
    """git still lists the files of a tracked folder that has been replaced by a link."""
    links = tuple(f"{path}/" for path, status in found.items() if stat.S_ISLNK(status.st_mode))
    return {path: status for path, status in found.items() if not path.startswith(links)} if links else found


def _is_lfs_pointer(path: str, status: os.stat_result) -> bool:
    if not (stat.S_ISREG(status.st_mode) and len(_LFS_POINTER) < status.st_size <= _LARGEST_LFS_POINTER):
        return False
    with open(path, "rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def ignored(root: Path, paths: list[str]) -> set[str]:
    """Those of the paths that the project's ignore rules cover. The files need not exist."""
    if prefix_in_repository(root) is None:
        return set()
    found = try_git(root, "check-ignore", "-z", "--no-index", "--stdin", stdin="\0".join(paths).encode())
    return set(split_nul(found or ""))  # git exits with 1 when nothing is ignored.
