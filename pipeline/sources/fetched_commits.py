"""Tells the user's commits in the edit checkout from the upstream's: git's reflog shows which were made there."""

import re
from itertools import takewhile
from typing import NamedTuple

from pipeline.common.errors import ConfigError
from pipeline.sources.editing import OUR_ADDRESS, EditState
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
