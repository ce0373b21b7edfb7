"""Checks out each patched source in a step's workspace. Only the files that differ are written."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any, Dict, Tuple

from . import lfs
from .git import GitError
from .repository import LocalRepository

Listing = Dict[str, Tuple[str, str]]
"""By path: git's mode, and its hash of the content."""
_LINK, _SUBMODULE = "120000", "160000"


def checkout(spec: dict[str, Any]) -> None:
    """A deleted file or a changed link makes the step's `keep` folders stale. The file scratch/stale tells the host."""
    listings = [_listings(source) for source in spec["sources"]]
    stale = spec.get("incremental") and any(_build_tools_miss(before, after) for before, after in listings)
    if stale:
        Path("scratch/stale").touch()
    for source, (before, after) in zip(spec["sources"], listings):
        _clean(source, after, [] if stale else source["keep"])
        if _attributes(before) != _attributes(after):
            _patched(source).index.unlink(missing_ok=True)  # So that git writes every file again, by the new rules.
        _update(source, after, None if spec.get("incremental") and not stale else source["times"])
    if spec.get("lfs"):
        lfs.fill_in(spec)
    if spec["history"]:
        _add_history(spec["history"])


def _build_tools_miss(before: Listing, after: Listing) -> bool:
    return any(
        path not in after or (old != after[path] and _LINK in (old[0], after[path][0])) for path, old in before.items()
    )


def _patched(source: dict[str, Any]) -> LocalRepository:
    """The patched tree has a separate index, so that `git status` shows the patches as uncommitted changes."""
    return LocalRepository(Path(source["folder"]), Path(source["index"]))


def _listings(source: dict[str, Any]) -> tuple[Listing, Listing]:
    """The files of the last checkout and of this one."""
    top, patched = source["repositories"][0], _patched(source)
    stores = [each["mirror"] for each in source["repositories"]] + source["objects"]
    patched.create(stores, top["commit"], top["tags"], top["shallow"])
    Path(f"{patched.index}.lock").unlink(missing_ok=True)
    try:
        before = _index(patched)
    except GitError:
        patched.index.unlink()
        before = {"": ("", "")}  # Any file may have been deleted.
    return before, _parse(patched.git("ls-tree", "-z", "-r", source["tree"]), 2)


def _index(repository: LocalRepository) -> Listing:
    return _parse(repository.git("ls-files", "-z", "--stage"), 1)


def _parse(listing: str, hash_column: int) -> Listing:
    entries = (line.split("\t", 1) for line in listing.split("\0") if line)
    return {path: (columns.split()[0], columns.split()[hash_column]) for columns, path in entries}


def _is_attributes(path: str) -> bool:
    """These files decide how git writes the others, such as with which line ends."""
    return os.path.basename(path) == ".gitattributes"


def _attributes(files: Listing) -> Listing:
    return {path: content for path, content in files.items() if _is_attributes(path)}


def _update(source: dict[str, Any], files: Listing, times: list[int] | None) -> None:
    patched, submodules = _patched(source), source["repositories"][1:]
    patched.git("read-tree", "--reset", "-u", source["tree"])
    if times and _set_times(source, files, *times):
        patched.git("update-index", "-q", "--refresh")
    plain = LocalRepository(patched.folder)
    shutil.copy2(patched.index, plain.index)
    plain.git("read-tree", "--reset", "HEAD")
    _add_submodules(plain, submodules)


def _set_times(source: dict[str, Any], files: Listing, upstream_time: int, patched_time: int) -> bool:
    """A patched file is newer than the others, as after `git apply`. Returns whether any file's time changed."""
    patched, original = _patched(source), files
    if source["tree"] != source["repositories"][0]["commit"]:
        original = {
            os.path.join(each["path"], path): content
            for each in source["repositories"]
            for path, content in _parse(patched.git("ls-tree", "-z", "-r", each["commit"]), 2).items()
        }
    changed = False
    for path, content in files.items():
        file, time = f"{source['folder']}/{path}", upstream_time if original.get(path) == content else patched_time
        if os.lstat(file).st_mtime_ns != time:
            os.utime(file, ns=(time, time), follow_symlinks=False)
            changed = True
    for folder in {each for parent in map(Path, {*map(os.path.dirname, files)}) for each in (parent, *parent.parents)}:
        os.utime(patched.folder / folder, ns=(upstream_time, upstream_time))
    return changed


def _clean(source: dict[str, Any], tracked: Listing, keep: list[str]) -> None:
    """Delete what a step added or touched. Runs before the checkout, which a leftover .gitattributes would change.

    git compares times by the second, so it can miss an edit that keeps the size and the modification time.
    """
    checked_out = os.stat(source["index"]).st_mtime_ns if os.path.exists(source["index"]) else 0
    protected = {".git", *keep, *(path for path in source["spare"] if not _is_attributes(path))}

    def delete_untracked(folder: str) -> bool:
        """Returns whether the folder still contains anything."""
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
            elif path in tracked and child.stat(follow_symlinks=False).st_ctime_ns <= checked_out:
                left = True
            else:
                os.unlink(child.path)
        return left

    delete_untracked("")


def _add_submodules(top: LocalRepository, submodules: list[dict[str, Any]]) -> list[LocalRepository]:
    """Give each its repository, and register it in its parent's as `git submodule init` would."""
    added = []
    for submodule in submodules:
        nested = LocalRepository(top.folder / submodule["path"])
        nested.create([submodule["mirror"]], submodule["commit"], submodule["tags"], submodule["shallow"])
        nested.git("read-tree", "HEAD")
        added.append(nested)
    for parent in (top, *added):
        inside = {each.folder for each in added if parent.folder in each.folder.parents}
        if inside:
            _register(parent, inside)
    return added


def _register(parent: LocalRepository, folders: set[Path]) -> None:
    try:
        listing = parent.git("config", "-z", "--list", "--blob=HEAD:.gitmodules")
    except GitError:
        return  # The commit declares none.
    declared = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    for key, path in declared.items():
        url_key = key[: -len("path")] + "url"
        if key.endswith(".path") and parent.folder / path in folders and url_key in declared:
            parent.git("config", "--", url_key, declared[url_key])


def _add_history(history: dict[str, Any]) -> None:
    top, *submodules = history["repositories"]
    repository = LocalRepository(Path(history["folder"]))
    repository.create([top["mirror"]], top["commit"], top["tags"], top["shallow"])
    if history["prefix"]:  # The project is a subfolder of its repository: make that folder the commit's root.
        try:
            subtree = repository.git("rev-parse", "--verify", f"HEAD:{history['prefix']}")
        except GitError:
            subtree = repository.git("mktree")
        repository.git("replace", repository.git("rev-parse", "HEAD^{tree}"), subtree)
    repository.git("read-tree", "HEAD")
    for each, hidden in zip((repository, *_add_submodules(repository, submodules)), history["hidden"]):
        index = _index(each)
        gitlinks = {path for path, (mode, _) in index.items() if mode == _SUBMODULE}
        for path in gitlinks:
            if not os.path.lexists(each.folder / path):
                (each.folder / path).mkdir(parents=True)  # As git leaves a submodule that is not initialised.
        if files := [path for path in hidden if path in index and path not in gitlinks]:
            each.git("update-index", "--skip-worktree", "-z", "--stdin", stdin=os.fsencode("\0".join(files)))
        each.git("update-index", "-q", "--ignore-missing", "--refresh")
