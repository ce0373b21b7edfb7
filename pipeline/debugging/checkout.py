"""Mounting the user's own checkout, so that a container can edit its files but not its git folders.

The host's git runs in the checkout with the user's credentials, and obeys the hooks and settings in those folders.
"""

import os
from pathlib import Path

from pipeline.common.locations import STATE
from pipeline.runtimes.base import Mount
from pipeline.sources.host_git import HostGit


def protected_paths(checkout: Path) -> dict[str, int]:
    """Every `.git`, bare repository and `.pipeline` in the checkout, each with its inode."""
    found = []
    for folder, folders, files in os.walk(checkout):
        if "HEAD" in files and {"objects", "refs"} <= {*folders} and folder != str(checkout):
            found.append(folder)
            folders.clear()
        else:
            found += [f"{folder}/{name}" for name in (*folders, *files) if name in (".git", STATE)]
            folders[:] = [name for name in folders if name not in (".git", STATE)]
    return {os.path.relpath(path, checkout): os.lstat(path).st_ino for path in sorted(found)}


def mounts(checkout: Path, src: str, protected: dict[str, int]) -> list[Mount]:
    """`src` is the project's place in the workspace. Each mount comes after those that hold it."""
    paths = [path for path in protected if not (checkout / path).is_symlink()]
    # A mount point cannot be renamed, but a plain folder above it could be, and then replaced.
    parents = sorted({parent for path in paths for parent in Path(path).parents} | {Path()})
    found = [Mount(checkout / parent, str(src / parent), writable=True) for parent in parents]
    found += [Mount(checkout / path, f"{src}/{path}") for path in paths]
    if (checkout / ".git").is_file():  # A worktree, whose `.git` names the repository by its path on the host.
        common = HostGit(checkout).rev_parse("--path-format=absolute", "--git-common-dir", with_exceptions=False)
        found += [Mount(Path(common), common)] if common else []
    return found


def new_repositories(checkout: Path, protected: dict[str, int]) -> list[str]:
    """Those that have appeared since `protected` was read. No mount can prevent that."""
    now = protected_paths(checkout)
    return [path for path, inode in now.items() if protected.get(path) != inode and Path(path).name != STATE]
