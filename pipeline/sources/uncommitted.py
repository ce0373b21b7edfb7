"""Whether the project's files are those of its commit."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from pipeline.model.trees import Tree
from pipeline.sources.git import commit_of, git, split_nul, try_git
from pipeline.sources.snapshot import NEVER_INPUT
from pipeline.storage.store import Store


def uncommitted_paths(root: Path, files: Tree, also_read: Iterable[Path], store: Store) -> list[str]:
    """`files` are the project's. `also_read` may name others, of which `git status` says nothing."""
    changed = _changed(root, store)
    for folder in {str(parent) for path in files for parent in PurePath(path).parents[:-1]}:
        if (root / folder / ".git").exists() and commit_of(root / folder, "HEAD"):
            changed |= {f"{folder}/{name}" for name in _changed(root / folder, store)}
    ignored = {os.path.relpath(path, root) for path in also_read if not _is_watched(root, files, path)}
    return sorted(changed | ignored)


def _is_watched(root: Path, files: Tree, path: Path) -> bool:
    """Whether it is among the project's files, or is as committed elsewhere in the repository. So must a link be."""
    named, real = PurePath(os.path.relpath(path, root)), os.path.relpath(path.resolve(), root.resolve())
    if named.parts[0] != ".." and not any(str(each) in files for each in (named, *named.parents)):
        return False
    return real in files or try_git(root, "rev-parse", f"HEAD:./{real}") == git(root, "hash-object", "--", real)


def _changed(root: Path, store: Store) -> set[str]:
    """Relative to the repository. git is also asked with a new index, since `assume-unchanged` hides an edit."""
    status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none", "."]
    with store.temporary() as index:
        git(root, "-c", "core.sparseCheckout=false", "read-tree", "HEAD", env={"GIT_INDEX_FILE": str(index)})
        lines = split_nul(git(root, *status, env={"GIT_INDEX_FILE": str(index)}))
    lines += split_nul(git(root, "--no-optional-locks", *status))
    return {line[3:] for line in lines if not (line.startswith("??") and NEVER_INPUT & {*line[3:].split("/")})}
