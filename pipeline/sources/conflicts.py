"""Turns a patch that does not apply into a three-way merge, which `pipeline patches edit` leaves to `git rebase`."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.agent import patching
from pipeline.agent.git import GitError
from pipeline.agent.hunks import Change, Hunk, lines_of, read_changes
from pipeline.agent.three_way import Merge, merge, merge_texts, new_file_content
from pipeline.agent.upstream import File, Upstream
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.model.plan import Patch
from pipeline.sources.git import GitFailed, split_nul
from pipeline.sources.host_git import HostGit
from pipeline.storage.files import write_atomically

FINISHED = "refs/pipeline/finished"
_UNKNOWN = b"(the version that the patch was written for is unknown)\n"


class Unresolved(ConfigError):
    """The edit checkout has a conflict that the user has yet to resolve."""

    def __init__(self, patch: str, message: str) -> None:
        super().__init__(message)
        self.patch = patch


@dataclass
class Sides:
    """The files to change in the upstream to get the merge's base, and then to get the patch's side."""

    before: dict[str, File | None] = field(default_factory=dict)
    after: dict[str, File | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    hunks: list[str] = field(default_factory=list)
    """The hunks that conflict, as far as that is known, each with its file."""
    has_rejects: bool = False

    @property
    def has_conflicts(self) -> bool:
        return bool(self.before)

    @property
    def is_clean(self) -> bool:
        return not (self.has_conflicts or self.has_rejects)

    def reject(self, path: str, text: bytes) -> None:
        """For what git cannot show as a conflict."""
        name = f"{Path(path).name}.rej"
        earlier = self.after.get(name)
        self.after[name] = File("100644", (earlier.text if earlier else b"") + text)
        self.has_rejects = True
        self.notes.append(f"{path} cannot be merged, so the commit has the rejected part as {name}")


def prepare(upstream: Upstream, patch: Patch, data: bytes) -> Sides:
    """Each of the patch's changes is merged, conflicts, is rejected, or is reported as already upstream."""
    readings = []
    for form, _ in patching.variants(data):
        with suppress(GitError):
            readings.append([merge(upstream, each) for each in read_changes(upstream.repository, form, patch.strip)])
    sides = Sides()
    if not readings:
        sides.reject(patch.name, data)
    for found in max(readings, key=lambda merges: sum(each.base is not None for each in merges), default=[]):
        if found.evidence:
            sides.notes.append(f"its change to {found.change.path} is already upstream: {found.evidence}")
        elif not _add(upstream, sides, found):
            sides.reject(found.change.path, found.change.text)
    return sides


def _add(upstream: Upstream, sides: Sides, found: Merge) -> bool:
    """Returns False if no merge can express the change."""
    change, current, path = found.change, found.current, found.path
    mode = current.mode if current else "100644"
    target = change.path if change.old != change.new and change.new else path
    if _is_blocked(upstream, sides, target) or sides.after.get(target):
        return False
    if change.new is None:
        if current is not None and current.text != found.base:
            sides.before[path] = File(mode, _UNKNOWN if found.base is None else found.base)
        sides.after.setdefault(path, None)
        return current is not None
    if change.old is None:
        text = new_file_content(upstream, change)
        if current and current.text != text:
            sides.before[path] = None
    elif found.result is not None:
        text = found.result
        if current and text == current.text and change.hunks:
            sides.notes.append(f"upstream already has its lines in {path}")
    elif change.is_binary and found.patched is None:
        return False
    else:
        if found.base is not None and found.patched is not None and not found.is_misplaced:
            base, text = found.base, found.patched
        else:
            base, text = _guess_sides(change, current.text if current else None)
        if base == text:
            return False
        if not current or base != current.text:
            sides.before[path] = File(mode, base)
            sides.hunks += _conflicting_hunks(upstream, found)
    if text is None:
        return False
    if target != path:
        if upstream.file(target):
            sides.before[target] = None
        if not change.is_copy:
            sides.after.setdefault(path, None)
    sides.after[target] = File(change.mode or mode, text)
    return True


def _conflicting_hunks(upstream: Upstream, found: Merge) -> list[str]:
    """Each hunk is merged alone. One that only has other lines around it now is no conflict."""
    current, named = found.current.text if found.current else b"", []
    for number, hunk in enumerate(found.change.hunks, 1):
        base = current if found.base is None else found.base
        patched = replace(found.change, steps=[[hunk]]).applied_to(base, exact=False)
        if patched is None or merge_texts(upstream.repository, base, current, patched) is None:
            named.append(f"{found.change.path}: hunk #{number} (line {hunk.old_start + 1})")
    return named


def _is_blocked(upstream: Upstream, sides: Sides, path: str) -> bool:
    """Whether the upstream has a folder at this path, or a file in place of one of its folders."""
    folders = [str(folder) for folder in Path(path).parents[:-1]]
    others = [*upstream.entries(path), *(folder for folder in folders if upstream.file(folder))]
    return any(other != path and other not in sides.after for other in others)


