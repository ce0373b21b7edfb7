"""Putting a step's files into its workspace, in such a way that an incremental build gives what a clean one would."""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.execution.stages import source_spec
from pipeline.execution.state import Patched
from pipeline.execution.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.model.trees import matches
from pipeline.sources import snapshot
from pipeline.storage.files import real_folder, remove, walk


def _below(folder: str, paths: Iterable[str]) -> list[str]:
    """Those of the workspace's paths that lie in the folder, relative to it."""
    return [path.removeprefix(f"{folder}/") for path in paths if path.startswith(f"{folder}/")]


def _within(folders: Iterable[str]) -> Callable[[str], bool]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return lambda path: f"{path}/".startswith(prefixes)


class StepFiles:
    """The build folders survive only while that is safe: see `_can_reuse`, and the guide on caching."""

    def __init__(self, workspace: Workspace, inputs: StepInputs) -> None:
        self._workspace, self._run, self._inputs = workspace, workspace.run, inputs
        self._last_key = workspace.private / "build-folder-key"
        self._kept = [posixpath.normpath(f"{inputs.workdir}/{folder}") for folder in inputs.settings.keep]
        self._project = workspace.folder(inputs.src)
        self._needed = {f"{name}/{path}": e for name, files in inputs.needed.items() for path, e in files.items()}
        self._steps = workspace.folder("steps")
        self._overlays = {name: (workspace.folder(f"sources/{name}"), tree) for name, tree in inputs.generated.items()}
        self._checked_out_at = 0
        self._reusing = False

    def _can_reuse(self) -> bool:
        """No build tool notices a deleted input or a changed variable, and a killed one leaves half-written files."""
        synced = [(self._project, self._inputs.files), (self._steps, self._needed), *self._overlays.values()]
        return (
            not self._run.flags.no_cache
            and self._last_key.exists()
            and self._last_key.read_text() == self._inputs.build_folder_key
            and all(path in tree for folder, tree in synced for path in folder.known)
        )

    def place_files(self) -> None:
        """The part that needs no container."""
        workspace, inputs = self._workspace, self._inputs
        if not self._last_key.exists() and self._project.known:
            self._run.runtime.remove_orphans()  # A killed run's container may still be writing here.
        self._reusing = self._can_reuse()
        self._last_key.unlink(missing_ok=True)
        ours = {"agent", "build", "ccache", "home", "out", "scratch", "sources", "src", "stage", "steps"}
        ours |= {"venv", "requirements"}
        for child in workspace.root.iterdir():
            if child.name not in ours:
                remove(child)
        self._drop_unseen_sources()
        self._place_project()
        self._steps.sync(self._needed)
        for name in inputs.needed:
            real_folder(self._steps.root, name)

    def _drop_unseen_sources(self) -> None:
        seen = [f"sources/{name}" for name in self._inputs.commits]
        sources = real_folder(self._workspace.root, "sources")
        for path, _ in list(walk(sources, _within(_below("sources", [*seen, self._inputs.src])))):
            remove(sources / path)

    def _place_project(self) -> None:
        if not self._reusing:
            self._workspace.empty("build")
        kept = self._kept if self._reusing else []
        self._project.sync(self._inputs.files, _within(_below(self._inputs.src, kept)))
        for folder in ("build", *kept):
            if (self._workspace.root / folder).is_dir() or folder == "build":
                _drop_staging(real_folder(self._workspace.root, folder))

    def check_out(self) -> None:
        """The part that does: sources, and the project's history."""
        workspace, run, inputs = self._workspace, self._run, self._inputs
        made, target = run.made, str(inputs.id.target)
        urls = {r.commit: r.url for source in made.sources.get(target, {}).values() for r in source.repositories}
        located = {name: tuple(replace(r, url=urls[r.commit]) for r in own) for name, own in inputs.commits.items()}
        specs = [
            source_spec(
                workspace, name, located[name], Patched(inputs.patched[name], made.patched[target][name].objects)
            )
            | {
                "keep": _below(f"sources/{name}", self._kept if self._reusing else []),
                "spare": [*_below(f"sources/{name}", [inputs.src]), *self._overlays[name][1]],
            }
            for name in inputs.commits
        ]
        history = None
        if inputs.history and made.history:
            repository = replace(inputs.history, url=made.history.url)
            history = workspace.borrow((repository,))[0] | {"folder": inputs.src, "prefix": inputs.history.path}
        if specs or history:
            workspace.call("checkout", "checkout", {"sources": specs, "history": history}, "checking out the sources")
            if (workspace.root / "scratch/deleted").exists() and self._reusing:
                self._reusing = False
                self._place_project()
                workspace.call("checkout", "checkout", {"sources": [], "history": history}, "adding the history")
        for folder, tree in self._overlays.values():
            folder.add(tree)
        if not (workspace.root / inputs.workdir).is_dir():
            raise ConfigError(f"steps.{inputs.id.name}.workdir: there is no folder {inputs.settings.workdir!r}")
        if inputs.shares:
            (marker := workspace.private / "checked-out").touch()
            self._checked_out_at = marker.stat().st_ctime_ns
            time.sleep(0.02)  # Past the file system's clock tick, so that all that the step writes is later.

    def mark_reusable(self) -> None:
        """The step ended by itself, so its build tools left their folders in order."""
        self._last_key.write_text(self._inputs.build_folder_key)

    def outputs(self) -> dict[str, os.stat_result]:
        """The files that the step's `outputs` select, relative to its workdir."""
        patterns = self._inputs.settings.outputs
        workdir = real_folder(self._workspace.root, self._inputs.workdir)
        found = {path: status for path, status in walk(workdir) if matches(path, patterns)} if patterns else {}
        for pattern in patterns:
            if not pattern.startswith("!") and not any(matches(path, [pattern]) for path in found):
                raise WorkFailed(f"its output {pattern!r} matches no file")
        return found

    def generated(self, source: str) -> dict[str, os.stat_result]:
        """What the step wrote into its copy of a source, now or, in a kept folder, earlier."""
        folder = f"sources/{source}"
        is_kept, is_project = _within(_below(folder, self._kept)), _within(_below(folder, [self._inputs.src]))
        inherited = self._overlays[source][1]
        found = walk(real_folder(self._workspace.root, folder), lambda p: is_project(p) or p.split("/")[-1] == ".git")
        return {
            path: status
            for path, status in found
            if not stat.S_ISDIR(status.st_mode)
            and (status.st_ctime_ns > self._checked_out_at or is_kept(path) or path in inherited)
        }

    def require_clean(self) -> None:
        root = real_folder(self._workspace.root, self._inputs.src)
        is_kept = _within([*_below(self._inputs.src, self._kept), ".git"])
        changes = self._project.changes(lambda path: is_kept(path) or snapshot.is_venv_or_cache(root, path))
        added = [path for path, change in changes.items() if change == "added"]
        for path in snapshot.ignored(self._run.tree, added) if added else ():
            del changes[path]
        if changes:
            listed = [f"{path} ({change})" for path, change in sorted(changes.items())]
            self._workspace.task.log("\n".join(listed))
            raise WorkFailed(f"it left the tree dirty: {', '.join(listed[:10])}{', ...' * (len(listed) > 10)}")


def _drop_staging(folder: Path) -> None:
    """setuptools packs whatever its staging folders hold, and skips an extension whose header alone changed."""
    if any(folder.glob("bdist.*")) or any(folder.glob("lib.*-*")):
        pure = [] if (folder / "CMakeCache.txt").exists() else ["lib"]  # CMake keeps its libraries there.
        for pattern in ("bdist.*", "lib.*-*", "scripts-*", *pure):
            for staging in folder.glob(pattern):
                remove(staging)
