"""Whether the project's files are those of its commit."""

from pathlib import Path

from pipeline.sources.git import git, split_nul
from pipeline.sources.snapshot import NEVER_INPUT
from pipeline.storage.store import Store


def uncommitted_paths(root: Path, store: Store) -> list[str]:
    """Relative to the repository. git is also asked with a new index, since `assume-unchanged` hides an edit."""
    status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none", "."]
    with store.temporary() as index:
        git(root, "-c", "core.sparseCheckout=false", "read-tree", "HEAD", env={"GIT_INDEX_FILE": str(index)})
        lines = split_nul(git(root, *status, env={"GIT_INDEX_FILE": str(index)}))
    lines += split_nul(git(root, "--no-optional-locks", *status))
    return sorted({line[3:] for line in lines if not (line.startswith("??") and NEVER_INPUT & {*line[3:].split("/")})})
