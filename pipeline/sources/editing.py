"""Implements `pipeline patches`: turns a patch series into commits to edit, and those commits back into patches.

This runs on the host, with the agent's own patching code, in folders that no container ever sees.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path

import msgspec

from pipeline.agent import patching
from pipeline.agent.git import GitError
from pipeline.agent.hunks import IGNORED_BY_GIT, read_changes
from pipeline.agent.repository import LocalRepository
from pipeline.agent.upstream import Upstream
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.model.plan import SourcePlan
from pipeline.model.trees import digest_of
from pipeline.sources import conflicts
from pipeline.sources.git import GitFailed
from pipeline.sources.host_git import HostGit
from pipeline.sources.series import is_patch, write_series
from pipeline.sources.specs import patch_spec
from pipeline.storage.files import file_digest, write_atomically
from pipeline.storage.ownership import remove_file, write_file
from pipeline.storage.store import Store

_TRAILER = re.compile(r"^Patch: (.+)\n?", re.MULTILINE)
_STARTS_DIFF = rb"---\r?$|diff |--- |Index: "
_LOOKS_LIKE_DIFF = re.compile(b"^(?:%s)" % b"|".join([_STARTS_DIFF, b"@@ -", *IGNORED_BY_GIT]), re.MULTILINE)
_STATE_FILE = "pipeline-edit.json"
_SERIES = "refs/pipeline/series"
"""Keeps the commits that the rebase has yet to pick."""
_EXACT_BYTES = b"* -text -filter -ident !working-tree-encoding !merge !conflict-marker-size\n"
"""Overrides the upstream's .gitattributes, which could convert a file or settle its conflicts unseen."""


class _SavedPatch(msgspec.Struct):
    """The hashes of a patch file and of its commit's message and diff, as of the last `edit` or `save`."""

    file: str
    message: str
    diff: str
    """Empty if the patch did not apply, so that `save` writes it again."""
    strip: int = 1


class _EditState(msgspec.Struct):
    base: str
    head: str
    folders: list[str]
    patches: dict[str, _SavedPatch]
    version: int = 1
    rebases: bool = False
    """Whether `edit` started a rebase, which has to reach its end for every patch to have a commit."""
    uncommitted: str = ""
    """A hash of the conflicts as `edit` left them."""


class _Commits(msgspec.Struct):
    """A patch series as commits."""

    state: _EditState
    start: str
    """The last commit before the first conflict."""
    todo: list[tuple[str, str]]
    """The commands of `git rebase -i` for the rest."""
    notes: list[str]


def open_upstream(source: SourcePlan, folder: Path, store: Store) -> Upstream:
    spec = patch_spec(source, lambda name: str(store.folder / "mirrors" / name), store.path)
    return Upstream(LocalRepository(folder), spec)


def _open(folder: Path) -> HostGit:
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
    git = _open(folder)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=folder.parent) as scratch:
        upstream = open_upstream(source, Path(scratch, folder.name), store)
        commits, new = _commit_series(upstream, source, folders, store), _open(upstream.repository.folder)
        if (folder / ".git").exists():
            git.fetch("--quiet", "--update-shallow", new.folder / ".git", f"+{_SERIES}:{_SERIES}")
            _discard_unsaved_work(git)
            _switch_to(git, commits, "--no-overwrite-ignore")
        else:
            write_atomically(new.folder / ".git/info/attributes", _EXACT_BYTES)
            new.repack("-a", "-d", "-q")  # Copy the objects, so that deleting the cache loses no work.
            (new.folder / ".git/objects/info/alternates").unlink()
            _switch_to(new, commits, "--force")
            new.folder.rename(folder)
    return commits.notes + conflicts.advice(git)


def _discard_unsaved_work(git: HostGit) -> None:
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
    _write_state(git, state)  # If we are killed in the rebase, `save` must know that it did not end.
    if commits.todo:
        conflicts.start_rebase(git, commits.todo)
    state.head, state.uncommitted = git.rev_parse("HEAD"), _uncommitted(git)
    _write_state(git, state)


