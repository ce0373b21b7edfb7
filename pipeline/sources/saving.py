"""Turns the commits of the edit checkout back into patch files."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pipeline.agent import patching
from pipeline.agent.git import GitError
from pipeline.agent.hunks import read_changes
from pipeline.agent.repository import LocalRepository
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.model.trees import digest_of
from pipeline.sources import conflicts, patch_headers
from pipeline.sources.editing import (
    OUR_ADDRESS,
    Commit,
    EditState,
    SavedPatch,
    open_checkout,
    read_commit,
    read_state,
    write_state,
)
from pipeline.sources.fetched_commits import newest_upstream_commit, require_no_copies, require_no_squash
from pipeline.sources.host_git import HostGit
from pipeline.sources.series import is_patch, write_series
from pipeline.storage.files import file_digest
from pipeline.storage.ownership import remove_file, write_file


def save(folder: Path, root: Path) -> list[str]:
    """Returns a line for each change."""
    lines, state = write_patches(folder, root)
    mark_saved(folder, state)
    return lines


def mark_saved(folder: Path, state: EditState) -> None:
    write_state(git := open_checkout(folder), state)
    git.update_ref("refs/heads/upstream", state.base)


def write_patches(folder: Path, root: Path) -> tuple[list[str], EditState]:
    """Write the patches that have changed. The checkout counts as unsaved until `mark_saved` gets the state."""
    git = open_checkout(folder)
    state = read_state(git)
    if state.rebases:
        conflicts.finish_rebase(git)
    base = newest_upstream_commit(git, state)
    commits = _commits(git, base, state, root)
    order = [name for name, _ in groupby(_folder_of(name, state) for name in commits)]
    if order != [name for name in state.folders if name in order]:
        raise ConfigError(f"reorder the commits: the patch folders apply in this order: {', '.join(state.folders)}")
    lines = [line for name, commit in commits.items() for line in _write_patch(git, root, name, commit, state)]
    for name in sorted(state.patches.keys() - commits.keys()):
        del state.patches[name]
        if base == state.base:
            remove_file(root / name, replaces=(root / name).read_bytes())
            lines.append(f"removed {name}")
        else:
            lines.append(f"kept {name} as it is: git may have dropped its commit because the upstream has it now")
    for name in state.folders:
        own = [os.path.relpath(each, name) for each in commits if _folder_of(each, state) == name]
        if write_series(root / name, own):
            lines.append(f"updated {name}/series")
    if base != state.base:
        lines.append(
            f"The commits up to {base[:12]} were fetched, so they count as the upstream's and are no patches. "
            f"`{command('update', folder.name, '--to', base)}` moves the pin there."
        )
    state.base, state.head, state.rebases, state.uncommitted = base, git.rev_parse("HEAD"), False, ""
    return lines, state


def upstream_commit(folder: Path) -> str:
    """The commit of the upstream that the checkout's patches are on."""
    git = open_checkout(folder)
    base = newest_upstream_commit(git, read_state(git))
    commit, parent, committer = git.log("-1", "--format=%H%n%P%n%ce", base).split("\n", 2)
    return str(parent if committer == OUR_ADDRESS else commit)  # Ours has the files of the submodules.


def _write_patch(git: HostGit, root: Path, name: str, commit: Commit, state: EditState) -> Iterator[str]:
    known, (_, description, diff) = state.patches.get(name), commit
    old = (root / name).read_bytes() if known else b""  # `_commits` has seen that it is as `edit` found it.
    # Whenever git opens an editor on a message, it takes out the lines that start with #.
    without_comments = re.sub(r"(?m)^#.*", "", patch_headers.describe(name, old).message)
    has_its_description = (
        known is not None
        and known.author == description.author
        and (known.message == digest_of(description.message) or _lines(without_comments) == _lines(description.message))
    )
    if known and has_its_description and known.diff == digest_of(diff):
        return
    if not diff:
        del state.patches[name]
        yield f"kept {name} as it is: the upstream and the patches before it already have its changes"
        return
    before = _paths(git, old, known.strip) if known else set()
    if has_its_description:
        write_file(root / name, patch_headers.with_diff(old, diff), replaces=old)
    else:
        write_file(root / name, patch_headers.with_description(old, description, diff), replaces=old)
    state.patches[name] = SavedPatch(
        file_digest(root / name), digest_of(description.message), digest_of(diff), author=description.author
    )
    yield f"{'updated' if known else 'added'} {name}"
    if gone := sorted(before - _paths(git, diff, 1)):
        yield f"  it no longer changes {', '.join(gone)}"


def _lines(message: str) -> list[str]:
    return [line.rstrip() for line in message.split("\n") if line.strip()]


def _paths(git: HostGit, data: bytes, strip: int) -> set[str]:
    try:
        changes = read_changes(LocalRepository(git.folder), patching.variants(data)[0][0], strip)
        return {change.path for change in changes}
    except GitError:  # The user has replaced a damaged patch.
        return set()


def _folder_of(name: str, state: EditState) -> str:
    return max((folder for folder in state.folders if name.startswith(f"{folder}/")), key=len, default=state.folders[0])


def _commits(git: HostGit, base: str, state: EditState, root: Path) -> dict[str, Commit]:
    """The commits after `base`, by their patch files. Raises ConfigError if saving them would lose work."""
    if git.status("--porcelain") or (git.folder / ".git/rebase-merge").exists():
        raise ConfigError(f"{git.folder} has uncommitted changes or an unfinished rebase. Commit them first.")
    if git.rev_list("--merges", f"{base}..HEAD") or git.rev_list(f"HEAD..{state.base}"):
        raise ConfigError(
            f"{git.folder} must have a linear history on top of the branch `upstream`. Undo the merge or the rebase. "
            f"To move the patches to another commit, use `{command('update', git.folder.name, '--to', 'REF')}`."
        )
    require_no_copies(git, state, base)
    require_no_squash(git, state, base, upstream_commit(git.folder))
    for name, known in state.patches.items():
        if not (root / name).is_file() or file_digest(root / name) != known.file:
            raise ConfigError(f"{name} has changed since `pipeline patches edit`, and saving would undo that")
    commits: dict[str, Commit] = {}
    for each in git.rev_list("--reverse", f"{base}..HEAD").split():
        commit = read_commit(git, each, state.patches)
        name, message, taken = commit.patch or each[:12], commit.description.message, list(commits)
        conflicts.require_resolved(name, commit.diff, (root / name).read_bytes() if commit.patch else b"")
        if name not in state.patches or name in taken:
            same = (n for n, k in state.patches.items() if k.message == digest_of(message) and n not in taken)
            folder = _folder_of(taken[-1], state) if taken else state.folders[0]
            name = next(same, None) or _new_name(root, folder, message, taken)
        entry = state.patches.get(name)
        # A commit may be empty without the user's doing: its patch changes nothing, or the rebase emptied it.
        if commit.diff or (entry and entry.diff and (state.rebases or entry.diff == digest_of(commit.diff))):
            commits[name] = commit
    return commits


def _new_name(root: Path, folder: str, message: str, taken: list[str]) -> str:
    present = [file.name for file in (root / folder).iterdir() if is_patch(file)] + [Path(name).name for name in taken]
    number = max((int(match[0]) for name in present if (match := re.match(r"\d+", name))), default=0) + 1
    words = re.findall(r"[a-z0-9]+", message.partition("\n")[0].lower())
    return f"{folder}/{number:04}-{'-'.join(words)[:52].rstrip('-') or 'change'}.patch"
