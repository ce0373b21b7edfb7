"""Implements `--rebase-onto`: merges the project with its base, in a copy. The user's checkout is only read.

A merge is what would land. Replaying the commits one by one would drop whatever was changed in a merge commit.
"""

from pathlib import Path

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.sources.git import GitFailed, commit_of, split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.mirrors import NoSuchRef
from pipeline.sources.pin_files import is_ref
from pipeline.sources.private_clone import PrivateClone
from pipeline.sources.snapshot import NEVER_INPUT, prefix_in_repository
from pipeline.storage.files import write_atomically

_MERGE_OPTIONS = ("--quiet", "--ff", "--no-edit", "--no-log", "--no-signoff", "--no-verify-signatures")


def rebase(root: Path, ref: str, folder: Path, progress: Progress) -> tuple[Path, str]:
    """Returns the project's folder within the merged copy at `folder`, and the base's commit."""
    prefix = prefix_in_repository(root)
    if prefix is None or (head := commit_of(root, "HEAD")) is None:
        raise ConfigError("--rebase-onto needs the project to be in a git repository with a commit")
    if not is_ref(ref):
        raise ConfigError(f"--rebase-onto: {ref!r} is not a branch, tag or commit")
    copy = PrivateClone(root, folder, progress)
    copy.create()
    copy.fetch(str(copy.checkout), f"{head}:refs/pipeline/head")
    base = _fetch_base(copy, ref, head)
    work = _with_edits(copy, head)
    copy.git.checkout("--quiet", "--force", "--detach", base)
    try:
        copy.git.merge(*_MERGE_OPTIONS, "-m", f"Merge {work} into {base}", work)
    except GitFailed:
        if not (conflicts := split_nul(copy.git.diff("-z", "--name-only", "--diff-filter=U"))):
            raise
        raise WorkFailed(f"merging with {ref} conflicts in: {', '.join(conflicts)}") from None
    copy.apply_attributes_changed_since(base)
    copy.update_submodules()
    progress.log(f"merged with {ref} ({base[:12]})")
    return folder / prefix, base


def check_out(root: Path, merged: Path, base: str, folder: Path, progress: Progress) -> Path:
    """Returns the project's folder within a copy of the base at `folder`. `merged` and `base` are from `rebase`."""
    copy = PrivateClone(root, folder, progress)
    copy.create()
    copy.fetch(HostGit(merged).rev_parse(show_toplevel=True), "refs/pipeline/base:refs/pipeline/base")
    copy.git.checkout("--quiet", "--force", "--detach", base)
    copy.update_submodules()
    return folder / (prefix_in_repository(root) or "")


def _fetch_base(copy: PrivateClone, ref: str, head: str) -> str:
    if known := commit_of(copy.checkout, ref):
        copy.fetch(str(copy.checkout), f"{known}:refs/pipeline/base")
    elif copy.origin:
        try:
            copy.fetch(copy.origin, f"{ref.removeprefix('origin/')}:refs/pipeline/base")
        except NoSuchRef:
            raise ConfigError(f"--rebase-onto: neither this checkout nor its origin has {ref!r}") from None
    else:
        raise ConfigError(f"--rebase-onto: this checkout has no {ref!r}, and no origin to fetch it from")
    base: str = copy.git.rev_parse("refs/pipeline/base^{commit}")
    # A shallow clone may lack the merge base, or show an older one.
    if copy.is_shallow() and copy.origin:
        copy.fetch(copy.origin, *dict.fromkeys((copy.folder / ".git/shallow").read_text().split()), unshallow=True)
    if not copy.git.merge_base(head, base, with_exceptions=False):
        raise ConfigError(f"--rebase-onto: {ref} shares no history with this checkout")
    return base


def _with_edits(copy: PrivateClone, head: str) -> str:
    """A commit on top of `head` with the checkout's uncommitted changes, or `head` if there are none."""
    copy.git.read_tree(head)
    excludes = HostGit(copy.checkout).rev_parse("--path-format=absolute", "--git-path", "info/exclude")
    copy.git.config("core.excludesFile", excludes)
    # nox's own __pycache__ would give each CI job another merge commit.
    write_atomically(copy.folder / ".git/info/exclude", "".join(f"{name}/\n" for name in NEVER_INPUT).encode())
    copy.git(git_dir=copy.folder / ".git", C=copy.checkout, work_tree=".").add(all=True)
    tree = copy.git.write_tree()
    copy.git.read_tree("--empty")
    if tree == copy.git.rev_parse(f"{head}^{{tree}}"):
        return head
    return str(copy.git.commit_tree(tree, p=head, m="Uncommitted changes"))
