"""Merges one file's change into the upstream, starting from the version of the file that it was written for.

`git apply` takes the nearest lines that look right, which may be in another function. A merge knows which lines the
patch meant, so it also shows whether the upstream has the change already.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from .git import GitError
from .hunks import Change, lines_of
from .repository import LocalRepository
from .upstream import File, Upstream, blob_hash


@dataclass
class Merge:
    change: Change
    path: str
    """Where the upstream has the file now."""
    current: File | None
    base: bytes | None = None
    patched: bytes | None = None
    """The version that the patch was written for, and what the patch makes of it, if they are known."""
    result: bytes | None = None
    """The merged content. None if there is a conflict or no base."""
    evidence: str = ""
    """Why the upstream is known to contain the change. Empty if it is not."""
    remark: str = ""
    is_misplaced: bool = False
    """Whether git merges the change without a conflict, but into another function."""


def merge(upstream: Upstream, change: Change) -> Merge:
    path, deleted_in = change.old or change.path, ""
    submodule = upstream.submodule_commit(path)
    if submodule:
        return _merge_submodule(change, path, submodule)
    current = upstream.file(path)
    if current is None and change.old:
        path, deleted_in = upstream.follow(path)
        current = upstream.file(path)
    moved = bool(change.old and change.new and change.old != change.new)
    if moved and (current is None or change.is_copy):
        target = upstream.file(change.path)
        if target and (change.hunks or change.is_binary or target == current):
            path, current = change.path, target
    found = Merge(change, path, current)
    if current is None:
        if change.new is None and deleted_in:
            found.evidence = f"commit {deleted_in[:12]} deleted {path}"
        elif change.old and deleted_in:
            found.base, found.patched = _find_base(upstream, change, b"")
        return found
    _merge_content(upstream, found, current.text)
    if change.old and path not in (change.old, change.new):
        found.remark = f"upstream renamed {change.old} to {path}"
    if change.new is None or (moved and path != change.new) or change.mode not in ("", current.mode):
        found.evidence = ""
    return found


def _merge_submodule(change: Change, path: str, commit: str) -> Merge:
    if change.hunks and change.hunks[-1].new == [f"Subproject commit {commit}\n".encode()]:
        return Merge(change, path, None, evidence=f"the submodule {path} is at the patch's commit")
    remark = (
        f"{path} is a submodule, and a patch cannot move or remove it, because submodules are fetched before patches "
        "are applied. Patch the files in it, or use a ref that has the commit you need"
    )
    return Merge(change, path, None, remark=remark)


def _merge_content(upstream: Upstream, found: Merge, text: bytes) -> None:
    change, path = found.change, found.path
    if change.old and change.new and not (change.hunks or change.is_binary):
        found.base = found.patched = found.result = text
        found.evidence = f"{path} has the patch's {'mode' if change.old == change.new else 'name'}"
        return
    if _is_named_result(change, text):
        found.result, found.evidence = text, f"{path} is identical to the patch's result"
        return
    found.base, found.patched = _find_base(upstream, change, text)
    if found.base is not None and found.patched is not None:
        upstream.patched_versions.setdefault(change.path, []).insert(0, found.patched)
        merged = merge_texts(upstream.repository, found.base, text, found.patched)
        found.is_misplaced = merged not in (None, found.patched) and _is_misplaced(change, found.base, merged or b"")
        found.result = None if found.is_misplaced else merged
        if found.result == text:
            found.evidence = f"a three-way merge changes nothing in {path}"
        elif found.result is None:
            _look_for_commit(upstream, found, found.base, found.patched, text)
    elif _is_at_stated_lines(change, text):
        found.result, found.evidence = text, f"{path} has the patch's result at exactly the lines that it states"


def _is_named_result(change: Change, text: bytes) -> bool:
    """Whether the `index` line names this text, and is true of the hunks, which may have been edited by hand."""
    if not (change.new_blob and blob_hash(text).startswith(change.new_blob)):
        return False
    if not change.hunks:  # git itself takes a binary file's result from the `index` line.
        return True
    before = change.reversed().applied_to(text, exact=True)
    return before is not None and (blob_hash(before).startswith(change.old_blob) if change.old else not before)


def _find_base(upstream: Upstream, change: Change, text: bytes) -> tuple[bytes | None, bytes | None]:
    """The blob that the patch names, or the newest version that it fits: at the stated lines if there is one."""
    if change.old is None:
        return b"", new_file_content(upstream, change)
    named = None
    if change.old_blob:
        named = text if blob_hash(text).startswith(change.old_blob) else upstream.blobs([change.old_blob])[0]
    if change.is_binary:
        return named, None if named is None else _apply_binary(upstream, change, named)
    if named is not None:
        for exact in (True, False):
            if (patched := change.applied_to(named, exact)) is not None:
                return named, patched

    def is_before(version: bytes) -> bool:
        """Where lines repeat, a patch also fits its own result."""
        return change.applied_to(version, True) is not None and change.reversed().applied_to(version, True) is None

    if is_before(text):
        return text, change.applied_to(text, exact=True)
    versions = [text, *upstream.patched_versions.get(change.old, []), *(v for _, v in upstream.versions(change.old))]
    base = next(filter(is_before, versions), None)
    if base is None and change.applied_to(text, exact=True) is None and _is_at_stated_lines(change, text):
        # An older version counts only if the result is not in it yet.
        versions = [version for version in versions if not _has_result(change, version)]
    for version in versions if base is None else [base]:
        patched = change.applied_to(version, exact=False)
        if patched is not None:
            return version, patched
    return None, None


def new_file_content(upstream: Upstream, change: Change) -> bytes | None:
    return _apply_binary(upstream, change, None) if change.is_binary else change.applied_to(b"", exact=True)


def _apply_binary(upstream: Upstream, change: Change, base: bytes | None) -> bytes | None:
    """git applies it, in an index that holds only this file."""
    scratch = LocalRepository(upstream.repository.folder, upstream.repository.git_dir / "binary-index")
    scratch.git("read-tree", "--empty")
    try:
        if base is not None:
            scratch.git("update-index", "--add", "--cacheinfo", "100644", blob_hash(base), change.old or "")
        scratch.git("apply", "--cached", f"-p{change.strip}", stdin=change.text)
        return scratch.git_bytes("cat-file", "blob", f":0:{change.new}") if change.new else b""
    except GitError:
        return None


def merge_texts(repository: LocalRepository, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    if ours in (base, theirs):
        return theirs
    files = {repository.git_dir / name: text for name, text in (("ours", ours), ("base", base), ("theirs", theirs))}
    try:
        for file, text in files.items():
            file.write_bytes(text)
        return repository.git_bytes("merge-file", "--stdout", *map(str, files))
    except GitError:
        return None
    finally:
        for file in files:
            file.unlink()


def _is_misplaced(change: Change, base: bytes, merged: bytes) -> bool:
    """Whether a hunk's result is only outside its function. A diff can take a new copy of a function for the old."""
    before, after = lines_of(base), lines_of(merged)
    count_before, present = Counter(map(bytes.strip, before)), set(map(bytes.strip, after))
    for hunk in change.steps[0]:
        at, places = hunk.place(before, exact=False), hunk.reversed().matches(after)
        if at is not None and places:
            scope = {line for line in hunk.scope(before, at).values() if count_before[line] == 1} & present
            if not any(scope <= set(hunk.scope(after, place).values()) for place in places):
                return True
    return False


