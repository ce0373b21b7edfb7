"""What git says about the commits that runs belong to."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.sources.git import try_git
from pipeline.sources.snapshot import NEVER_INPUT

_MOST_COMMITS = 10_000


def main_commits(root: Path, branches: Sequence[str], head: str | None) -> list[str]:
    """The main branch up to where `head` left it, the newest first. Empty if the checkout has none of the branches."""
    names = [f"refs/{place}/{branch}" for place in ("heads", "remotes/origin") for branch in (*branches, "HEAD")]
    tips = try_git(root, "for-each-ref", "--format=%(objectname)", *names)
    if not (head and tips and (base := try_git(root, "merge-base", "--end-of-options", head, *tips.split()))):
        return []
    return (try_git(root, "rev-list", "--first-parent", f"--max-count={_MOST_COMMITS}", base) or "").split()


def is_as_committed(root: Path) -> bool:
    ours = [f":(exclude,glob)**/{name}/**" for name in NEVER_INPUT]
    return try_git(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=normal", ".", *ours) == ""
