"""Tells the user's commits in the edit checkout from the upstream's: git's reflog shows which were made there."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.sources.editing import OUR_ADDRESS, EditState
from pipeline.sources.git import split_nul
from pipeline.sources.host_git import HostGit

_MAKES_A_COMMIT = re.compile(r"(commit|cherry-pick|revert|am)\b|[^:]*\((pick|reword|edit|squash|fixup|continue)\):")
"""Matches those entries of the reflog that do not merely move HEAD."""
_BACKPORTS = ("cherry-pick", "commit (cherry-pick)", "am")


class _Commit(NamedTuple):
    hash: str
    origin: str
    """Its author, date and subject, which a rebase does not change."""
    is_fetched: bool
    is_patch: bool
    is_backport: bool


def newest_upstream_commit(git: HostGit, state: EditState) -> str:
    """A rebase or a fast-forward puts fetched commits under the patches."""
    on_main_line = _read(git, state, "--first-parent", "--reverse", "HEAD")
    return [state.base, *(each.hash for each in takewhile(lambda each: each.is_fetched, on_main_line))][-1]


def require_no_copies(git: HostGit, state: EditState, base: str) -> None:
    """A rebase that flattens a merge makes new commits out of the fetched ones."""
    ever, now = _read(git, state, "--reflog"), _read(git, state, f"{base}..HEAD")
    current = {each.hash for each in now}
    fetched = {each.origin for each in ever if each.is_fetched and each.hash not in current}
    fetched -= {each.origin for each in ever if each.is_backport}
    if copies := [each for each in now if each.origin in fetched and not each.is_patch]:
        raise ConfigError(
            f"in {git.folder}, a rebase has copied {len(copies)} of the upstream's commits, such as "
            f"{copies[0].hash[:12]}. Drop them with `git rebase -i upstream`. To make a patch of one, cherry-pick it."
        )


def require_no_squash(git: HostGit, state: EditState, base: str, upstream: str) -> None:
    """`git merge --squash` leaves no trace in the reflog. `upstream` is the upstream's own commit at `base`."""
    for tip in _squashed(git, state, base, upstream):
        backports = {each.origin for each in _read(git, state, "--reflog") if each.is_backport}
        merged = _read(git, state, "--no-merges", tip, f"^{upstream}")
        if all(each.is_fetched for each in merged) and not backports.issuperset(each.origin for each in merged):
            raise ConfigError(
                f"in {git.folder}, the upstream's commits up to {tip[:12]} were squashed into yours. Undo that. "
                f"`{command('update', git.folder.name, '--to', tip)}` moves the pin there. "
                "To make a patch of them, cherry-pick them."
            )


def _squashed(git: HostGit, state: EditState, base: str, upstream: str) -> Iterator[str]:
    """Commits after `upstream` that git's message for a squash names, and tips whose changes the unsaved work has."""
    fetch_head = git.folder / ".git/FETCH_HEAD"
    fetched = re.findall(r"(?m)^\w+", fetch_head.read_text(errors="replace")) if fetch_head.exists() else []
    refs = ("--ignore-missing", "--branches", "--remotes", "--tags", *fetched)
    later = {*git.rev_list("--ancestry-path", *refs, f"^{upstream}").split()} - {
        *git.rev_list("HEAD", f"^{upstream}").split()
    }
    if not later:
        return
    messages = git.log("--format=%B", "HEAD", f"^{state.head}", f"^{base}")
    yield from later.intersection(re.findall(r"Squashed commit of the following:\s+commit (\w+)", messages))
    saved, ours = _lines(git, state.base, state.head), _lines(git, base, "HEAD")
    saved_files, our_files = _files(git, state.base, state.head), _files(git, base, "HEAD")
    for tip in later.intersection(git.rev_list("--no-walk", *refs).split()):
        if (files := _files(git, upstream, tip)) - saved_files <= our_files:
            # Where a patch changes the same file, the merge may have had a conflict.
            theirs = _lines(git, upstream, tip, *(files & saved_files if files - saved_files else ())) - saved
            if theirs and theirs <= ours:
                yield tip


def _files(git: HostGit, old: str, new: str) -> set[str]:
    return set(split_nul(git.diff_tree("-r", "-z", "--name-only", old, new)))


def _lines(git: HostGit, old: str, new: str, *left_out: str) -> set[tuple[str, str]]:
    """Each line that is added or removed, with the first line of its file's diff."""
    diff = git.diff_tree("-U0", old, new, "--", *(f":(exclude,literal){path}" for path in left_out))
    files = (each.split("\n") for each in f"\n{diff}".split("\ndiff --git ")[1:])
    return {(lines[0], line) for lines in files for line in lines if line.startswith(("+", "-"))}


def _read(git: HostGit, state: EditState, *revisions: str) -> list[_Commit]:
    """The commits after the checkout's base."""
    entries = [line.partition(" ") for line in git.log("--walk-reflogs", "--format=%H %gs", "HEAD").split("\n")]
    made_here = {commit for commit, _, action in entries if _MAKES_A_COMMIT.match(action)}
    backports = {commit for commit, _, action in entries if action.startswith(_BACKPORTS)}
    commits = []
    for entry in git.log("-z", "--format=%H%n%ce%n%ae %at %s%n%B", *revisions, f"^{state.base}").split("\0")[:-1]:
        commit, committer, origin, *message = entry.split("\n")
        is_patch = any(line.removeprefix("Patch: ") in state.patches for line in message if line.startswith("Patch: "))
        is_fetched = not (is_patch or commit in made_here or committer == OUR_ADDRESS)
        commits.append(_Commit(commit, origin, is_fetched, is_patch, commit in backports))
    return commits
