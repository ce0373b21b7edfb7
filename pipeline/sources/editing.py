"""The checkout of `pipeline patches edit`, in which each patch is a commit. `saving.py` goes the other way."""

import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.agent.git import IDENTITY
from pipeline.agent.repository import LocalRepository
from pipeline.agent.upstream import Upstream
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.model.plan import SourcePlan
from pipeline.model.trees import digest_of
from pipeline.sources import conflicts
from pipeline.sources.carrying import DIFF_OPTIONS, carry_each, open_upstream
from pipeline.sources.git import GitFailed
from pipeline.sources.host_git import HostGit
from pipeline.sources.patch_headers import Description, describe
from pipeline.sources.series import SUFFIXES
from pipeline.storage.files import write_atomically
from pipeline.storage.store import Store

OUR_ADDRESS = IDENTITY["GIT_COMMITTER_EMAIL"]
_TRAILER = re.compile(r"^Patch: (.+)\n?", re.MULTILINE)
_STATE_FILE = "pipeline-edit.json"
_SERIES = "refs/pipeline/series"
"""Keeps the commits that the rebase has yet to pick."""
_EXACT_BYTES = b"* -text -filter -ident !working-tree-encoding !merge !conflict-marker-size\n"
"""Overrides the upstream's .gitattributes, which could convert a file or settle its conflicts unseen."""


class SavedPatch(msgspec.Struct):
    """The hashes of a patch file and of its commit's message and diff, as of the last `edit` or `save`."""

    file: str
    message: str
    diff: str
    """Empty if the patch did not apply, so that `save` writes it again."""
    strip: int = 1
    author: str = ""


class EditState(msgspec.Struct):
    base: str
    head: str
    folders: list[str]
    patches: dict[str, SavedPatch]
    version: int = 1
    rebases: bool = False
    """Whether `edit` started a rebase, which has to reach its end for every patch to have a commit."""
    uncommitted: str = ""
    """A hash of the conflicts as `edit` left them."""


class Commit(NamedTuple):
    patch: str | None
    """The file that its `Patch:` trailer names."""
    description: Description
    """Without that trailer."""
    diff: bytes


class _Commits(msgspec.Struct):
    """A patch series as commits."""

    state: EditState
    start: str
    """The last commit before the first conflict."""
    todo: list[tuple[str, str]]
    """The commands of `git rebase -i` for the rest."""
    notes: list[str]


def open_checkout(folder: Path) -> HostGit:
    """Without the user's git settings, as in a container."""
    return HostGit(folder.absolute(), LocalRepository(folder).environment())