def _commit_series(upstream: Upstream, source: SourcePlan, folders: list[str], store: Store) -> _Commits:
    git, head = _open(upstream.repository.folder), source.repositories[0].commit
    if git.write_tree() != git.rev_parse("HEAD^{tree}"):
        head = _commit(git, head, "Submodules and local edits, as plain files")
    state, start = _EditState(head, head, folders, {}), head
    notes: list[str] = []
    todo: list[tuple[str, str]] = []
    for patch in source.patches:
        data = store.read(patch.digest)
        outcome, detail = patching.apply(upstream, data, patch.strip)
        if outcome == "contained":
            notes.append(f"{patch.name} is already upstream, so it has no commit and its file stays: {detail}")
            continue
        if outcome == "applied" and detail:
            notes.append(f"{patch.name}: {detail}")
        message = f"{_message(patch.name, data)}\n\nPatch: {patch.name}\n"
        sides = conflicts.prepare(upstream, patch, data) if outcome == "failed" else None
        if sides:
            notes += [f"{patch.name} does not apply: {detail}", *(f"  {note}" for note in sides.notes)]
        if sides and sides.has_conflicts:
            # The patch gets its commit first, so that `git commit --amend` cannot change the commit before it.
            todo.append(("pick", head := _commit(git, head, message)))
            upstream.write(sides.before)
            head = _commit(git, head, f"What {patch.name} was written for")
        upstream.write(sides.after if sides else {})
        head = _commit(git, head, message)
        if todo:
            todo.append(("fixup" if sides and sides.has_conflicts else "pick", head))
        else:
            start = head
        _, text, diff = _read_commit(git, head, [patch.name])
        state.patches[patch.name] = _SavedPatch(
            patch.digest, digest_of(text), "" if sides else digest_of(diff), patch.strip
        )
    git.update_ref(_SERIES, head)
    return _Commits(state, start, todo, notes)


def _uncommitted(git: HostGit) -> str:
    status = git.status("--porcelain")
    return status and digest_of([status, os.fsencode(git.diff("--binary", "HEAD", strip_newline_in_stdout=False))])


def _commit(git: HostGit, parent: str, message: str) -> str:
    return str(git.commit_tree(git.write_tree(), p=parent, istream=os.fsencode(message)))


def _header(data: bytes) -> bytes:
    """The text before the diff, without the diffstat, which would go out of date."""
    return re.split(b"^(?:%s)" % _STARTS_DIFF, data, maxsplit=1, flags=re.MULTILINE)[0]


def _indent_quoted_diffs(header: bytes) -> bytes:
    """git would apply a diff that a commit message quotes, unless it is indented."""
    paragraphs = header.split(b"\n\n")
    return b"\n\n".join(
        re.sub(rb"(?m)^(?!Subject: )(?=.)", b"    ", each) if _LOOKS_LIKE_DIFF.search(each) else each
        for each in paragraphs
    )


def _message(name: str, data: bytes) -> str:
    text = _header(data).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if subject := re.search(r"^Subject: (?:\[[^]]*\] *)?(.*(?:\n[ \t].*)*)", text, re.MULTILINE):
        text = " ".join(subject[1].split()) + "\n\n" + text[subject.end() :].partition("\n\n")[2]
    return text.strip() or Path(name).stem


def _read_commit(git: HostGit, commit: str, names: Collection[str]) -> tuple[str | None, str, bytes]:
    """The patch named in the commit's `Patch:` trailer, the message without that trailer, and the diff."""
    message = git.log("-1", "--format=%B", commit)
    named = next((name for name in _TRAILER.findall(message) if name in names), None)
    diff = git.diff_tree(
        commit, patch=True, binary=True, find_renames=True, no_commit_id=True, strip_newline_in_stdout=False
    )
    return named, _TRAILER.sub("", message).strip(), os.fsencode(diff)


def _read_state(git: HostGit) -> _EditState:
    try:
        return msgspec.json.decode((git.folder / ".git" / _STATE_FILE).read_bytes(), type=_EditState)
    except (OSError, msgspec.DecodeError):
        advice = ". Move it away." if git.folder.exists() else ""
        raise ConfigError(f"{git.folder} is not a checkout from `pipeline patches edit`{advice}") from None


def _write_state(git: HostGit, state: _EditState) -> None:
    write_atomically(git.folder / ".git" / _STATE_FILE, msgspec.json.encode(state))


def has_unsaved_work(folder: Path) -> bool:
    """Whether `check_out` would drop commits or changes. Raises ConfigError if the folder holds no checkout of ours."""
    if not folder.exists() or not any(folder.iterdir()):
        return False
    git = _open(folder)
    state = _read_state(git)
    if git.rev_list("-1", "--ignore-missing", "refs/heads/patches", "refs/heads/upstream", "^HEAD"):
        return True
    return (git.rev_parse("HEAD"), _uncommitted(git)) != (state.head, state.uncommitted)


