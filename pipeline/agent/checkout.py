"""Checks out each patched source in a step's workspace. Unchanged files keep their timestamps."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from .git import GitError
from .repository import LocalRepository


def checkout(spec: dict[str, Any]) -> None:
    """If a source's file was deleted, the step's `keep` folders are stale. The file scratch/deleted tells the host."""
    deleted = [_update(source) for source in spec["sources"]]
    for source in spec["sources"]:
        _clean(source, [] if any(deleted) else source["keep"])
    if any(deleted):
        Path("scratch/deleted").touch()
    if spec["history"]:
        _add_history(spec["history"])


def _patched(source: dict[str, Any]) -> LocalRepository:
    """The patched tree has a separate index, so that `git status` shows the patches as uncommitted changes."""
    return LocalRepository(Path(source["folder"]), Path(source["index"]))


def _update(source: dict[str, Any]) -> bool:
    top, *submodules = source["repositories"]
    patched = _patched(source)
    stores = [each["mirror"] for each in source["repositories"]] + source["objects"]
    patched.create(stores, top["commit"], top["tags"])
    Path(f"{patched.index}.lock").unlink(missing_ok=True)
    try:
        before = patched.files()
    except GitError:
        patched.index.unlink()
        before = {""}
    patched.git("read-tree", "--reset", "-u", source["tree"])
    plain = LocalRepository(patched.folder)
    shutil.copy2(patched.index, plain.index)
    plain.git("read-tree", "--reset", "HEAD")
    for submodule in submodules:
        nested = LocalRepository(patched.folder / submodule["path"])
        nested.create([submodule["mirror"]], submodule["commit"], submodule["tags"])
        nested.git("read-tree", "HEAD")
    return bool(before) and not before <= patched.files()


def _clean(source: dict[str, Any], keep: list[str]) -> None:
    repositories = [os.path.join(each["path"], ".git") for each in source["repositories"]]
    tracked = _patched(source).files()
    protected = {*keep, *source["spare"], *repositories}

    def delete_untracked(folder: str) -> bool:
        """Delete untracked files. Returns whether the folder still contains anything."""
        left = False
        for child in list(os.scandir(os.path.join(source["folder"], folder))):
            path = folder + child.name
            if path in protected:
                left = True
            elif child.is_dir(follow_symlinks=False):
                if not os.access(child.path, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(child.path, 0o755)
                if delete_untracked(f"{path}/") or path in tracked:
                    left = True
                else:
                    os.rmdir(child.path)
            elif path in tracked:
                left = True
            else:
                os.unlink(child.path)
        return left

    delete_untracked("")


def _add_history(history: dict[str, Any]) -> None:
    repository = LocalRepository(Path(history["folder"]))
    repository.create([history["mirror"]], history["commit"], history["tags"])
    if history["prefix"]:  # The project is a subfolder of its repository: make that folder the commit's root.
        try:
            subtree = repository.git("rev-parse", "--verify", f"HEAD:{history['prefix']}")
        except GitError:
            subtree = repository.git("mktree")
        repository.git("replace", repository.git("rev-parse", "HEAD^{tree}"), subtree)
    repository.git("read-tree", "HEAD")
    repository.git("update-index", "-q", "--ignore-missing", "--refresh")