def check_out(source: SourcePlan, folders: list[str], folder: Path, store: Store, *, force: bool = False) -> list[str]:
    """Put the series on the branch `patches`, in the middle of a rebase if a patch conflicts. Returns what to say.

    An earlier checkout keeps its stashes, branches and ignored files. Only `force` drops its unsaved work.
    """
    if has_unsaved_work(folder) and not force:
        save = command("patches", "save", folder.name)
        raise ConfigError(f"{folder} has unsaved work. Run `{save}`, or discard it with --force.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    git = open_checkout(folder)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=folder.parent) as scratch:
        upstream = open_upstream(source, Path(scratch, folder.name), store)
        commits, new = _commit_series(upstream, source, folders, store), open_checkout(upstream.repository.folder)
        if (folder / ".git").exists():
            git.fetch("--quiet", "--update-shallow", new.folder / ".git", f"+{_SERIES}:{_SERIES}")
            _clean(git)
            _switch_to(git, commits, "--no-overwrite-ignore")
        else:
            write_atomically(new.folder / ".git/info/attributes", _EXACT_BYTES)
            new.repack("-a", "-d", "-q")  # Copy the objects, so that deleting the cache loses no work.
            (new.folder / ".git/objects/info/alternates").unlink()
            _switch_to(new, commits, "--force")
            new.folder.rename(folder)
    return commits.notes + conflicts.advice(git)


def discard_unsaved_work(folder: Path) -> None:
    """Go back to the commits of the last `edit` or `save`."""
    if has_unsaved_work(folder):
        _clean(git := open_checkout(folder))
        state = read_state(git)
        git.checkout("--quiet", "-B", "patches", state.head)
        git.update_ref("refs/heads/upstream", state.base)
        if not git.for_each_ref(conflicts.FINISHED, points_at="HEAD"):
            git.update_ref("-d", conflicts.FINISHED)  # The rebase is undone, so its later patches have no commit.
        write_state(git, msgspec.structs.replace(state, uncommitted=""))


def _clean(git: HostGit) -> None:
    if has_unsaved_work(git.folder):
        git.clean("--quiet", "--force", "-d")
    if any((git.folder / ".git" / name).exists() for name in ("rebase-merge", "rebase-apply")):
        git.rebase("--quit")
    if git.status("--porcelain", "--untracked-files=no"):
        git.reset("--quiet", "--hard")


def _switch_to(git: HostGit, commits: _Commits, option: str) -> None:
    state = commits.state
    try:
        git.checkout("--quiet", option, "-B", "patches", commits.start)
    except GitFailed as error:
        raise ConfigError(f"git cannot update {git.folder}: {error}") from None
    git.update_ref("refs/heads/upstream", state.base)
    git.update_ref("-d", conflicts.FINISHED)
    state.head, state.rebases = commits.start, bool(commits.todo)
    write_state(git, state)  # If we are killed in the rebase, `save` must know that it did not end.
    if commits.todo:
        conflicts.start_rebase(git, commits.todo)
    state.head, state.uncommitted = git.rev_parse("HEAD"), _uncommitted(git)
    write_state(git, state)


def _commit_series(upstream: Upstream, source: SourcePlan, folders: list[str], store: Store) -> _Commits:
    git, head = open_checkout(upstream.repository.folder), source.repositories[0].commit
    if git.write_tree() != git.rev_parse("HEAD^{tree}"):
        head = _commit(git, head, "Submodules and local edits, as plain files", {})
    state, start = EditState(head, head, folders, {}), head
    notes: list[str] = []
    todo: list[tuple[str, str]] = []
    for carried in carry_each(upstream, source.patches, store):
        patch, sides, detail = carried.patch, carried.sides, carried.detail
        if carried.outcome == "contained":
            notes.append(f"{patch.name} is already upstream, so it has no commit and its file stays: {detail}")
            continue
        if sides:
            notes += [f"{patch.name} does not apply: {detail}", *(f"  {note}" for note in sides.notes)]
        elif detail:
            notes.append(f"{patch.name}: {detail}")
        described = describe(patch.name, store.read(patch.digest))
        message, author = f"{described.message}\n\nPatch: {patch.name}\n", described.git_variables()
        if sides and sides.has_conflicts:
            # The patch gets its commit first, so that `git commit --amend` cannot change the commit before it.
            todo.append(("pick", head := _commit(git, head, message, author)))
            upstream.write(sides.before)
            head = _commit(git, head, f"What {patch.name} was written for", {})
        if sides and not sides.is_clean:
            upstream.write(sides.after)
        head = _commit(git, head, message, author)
        if todo:
            todo.append(("fixup" if sides and sides.has_conflicts else "pick", head))
        else:
            start = head
        _, read, diff = read_commit(git, head, [patch.name])
        state.patches[patch.name] = SavedPatch(
            patch.digest, digest_of(read.message), "" if sides else digest_of(diff), patch.strip, read.author
        )
    git.update_ref(_SERIES, head)
    return _Commits(state, start, todo, notes)


def _uncommitted(git: HostGit) -> str:
    status = git.status("--porcelain")
    return status and digest_of([status, os.fsencode(git.diff("--binary", "HEAD", strip_newline_in_stdout=False))])


def _commit(git: HostGit, parent: str, message: str, author: dict[str, str]) -> str:
    return str(git.commit_tree(git.write_tree(), p=parent, istream=os.fsencode(message), env=author))


def read_commit(git: HostGit, commit: str, names: Collection[str]) -> Commit:
    name, address, date, message = git.log("-1", "--format=%an%n%ae%n%aD%n%B", commit).split("\n", 3)
    named = next((each for each in _TRAILER.findall(message) if each in names), None)
    message = _TRAILER.sub(lambda line: "" if line[1] in names or line[1].endswith(SUFFIXES) else line[0], message)
    author = "" if address == OUR_ADDRESS else f"{name} <{address}>"
    diff = git.diff_tree(*DIFF_OPTIONS, "--no-commit-id", commit, strip_newline_in_stdout=False)
    return Commit(named, Description(message.strip(), author, date), os.fsencode(diff))


def read_state(git: HostGit) -> EditState:
    try:
        return msgspec.json.decode((git.folder / ".git" / _STATE_FILE).read_bytes(), type=EditState)
    except (OSError, msgspec.DecodeError):
        advice = ". Move it away." if git.folder.exists() else ""
        raise ConfigError(f"{git.folder} is not a checkout from `pipeline patches edit`{advice}") from None


def write_state(git: HostGit, state: EditState) -> None:
    write_atomically(git.folder / ".git" / _STATE_FILE, msgspec.json.encode(state))


def has_unsaved_work(folder: Path) -> bool:
    """Whether `check_out` would drop commits or changes. Raises ConfigError if the folder holds no checkout of ours."""
    if not folder.exists() or not any(folder.iterdir()):
        return False
    git = open_checkout(folder)
    state = read_state(git)
    if git.rev_list("-1", "--ignore-missing", "refs/heads/patches", "refs/heads/upstream", "^HEAD"):
        return True
    return (git.rev_parse("HEAD"), _uncommitted(git)) != (state.head, state.uncommitted)
