"""Edits to an upstream in the shell of `pipeline develop`. They become commits in the checkout of `patches edit`.

The container could write to the git folder of the shell's copy, so git on the host is always given another one.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pipeline.agent.git import GitError
from pipeline.agent.repository import LocalRepository
from pipeline.common.errors import PipelineError
from pipeline.execution.preparing import source_changes
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.reports.console import shown
from pipeline.sources import editing
from pipeline.sources.git import GitFailed, split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.mirrors import mirror_name
from pipeline.storage import ownership
from pipeline.storage.files import real_folder
from pipeline.storage.locks import locked


@contextmanager
def kept(workspace: Workspace, inputs: StepInputs, patch_folders: Mapping[str, list[str]]) -> Iterator[None]:
    """Give the shell the commits that are not saved as patches yet. Afterwards, commit what was edited in it."""
    sources = [_Source(name, workspace, inputs, patch_folders[name]) for name in inputs.commits]
    for source in sources:
        source.add_unsaved_commits()
    copies, seal = real_folder(workspace.root, "sources"), ownership.sources_seal(workspace.private)
    ownership.seal(copies, seal)
    try:
        yield
    finally:
        changes = ownership.changes_since_sealed(real_folder(workspace.root, "sources"), seal)
        for source in sources:
            source.keep(changes)
        ownership.drop_sources_seal(workspace.private)


class _Source:
    def __init__(self, name: str, workspace: Workspace, inputs: StepInputs, patch_folders: list[str]) -> None:
        self._name, self._run, self._inputs, self._patch_folders = name, workspace.run, inputs, patch_folders
        self._plan = self._run.outputs.sources[str(inputs.id.target)][name]
        self._copy = real_folder(workspace.root, f"sources/{name}")
        folder = self._run.state / "edit" / name
        self._checkout = HostGit(folder, env := LocalRepository(folder).environment())
        own = {"GIT_WORK_TREE": str(self._copy), "GIT_INDEX_FILE": str(workspace.private / "edits.index")}
        self._in_copy = HostGit(folder, env | own)
        """The checkout's repository, with the shell's files and an index of their own."""
        self._lock = self._run.state / "locks" / f"edit-{name}"
        self._start: str | None = None
        """The commit of the checkout that the shell started with, if that is more than the patches."""

    def add_unsaved_commits(self) -> None:
        with locked(self._lock), suppress(PipelineError):  # The folder may be no checkout of ours.
            if not (editing.has_unsaved_work(self._checkout.folder) and (patched := self._patched_commit())):
                return
            head = self._checkout.rev_parse("HEAD")
            differences = partial(self._checkout.diff_tree, patched, head, r=True, z=True, name_only=True)
            source_changes.delete(self._copy, split_nul(differences(diff_filter="D")))
            self._in_copy.read_tree(head)
            self._in_copy.checkout_index("--force", "-z", "--stdin", istream=os.fsencode(differences(diff_filter="d")))
            self._start = head
            _tell(f"{self._name} has the commits of {shown(self._checkout.folder)} that are not saved yet.")

    def _patched_commit(self) -> str | None:
        """The checkout's commit that has the files of this run's patched source."""
        log = partial(self._checkout.log, "--format=%H %T")
        lines = [*log("HEAD", "refs/pipeline/series", "^upstream").splitlines(), log("-1", "upstream")]
        wanted = self._inputs.patched[self._name]  # A tree, or the upstream's commit if nothing changes that.
        return next((line.split()[0] for line in lines if wanted in line.split()), None)

    def keep(self, changes: Mapping[str, str]) -> None:
        """`changes` are those of all sources."""
        own = {
            path.removeprefix(f"{self._name}/"): change
            for path, change in changes.items()
            if path.startswith(f"{self._name}/")
            and not f"sources/{path}".startswith(tuple(f"{folder}/" for folder in self._inputs.kept))
        }
        in_git = [path for path in own if ".git" in path.split("/")]
        built = [path for path in own if own[path] == "added" or path in self._inputs.generated[self._name]]
        ignored = self._ignored(built) & own.keys()
        edited = sorted(own.keys() - in_git - ignored)
        left = in_git if any(".git/refs/" in path for path in in_git) else []  # A stash or a branch.
        left += [path for path in ignored if own[path] == "added" and "__pycache__" not in path.split("/")]
        if edited:
            try:
                with locked(self._lock):
                    _tell(self._commit(edited))
            except (GitError, PipelineError) as error:
                _tell(f"The edits to {self._name} cannot be committed: {error}")
                left += edited
        ownership.set_aside(self._copy, [path for path in left if own[path] != "deleted"], self._run.state)

    def _ignored(self, paths: Sequence[str]) -> set[str]:
        mirror = self._run.store.folder / "mirrors" / mirror_name(self._plan.repositories[0].url)
        git = HostGit(self._copy, {"GIT_DIR": str(mirror), "GIT_WORK_TREE": str(self._copy)})
        asked = os.fsencode("".join(f"./{path}\0" for path in paths))
        found = git.check_ignore("--no-index", "-z", "--stdin", istream=asked, with_exceptions=False)
        return {path.removeprefix("./") for path in split_nul(found)}

    def _commit(self, paths: Sequence[str]) -> str:
        """Returns what to tell the user."""
        checkout, folder, name = self._checkout, shown(self._checkout.folder), self._name
        patch_folders = self._patch_folders or [f"patches/{name}"]
        if not (self._start or editing.has_unsaved_work(checkout.folder)):
            editing.check_out(self._plan, patch_folders, checkout.folder, self._run.store)
        if not (parent := self._start or self._patched_commit()):
            raise GitFailed(f"{folder} has unsaved work on another commit of the upstream, or on other patches")
        self._in_copy.read_tree(parent)
        listing = os.fsencode("".join(f"{path}\0" for path in paths))
        self._in_copy.update_index("--add", "--remove", "--replace", "-z", "--stdin", istream=listing)
        tree = self._in_copy.write_tree()
        if not (edited := split_nul(checkout.diff_tree(parent, tree, r=True, z=True, name_only=True))):
            return f"No file of {name} has changed."
        subject = f"Edit {Path(edited[0]).name}" + (f" and {len(edited) - 1} more" if edited[1:] else "")
        commit = checkout.commit_tree(tree, p=parent, istream=os.fsencode(subject))
        try:
            checkout.merge("--quiet", "--ff-only", "--no-overwrite-ignore", commit)
        except GitFailed:
            checkout.branch("--force", branch := f"develop-{commit[:8]}", commit)
            return f"{folder} has other changes, so your edits to {name} are on a branch: `git cherry-pick {branch}`."
        advice = f"`pipeline patches save {name}` makes a patch of it."
        if not self._patch_folders:
            advice = f"Make the folder {patch_folders[0]}, and name it in `patches` of [sources.{name}]. Then {advice}"
        return f"Your edits to {name} are a commit in {folder}. {advice}"


def _tell(text: str) -> None:
    print(text, file=sys.stderr)
