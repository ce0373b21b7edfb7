"""Whether a step starts from the `keep` folders of its last run. Nothing else decides that.

Nothing can prove that a build in a used folder equals a clean one, so no folder survives unless the user asks for it.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from pipeline.common import machine
from pipeline.execution.compiling.build_watch import last_record
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.model.trees import Entry, Tree
from pipeline.storage.files import real_folder, remove, walk
from pipeline.storage.folders import Folder

_TRACKED_BY_BUILD_TOOLS = ("files", "commits", "patched", "history", "needed", "generated")
_UNSEEN_BY_BUILD_TOOLS = ("code", "secrets", "selection", "shares", "covered_files", "ignore_rules", "git_shows")


def folder_key(inputs: StepInputs) -> str:
    """A hash of the inputs that build tools do not track. When it changes, the build folders must be emptied."""
    return replace(inputs, **dict.fromkeys((*_TRACKED_BY_BUILD_TOOLS, *_UNSEEN_BY_BUILD_TOOLS))).key


class BuildFolders:
    """PIPELINE_BUILD and the step's `keep` folders. Even those are emptied after a change that build tools miss."""

    def __init__(self, workspace: Workspace, inputs: StepInputs) -> None:
        self._workspace, self._inputs = workspace, inputs
        self._last_key = workspace.private / "build-folder-key"
        self._old = workspace.private / "old-build"
        self.reused = False
        """Whether the step starts with something that an earlier run left in them."""
        self.match_inputs = False
        """False while the step's sources are not in place."""
        self.was_killed = False
        """A killed build tool leaves half-written files."""

    @property
    def kept(self) -> list[str]:
        """The `keep` folders that survive, relative to the workspace."""
        return self._inputs.kept if self.reused else []

    def decide(self, synced: Iterable[tuple[Folder, Tree]]) -> None:
        """Before anything is put in place. `synced` are the folders of inputs, each with what it is about to hold."""
        workspace, synced = self._workspace, list(synced)
        if not self._last_key.exists() and any(folder.known for folder, _ in synced):
            workspace.runtime.remove_orphans()  # A killed run's container may still be writing here.
        self.reused = (
            bool(self._inputs.kept)
            and not workspace.run.builds_clean
            and self._last_key.exists()
            and self._last_key.read_text() == folder_key(self._inputs)
            # A checkout on a shared disk may hold objects that another machine compiled for its own processor.
            and last_record(workspace).processor in (None, machine.processor())
            and all(_build_tools_notice(old, new.get(path)) for f, new in synced for path, (old, _) in f.known.items())
            and self._have_leftovers()
        )
        self.match_inputs = self.reused or not self._inputs.commits
        self._last_key.unlink(missing_ok=True)
        if "build" not in self.kept:
            remove(self._old)
            with suppress(FileNotFoundError):
                (workspace.root / "build").rename(self._old)
            workspace.empty("build")

    @contextmanager
    def removing_the_old_one(self) -> Iterator[None]:
        """The last build may have left many thousands of files, and nothing in the block needs to wait for them."""
        with ThreadPoolExecutor(1) as pool:
            removal = pool.submit(remove, self._old)
            yield
            removal.result()

    def empty_if_checkout_is_stale(self) -> bool:
        """Only the container can tell that a source has lost a file. Returns whether the folders were given up."""
        if stale := self.reused and (self._workspace.root / "scratch/stale").exists():
            self.reused = False
            self._workspace.empty("build")
        return stale

    def drop_staging(self) -> None:
        for folder in self.kept:
            if (self._workspace.root / folder).is_dir() or folder == "build":
                _drop_staging(real_folder(self._workspace.root, folder))

    def mark_reusable(self) -> None:
        """Call it when the step's commands have ended."""
        if self.match_inputs and not self.was_killed:
            self._last_key.write_text(folder_key(self._inputs))

    def _have_leftovers(self) -> bool:
        root, src = self._workspace.root, f"{self._inputs.src}/"
        for folder in self._inputs.kept:
            if (root / folder).is_dir() and (root / folder).resolve() == root.resolve() / folder:
                _drop_staging(root / folder)
                if any(f"{folder}/{p}".removeprefix(src) not in self._inputs.files for p, _ in walk(root / folder)):
                    return True
            elif os.path.lexists(root / folder):
                return True
        return False


def _build_tools_notice(old: Entry, new: Entry | None) -> bool:
    """None notices a deleted file. The time of a link's target says nothing of when the link was pointed there."""
    return new is not None and (old == new or "link" not in (old.kind, new.kind))


def _drop_staging(folder: Path) -> None:
    """setuptools packs whatever its staging folders hold, and skips an extension whose header alone changed."""
    if any(folder.glob("bdist.*")) or any(folder.glob("lib.*-*")):
        pure = [] if (folder / "CMakeCache.txt").exists() else ["lib"]  # CMake keeps its libraries there.
        for pattern in ("bdist.*", "lib.*-*", "scripts-*", *pure):
            for staging in folder.glob(pattern):
                remove(staging)