def _has_result(change: Change, text: bytes) -> bool:
    lines = lines_of(text)
    return all(hunk.reversed().matches(lines) for hunk in change.steps[-1])


def _is_at_stated_lines(change: Change, text: bytes) -> bool:
    lines = lines_of(text)
    return (
        not change.is_binary
        and change.reversed().applied_to(text, exact=True) is not None
        and all(hunk.new or not lines for hunk in change.steps[-1])
        and not any(hunk.is_in_other_function(lines, hunk.new_start) for hunk in change.steps[-1])
    )


def _look_for_commit(upstream: Upstream, found: Merge, base: bytes, patched: bytes, text: bytes) -> None:
    """A merge conflicts if upstream took the patch and then changed its lines, or those next to them."""
    change = found.change
    if change.is_binary or change.new is None:
        return
    having = []
    for commit, version in upstream.versions(found.path):
        merged = merge_texts(upstream.repository, base, version, patched)
        if merged == version and not _is_misplaced(change, base, version):
            having.append(commit)
            if len(having) == 1 and _is_intact(base, patched, version, text) and not _is_misplaced(change, base, text):
                found.result, found.evidence = text, f"commit {commit[:12]} has the change to {found.path}"
                return
        elif merged is not None or version == base:  # This version is from before the change.
            break
    if having:
        found.remark = (
            f"commit {having[-1][:12]} took the change to {found.path}, but the upstream has changed those lines "
            "since, so it may have been undone. If the upstream still has the fix, delete the patch"
        )


def _squeezed(text: bytes) -> list[bytes]:
    return [b"".join(line.split()) for line in lines_of(text)]


def _edits(old: bytes, new: bytes) -> Iterator[tuple[range, range]]:
    """The numbers of the old and new lines of each difference that is not only in whitespace."""
    then, now = _squeezed(old), _squeezed(new)
    for _, start, end, new_start, new_end in SequenceMatcher(None, then, now).get_opcodes():
        if b"".join(then[start:end]) != b"".join(now[new_start:new_end]):
            yield range(start, end), range(new_start, new_end)


def _is_intact(base: bytes, patched: bytes, taken: bytes, current: bytes) -> bool:
    """Whether the lines that the patch adds are unchanged, and nothing new stands where it only removes lines."""
    later, lines = list(_edits(patched, current)), _squeezed(patched)
    changed = {number for old, _ in later for number in old if lines[number]}
    edits = list(_edits(base, patched))
    for _, added in edits:
        refilled = (old.start <= added.start <= old.stop and len(new) > len(old) for old, new in later)
        if changed.intersection(added) or (not added and any(refilled)):
            return False
    # A patch that only changes whitespace has no edits to follow.
    return bool(edits) and not is_undone(base, patched, taken, current)


def is_undone(base: bytes, patched: bytes, taken: bytes, current: bytes) -> bool:
    """Whether lines that the change removes are back, or lines that it adds are gone with nothing in their place."""
    before, after = Counter(_squeezed(base)), Counter(_squeezed(patched))
    added, removed = set(after - before) - {b""}, set(before - after) - {b""}
    then, now = _squeezed(taken), _squeezed(current)
    for old, new in _edits(taken, current):
        gone, come = [then[number] for number in old], [now[number] for number in new]
        is_dropped = len(come) <= sum(line not in added for line in gone)
        if removed & (set(come) - set(gone)) or (is_dropped and added & (set(gone) - set(come))):
            return True
    return False
