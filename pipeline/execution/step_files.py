"""Laying out a step's workspace so that an incremental build gives what a clean one would."""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.execution.stages import source_spec
from pipeline.execution.workspace import Workspace
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, matches
from pipeline.sources import snapshot
from pipeline.storage.files import real_folder, remove, walk
from pipeline.storage.folders import Folder


def _below(folder: str, paths: Iterable[str]) -> list[str]:
    """Those of the workspace's paths that lie in the folder, relative to it."""
    return [path.removeprefix(f"{folder}/") for path in paths if path.startswith(f"{folder}/")]


def _within(folders: Iterable[str]) -> Callable[[str], bool]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return lambda path: f"{path}/".startswith(prefixes)


class Layout:
    """The kept folders survive only while that is safe: see `_is_trusted`, and docs/guides/caching.md."""

    def __init__(self, workspace: Workspace, job: Job, files: Tree, foundation: str) -> None:
        self._workspace = workspace
        self._run = run = workspace.run
        self._job = job
        self._files = files
        self._foundation = foundation
        self._seal = workspace.private / "foundation"
        self._kept = [posixpath.normpath(f"{job.workdir}/{folder}") for folder in job.step.keep]
        self._project = workspace.folder(job.src)
        needed = {name: run.done[f"{name}-{job.target}"] for name in job.needs}
        self._needed = {f"{name}/{path}": entry for name, r in needed.items() for path, entry in r.files.items()}
        self._steps = workspace.folder("steps")
        self._overlays: dict[str, tuple[Folder, Tree]] = {
            source: (
                workspace.folder(f"sources/{source}"),
                {path: entry for r in needed.values() for path, entry in r.generated.get(source, {}).items()},
            )
            for source in job.sources
        }
        self._checked_out_at = 0
        self._trusted = False

    def _is_trusted(self) -> bool:
        """No build tool notices a deleted input or a changed variable, and a killed one leaves half-written files."""
        synced = [(self._project, self._files), (self._steps, self._needed), *self._overlays.values()]
        return (
            not self._run.flags.no_cache
            and self._seal.exists()
            and self._seal.read_text() == self._foundation
            and all(path in tree for folder, tree in synced for path in folder.known)
        )

    def place_files(self) -> None:
        """The part that needs no container."""
        workspace, job = self._workspace, self._job
        if not self._seal.exists() and self._project.known:
            self._run.runtime.remove_orphans()  # A killed run's container may still be writing here.
        self._trusted = self._is_trusted()
        self._seal.unlink(missing_ok=True)
        ours = {"agent", "build", "ccache", "home", "out", "scratch", "sources", "src", "stage", "steps"}
        ours |= {"venv", "requirements"}
        for child in workspace.root.iterdir():
            if child.name not in ours:
                remove(child)
        self._drop_unseen_sources()
        self._place_project()
        self._steps.sync(self._needed)
        for name in job.needs:
            real_folder(self._steps.root, name)

    def _drop_unseen_sources(self) -> None:
        seen = [f"sources/{name}" for name in self._job.sources]
        sources = real_folder(self._workspace.root, "sources")
        for path, _ in list(walk(sources, _within(_below("sources", [*seen, self._job.src])))):
            remove(sources / path)

    def _place_project(self) -> None:
        if not self._trusted:
            self._workspace.empty("build")
        kept = self._kept if self._trusted else []
        self._project.sync(self._files, _within(_below(self._job.src, kept)))
        for folder in ("build", *kept):
            if (self._workspace.root / folder).is_dir() or folder == "build":
                _drop_staging(real_folder(self._workspace.root, folder))

    def check_out(self) -> None:
        """The part that does: sources, and the project's history."""
        workspace, run, job = self._workspace, self._run, self._job
        specs = [
            source_spec(workspace, name, run.sources[job.target][name], run.patched[job.target][name])
            | {
                "keep": _below(f"sources/{name}", self._kept if self._trusted else []),
                "spare": [*_below(f"sources/{name}", [job.src]), *self._overlays[name][1]],
            }
            for name in job.sources
        ]
        history = None
        if job.step.git and run.history:
            history = workspace.borrow((run.history,))[0] | {"folder": job.src, "prefix": run.plan.project.prefix}
        if specs or history:
            workspace.call("checkout", "checkout", {"sources": specs, "history": history}, "checking out the sources")
            if (workspace.root / "scratch/deleted").exists() and self._trusted:
                self._trusted = False
                self._place_project()
                workspace.call("checkout", "checkout", {"sources": [], "history": history}, "adding the history")
        for folder, tree in self._overlays.values():
            folder.add(tree)
        if not (workspace.root / job.workdir).is_dir():
            raise ConfigError(f"steps.{job.name}.workdir: there is no folder {job.step.workdir!r}")
        if job.shares:
            (marker := workspace.private / "checked-out").touch()
            self._checked_out_at = marker.stat().st_ctime_ns
            time.sleep(0.02)  # Past the file system's clock tick, so that all that the step writes is later.

    def seal(self) -> None:
        """The step ended by itself, so its build tools left their folders in order."""
        self._seal.write_text(self._foundation)

    def outputs(self) -> dict[str, os.stat_result]:
        """The files that the step's `outputs` select, relative to its workdir."""
        patterns = self._job.step.outputs
        workdir = real_folder(self._workspace.root, self._job.workdir)
        found = {path: status for path, status in walk(workdir) if matches(path, patterns)} if patterns else {}
        for pattern in patterns:
            if not pattern.startswith("!") and not any(matches(path, [pattern]) for path in found):
                raise WorkFailed(f"its output {pattern!r} matches no file")
        return found

    def generated(self, source: str) -> dict[str, os.stat_result]:
        """What the step wrote into its copy of a source, now or, in a kept folder, earlier."""
        folder = f"sources/{source}"
        is_kept, is_project = _within(_below(folder, self._kept)), _within(_below(folder, [self._job.src]))
        inherited = self._overlays[source][1]
        found = walk(real_folder(self._workspace.root, folder), lambda p: is_project(p) or p.split("/")[-1] == ".git")
        return {
            path: status
            for path, status in found
            if not stat.S_ISDIR(status.st_mode)
            and (status.st_ctime_ns > self._checked_out_at or is_kept(path) or path in inherited)
        }

    def require_clean(self) -> None:
        root = real_folder(self._workspace.root, self._job.src)
        is_kept = _within([*_below(self._job.src, self._kept), ".git"])
        changes = self._project.changes(lambda path: is_kept(path) or snapshot.is_venv_or_cache(root, path))
        added = [path for path, change in changes.items() if change == "added"]
        for path in snapshot.ignored(self._run.tree, added) if added else ():
            del changes[path]
        if changes:
            listed = [f"{path} ({change})" for path, change in sorted(changes.items())]
            self._workspace.work.log("\n".join(listed))
            raise WorkFailed(f"it left the tree dirty: {', '.join(listed[:10])}{', ...' * (len(listed) > 10)}")


def _drop_staging(folder: Path) -> None:
    """setuptools packs whatever its staging folders hold, and skips an extension whose header alone changed."""
    if any(folder.glob("bdist.*")) or any(folder.glob("lib.*-*")):
        pure = [] if (folder / "CMakeCache.txt").exists() else ["lib"]  # CMake keeps its libraries there.
        for pattern in ("bdist.*", "lib.*-*", "scripts-*", *pure):
            for staging in folder.glob(pattern):
                remove(staging)
