"""Decides whether a pinned pull request has landed, from the files of the upstream and of the pull request."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from pipeline.agent.git import GitError
from pipeline.agent.repository import LocalRepository
from pipeline.agent.three_way import is_undone, merge_texts
from pipeline.agent.upstream import Upstream
from pipeline.sources.git import GitFailed, split_nul
from pipeline.sources.mirrors import Mirror, NoSuchRef


class _State(Enum):
    """What has become of a change to one file."""

    PRESENT = auto()
    REWRITTEN = auto()
    """The upstream had it, and has changed its lines since."""
    CONFLICTS = auto()
    """No version has it in this form."""
    ABSENT = auto()


class _Range(NamedTuple):
    """The change from one commit to another."""

    before: str
    after: str


class _FileChange(NamedTuple):
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str
    status: str
    old: str
    new: str


def choose_commit(mirror: Mirror, number: int, ref: str, commit: str, scratch: Path) -> tuple[str, str]:
    """The commit to build, which is that of `ref` or the pull request's head, and the reason."""
    head, missing = None, None
    try:
        head = mirror.fetch(f"refs/pull/{number}/head")
    except NoSuchRef as error:
        missing = error
    try:
        states = _History(mirror, scratch).landing(number, head, commit)
    except GitError as error:
        raise GitFailed(str(error)) from None
    if states is not None:
        changed = ", ".join(path for path, state in states.items() if state != _State.PRESENT)
        remark = f"; the upstream has since changed its lines in {changed}" if changed else ""
        return commit, f"pull request #{number} has landed, so {ref} is used{remark}"
    if head is None:
        raise NoSuchRef(f"{missing}, and no commit shows that {ref} has the change of pull request #{number}")
    return head, f"{ref} does not have the whole change of pull request #{number}, so the pull request's head is used"


class _History:
    def __init__(self, mirror: Mirror, scratch: Path) -> None:
        self._git = mirror.git()
        self._scratch = scratch

    def landing(self, number: int, head: str | None, commit: str) -> dict[str, _State] | None:
        """The state of each file of the pull request in `commit`, or None if it has not landed or was undone."""
        proposed = None
        if head and (base := self._git.merge_base(head, commit, with_exceptions=False)):
            if base == head:
                merged = self._merged_range(head, commit)
                return self._unless_absent(merged, commit) if merged else {}
            proposed = _Range(base, head)
            states = self._unless_absent(proposed, commit)
            if states is not None and _State.CONFLICTS not in states.values():
                return states
        squash = None
        for named in self._commits_naming(number, f"{head}..{commit}" if head else commit):
            paths = self._paths(named)
            is_related = paths & self._paths(proposed) if proposed else paths
            # A revert may repeat the subject of the commit that it reverts.
            if is_related and not any(self._undoes(named, earlier) for earlier in (squash, proposed) if earlier):
                squash = named
        return self._unless_absent(squash, commit) if squash else None

    def _merged_range(self, head: str, commit: str) -> _Range | None:
        """The change of a head that `commit` descends from. After a fast-forward, only its last commit is known."""
        descendants = set(self._git.rev_list("--ancestry-path", f"{head}..{commit}").split())
        main_line = self._git.rev_list("--first-parent", commit).split()
        before = next((each for each in main_line if each != head and each not in descendants), None)
        base = self._git.merge_base(before, head, with_exceptions=False) if before else None
        return _Range(base, head) if base else None

    def _commits_naming(self, number: int, revisions: str) -> Iterator[_Range]:
        """The commits whose subject or merge bot's trailer says that they are the pull request, oldest first."""
        options = ["-z", "--reverse", "--topo-order", "--format=%H %P%n%s%n%b", "--extended-regexp"]
        for entry in split_nul(self._git.log(*options, f"--grep=(#|/pull/){number}", revisions, "--")):
            hashes, subject, body = entry.split("\n", 2)
            commit, *parents = hashes.split()
            in_subject = re.search(rf"\(#{number}\)$|^Merge pull request #{number} ", subject)
            if parents and (in_subject or re.search(rf"(?m)^Pull Request resolved: .*/pull/{number}$", body)):
                yield _Range(parents[0], commit)

    def _undoes(self, commit: _Range, change: _Range) -> bool:
        if self._unless_absent(change, commit.after) is not None:
            return False
        return self._unless_absent(change, commit.before) is not None

    def _paths(self, change: _Range) -> set[str]:
        return {path for file in self._files(change) for path in (file.old, file.new)}

    def _files(self, change: _Range) -> Iterator[_FileChange]:
        fields = iter(split_nul(self._git.diff_tree("-r", "-z", "--find-renames", *change)))
        for field in fields:
            old_mode, new_mode, old_blob, new_blob, status = field[1:].split()
            old = next(fields)
            new = next(fields) if status[0] == "R" else old
            yield _FileChange(old_mode, new_mode, old_blob, new_blob, status[0], old, new)

    def _unless_absent(self, change: _Range, commit: str) -> dict[str, _State] | None:
        """The state of each changed file in `commit`, or None if one lacks its change."""
        top = {"path": "", "commit": commit, "tags": {}, "mirror": str(self._git.folder)}
        upstream = Upstream(LocalRepository(self._scratch), {"repositories": [top], "edits": []})
        since = set(self._git.rev_list(f"{change.before}..{commit}").split())
        states = {}
        for file in self._files(change):
            states[file.new] = _state(upstream, file, since)
            if states[file.new] == _State.ABSENT:
                return None
        return states


def _state(upstream: Upstream, file: _FileChange, since: set[str]) -> _State:
    """`since` holds the commits that may have taken or undone the change."""
    if file.status == "D":
        return _State.ABSENT if upstream.file(file.old) else _State.PRESENT
    path = upstream.follow(file.new)[0]
    current = upstream.file(path)
    if file.status in "AR" and (current is None or (file.status == "R" and path == file.old)):
        return _State.ABSENT
    if current and file.old_mode == current.mode != file.new_mode:
        return _State.ABSENT
    base, patched = _content(upstream, file.old_mode, file.old_blob), _content(upstream, file.new_mode, file.new_blob)

    def versions() -> Iterator[bytes]:
        """Newest first. The log is read only if the current version conflicts."""
        yield from [current.text] if current else []
        yield from (text for commit, text in upstream.versions(path) if commit in since)

    state, taken = _State.CONFLICTS, patched
    for version in versions():
        merged = merge_texts(upstream.repository, base, version, patched)
        if merged == version:
            state, taken = _State.PRESENT if current and version == current.text else _State.REWRITTEN, version
            break
        if merged is not None:
            return _State.ABSENT
    return _State.ABSENT if current and is_undone(base, patched, taken, current.text) else state


def _content(upstream: Upstream, mode: str, blob: str) -> bytes:
    if mode == "160000":
        return f"Subproject commit {blob}\n".encode()
    return upstream.repository.git_bytes("cat-file", "blob", blob) if int(mode) else b""