def _guess_sides(change: Change, text: bytes | None) -> tuple[bytes, bytes]:
    """A base and a patched version, where the real base is unknown. Each hunk with no certain place will conflict."""
    if text is None:
        return b"".join(b"".join(h.old) for h in change.hunks), b"".join(b"".join(h.new) for h in change.hunks)
    lines, done = lines_of(text), 0
    base: list[bytes] = []
    patched: list[bytes] = []
    for hunk in change.hunks:
        at = hunk.place(lines, exact=False)
        is_certain = at is not None and at >= done
        start = at if at is not None and is_certain else _likeliest_place(hunk, lines, done)
        base += lines[done:start] + (hunk.old if is_certain else [_UNKNOWN])
        patched += lines[done:start] + hunk.new
        done = min(start + len(hunk.old), len(lines))
        if not is_certain and lines[start : start + len(hunk.new)] == hunk.new:  # Equal sides would not conflict.
            patched += [_UNKNOWN.replace(b"is unknown", b"is unknown, and upstream may have this hunk")]
    return b"".join(base + lines[done:]), b"".join(patched + lines[done:])


def _likeliest_place(hunk: Hunk, lines: list[bytes], first: int) -> int:
    def likeness(at: int) -> tuple[int, int]:
        same = sum(ours == theirs for ours, theirs in zip(lines[at : at + len(hunk.old)], hunk.old, strict=False))
        return 0 if same and hunk.is_in_other_function(lines, at) else same, -abs(at - hunk.old_start)

    return max(range(first, len(lines) + 1), key=likeness)


def start_rebase(git: HostGit, todo: list[tuple[str, str]]) -> None:
    """Carry out the commands of `git rebase -i`, up to the first conflict."""
    commands = [f"{verb} {git.log('-1', '--format=%H %s', commit)}\n" for verb, commit in todo]
    commands.append(f"exec git update-ref {FINISHED} HEAD\n")
    write_atomically(git.folder / ".git/pipeline-todo", os.fsencode("".join(commands)))
    _rebase(git, "--interactive", "--keep-empty", "--empty=keep", "HEAD")


def finish_rebase(git: HostGit) -> None:
    """Continue the rebase if its conflicts are resolved. Raises an error unless it has reached its end."""
    is_resolved = git.ls_files("--resolve-undo") and not _unmerged(git)
    if _is_rebasing(git) and is_resolved and not git.for_each_ref(FINISHED):
        _rebase(git, "--continue")
    if lines := advice(git):
        trailers = git.log("-1", "--format=%(trailers:key=Patch,valueonly)", "REBASE_HEAD", with_exceptions=False)
        raise Unresolved(
            trailers.strip().rpartition("\n")[2], "\n".join([f"{git.folder} has an unfinished rebase.", *lines])
        )
    if not git.for_each_ref(FINISHED):
        raise ConfigError(
            f"the rebase in {git.folder} was abandoned, so some patches have no commit, and saving would "
            f"delete them. Start again with `{command('patches', 'edit', git.folder.name, '--force')}`."
        )


def advice(git: HostGit) -> list[str]:
    if not _is_rebasing(git):
        return []
    files = _unmerged(git)
    return [
        f"There are conflicts in: {', '.join(files)}" if files else "`git status` shows why the rebase has stopped.",
        "Resolve each with `git mergetool`, or edit the file and `git add` it. Then run `git rebase --continue`.",
    ]


def require_resolved(name: str, diff: bytes, original: bytes) -> None:
    """Raises Unresolved if a commit adds conflict markers or a .rej file that its patch did not have."""
    known, path = set(original.splitlines()), ""
    for line in diff.splitlines():
        if line.startswith(b"+++ "):
            path = line[4:].strip(b'"\t').decode(errors="replace").removeprefix("b/")
            if path.endswith(".rej") and line not in known:
                raise Unresolved(
                    name, f"the commit of {name} still contains {path}. Apply it by hand, delete it, and amend."
                )
        elif re.match(rb"\+(<{7}|>{7})( |$)", line) and line not in known:
            raise Unresolved(name, f"the commit of {name} has conflict markers in {path}. Resolve them, and amend.")


def _rebase(git: HostGit, *arguments: str) -> None:
    try:
        git.rebase(*arguments, env={"GIT_SEQUENCE_EDITOR": "cp .git/pipeline-todo", "GIT_EDITOR": "true"})
    except GitFailed:
        if not _is_rebasing(git):
            raise


def _is_rebasing(git: HostGit) -> bool:
    return Path(git.folder, ".git/rebase-merge").exists()


def _unmerged(git: HostGit) -> list[str]:
    return split_nul(git.diff("-z", "--name-only", "--diff-filter=U"))