def save(folder: Path, root: Path) -> Iterator[str]:
    """Write the commits back as patch files, yielding a line for each change. Unchanged patches are not rewritten."""
    git = _open(folder)
    state = _read_state(git)
    if state.rebases:
        conflicts.finish_rebase(git)
    commits = _commits(git, state, root)
    names = [name for name, _, _ in commits]
    order = [name for name, _ in groupby(_folder_of(name, state) for name in names)]
    if order != [name for name in state.folders if name in order]:
        raise ConfigError(f"reorder the commits: the patch folders apply in this order: {', '.join(state.folders)}")
    for name, message, diff in commits:
        known = state.patches.get(name)
        if known and (known.message, known.diff) == (digest_of(message), digest_of(diff)):
            continue
        if not diff:
            del state.patches[name]
            yield f"kept {name} as it is: the upstream and the patches before it already have its changes"
            continue
        kept = known and known.message == digest_of(message)
        old = (root / name).read_bytes() if known else b""  # `_commits` has seen that it is as `edit` found it.
        header = _header(old) if kept else f"Subject: [PATCH] {message}\n\n".encode()
        before = _paths(git, old, known.strip) if known else set()
        write_file(root / name, _indent_quoted_diffs(header.replace(b"\r\n", b"\n")) + diff, replaces=old)
        state.patches[name] = _SavedPatch(file_digest(root / name), digest_of(message), digest_of(diff))
        yield f"{'updated' if known else 'added'} {name}"
        if gone := sorted(before - _paths(git, diff, 1)):
            yield f"  it no longer changes {', '.join(gone)}"
    for name in sorted(state.patches.keys() - set(names)):
        remove_file(root / name, replaces=(root / name).read_bytes())
        del state.patches[name]
        yield f"removed {name}"
    for name in state.folders:
        own = [os.path.relpath(patch, name) for patch in names if _folder_of(patch, state) == name]
        if write_series(root / name, own):
            yield f"updated {name}/series"
    state.head, state.rebases, state.uncommitted = git.rev_parse("HEAD"), False, ""
    _write_state(git, state)


def _paths(git: HostGit, data: bytes, strip: int) -> set[str]:
    try:
        return {
            change.path for change in read_changes(LocalRepository(git.folder), patching.variants(data)[0][0], strip)
        }
    except GitError:  # The user has replaced a damaged patch.
        return set()


def _folder_of(name: str, state: _EditState) -> str:
    return max((folder for folder in state.folders if name.startswith(f"{folder}/")), key=len, default=state.folders[0])


def _commits(git: HostGit, state: _EditState, root: Path) -> list[tuple[str, str, bytes]]:
    """Each commit's patch file, message and diff. Raises ConfigError if saving them would lose work."""
    if git.status("--porcelain") or (git.folder / ".git/rebase-merge").exists():
        raise ConfigError(f"{git.folder} has uncommitted changes or an unfinished rebase. Commit them first.")
    merges = git.rev_list("--merges", f"{state.base}..HEAD")
    if merges or git.rev_list(f"HEAD..{state.base}"):
        raise ConfigError(f"{git.folder} must have a linear history on top of the branch `upstream`")
    for name, known in state.patches.items():
        if not (root / name).is_file() or file_digest(root / name) != known.file:
            raise ConfigError(f"{name} has changed since `pipeline patches edit`, and saving would undo that")
    commits: list[tuple[str, str, bytes]] = []
    for commit in git.rev_list("--reverse", f"{state.base}..HEAD").split():
        named, message, diff = _read_commit(git, commit, state.patches)
        name = named or commit[:12]
        conflicts.require_resolved(name, diff, (root / named).read_bytes() if named else b"")
        taken = [taken for taken, _, _ in commits]
        if name not in state.patches or name in taken:
            same = (n for n, k in state.patches.items() if k.message == digest_of(message) and n not in taken)
            folder = _folder_of(taken[-1], state) if taken else state.folders[0]
            name = next(same, None) or _new_name(root, folder, message, taken)
        entry = state.patches.get(name)
        # A commit may be empty without the user's doing: its patch changes nothing, or the rebase emptied it.
        if diff or (entry and entry.diff and (state.rebases or entry.diff == digest_of(diff))):
            commits.append((name, message, diff))
    return commits


def _new_name(root: Path, folder: str, message: str, taken: list[str]) -> str:
    present = [file.name for file in (root / folder).iterdir() if is_patch(file)] + [Path(name).name for name in taken]
    number = max((int(match[0]) for name in present if (match := re.match(r"\d+", name))), default=0) + 1
    words = re.findall(r"[a-z0-9]+", message.partition("\n")[0].lower())
    return f"{folder}/{number:04}-{'-'.join(words)[:52].rstrip('-') or 'change'}.patch"
