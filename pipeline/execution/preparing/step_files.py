"""Putting a step's files into its workspace, in such a way that nothing shows what earlier runs did there."""

import os
import posixpath
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.common.wording import first_few
from pipeline.execution.compiling.build_folders import BuildFolders
from pipeline.execution.preparing import lasting_caches, lfs_files, outside_links, source_changes
from pipeline.execution.preparing.file_times import file_times
from pipeline.execution.preparing.spare_checkouts import Checkout
from pipeline.execution.state import Patched
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import IgnoreRules, Repository
from pipeline.model.trees import matches
from pipeline.sources import ignore_rules, snapshot
from pipeline.sources.git import split_nul
from pipeline.sources.mirrors import Mirror
from pipeline.storage.files import real_folder, remove, walk
from pipeline.storage.store import LARGE_FILE


def _below(folder: str, paths: Iterable[str]) -> list[str]:
    """Those of the workspace's paths that lie in the folder, relative to it."""
    return [path.removeprefix(f"{folder}/") for path in paths if path.startswith(f"{folder}/")]


def _within(folders: Iterable[str]) -> Callable[[str], bool]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return lambda path: f"{path}/".startswith(prefixes)


class StepFiles:
    def __init__(self, workspace: Workspace, inputs: StepInputs) -> None:
        self._workspace, self._run, self._inputs = workspace, workspace.run, inputs
        self.build_folders = BuildFolders(workspace, inputs)
        self._kept = inputs.kept
        has_caches = lasting_caches.are_given(inputs.settings, self._run)
        self._times = file_times(sees_earlier_builds=has_caches or not workspace.in_container)
        self._project = workspace.folder(inputs.src)
        self._needed = {f"{name}/{path}": e for name, files in inputs.needed.items() for path, e in files.items()}
        self._steps = workspace.folder("steps")
        self._overlays = {name: (workspace.folder(f"sources/{name}"), tree) for name, tree in inputs.generated.items()}
        self._watches: dict[str, source_changes.Watch] = {}
        self._checkouts = {name: Checkout(workspace, name, inputs.src) for name in inputs.commits}
        self._began: int | None = None
        """The file system's time once all was in place."""
        self._outputs: dict[str, os.stat_result] = {}

    def place_files(self) -> None:
        """The part that needs no container."""
        workspace, inputs = self._workspace, self._inputs
        self.build_folders.decide(
            [(self._project, inputs.files), (self._steps, self._needed), *self._overlays.values()]
        )
        ours = {"agent", "build", "ccache", "home", "out", "scratch", "sources", "src", "stage", "steps"}
        ours |= {"venv", "requirements", "watcher"}
        if not self._run.builds_clean:
            ours.add("fetched")  # What a kind of step has downloaded, and can use again.
        for child in workspace.root.iterdir():
            if child.name not in ours:
                remove(child)
        self._drop_unseen_sources()
        self._place_project_and_results()

    def _drop_unseen_sources(self) -> None:
        seen = [f"sources/{name}" for name in self._inputs.commits]
        sources = real_folder(self._workspace.root, "sources")
        for path, _ in list(walk(sources, _within(_below("sources", [*seen, self._inputs.src])))):
            remove(sources / path)

    def _place_project_and_results(self) -> None:
        inputs, folders = self._inputs, self.build_folders
        is_kept = _within(_below(inputs.src, folders.kept))
        self._project.sync(inputs.files, is_kept, mtime=self._if_clean(self._times.project))
        folders.drop_staging()
        # Only a container has them read-only. A linked file has an old time, which only a clean build can bear.
        link = self._workspace.in_container and not folders.reused
        self._steps.sync(self._needed, link=link, mtime=self._if_clean(self._times.results))
        for name in inputs.needed:
            real_folder(self._steps.root, name)

    def _if_clean(self, mtime: int) -> int | None:
        """In an incremental build, a file's time must tell the build tool whether it has changed."""
        return None if self.build_folders.reused else mtime

    def check_out(self) -> None:
        """The part that does: sources, and the project's history."""
        workspace, run, inputs = self._workspace, self._run, self._inputs
        self.build_folders.match_inputs = False
        if not self.build_folders.reused:
            for checkout in self._checkouts.values():
                checkout.take_spare()
        outputs, target = run.outputs, str(inputs.id.target)
        urls = {r.commit: r.url for source in outputs.sources.get(target, {}).values() for r in source.repositories}
        located = {name: tuple(replace(r, url=urls[r.commit]) for r in own) for name, own in inputs.commits.items()}
        specs = [
            source_spec(workspace, name, located[name], outputs.patched[target][name])
            | {
                "keep": _below(f"sources/{name}", self.build_folders.kept),
                "times": [self._times.upstream, self._times.patched],
                "spare": [
                    *_below(f"sources/{name}", [inputs.src]),
                    *(path for path, entry in inputs.generated[name].items() if entry.kind != "dir"),
                ],
            }
            for name in inputs.commits
        ]
        history = self._history_spec()
        if specs or history:
            lfs = lfs_files.is_wanted(inputs.env)
            spec = {"sources": specs, "history": history, "incremental": self.build_folders.reused, "lfs": lfs}
            workspace.call("checkout", "checkout", spec, "checking out the sources")
            if lfs:
                lfs_files.complete(workspace, located, spec)
            if self.build_folders.empty_if_checkout_is_stale():
                self._place_project_and_results()
                workspace.call("checkout", "checkout", {"sources": [], "history": history}, "adding the history")
        for name, (folder, tree) in self._overlays.items():
            source_changes.delete(folder.root, inputs.deleted[name])
            folder.add(tree, mtime=self._if_clean(self._times.results))
        self.build_folders.match_inputs = True
        outside_links.refuse(workspace, inputs)
        if not (workspace.root / inputs.workdir).is_dir():
            raise ConfigError(f"steps.{inputs.id.name}.workdir: there is no folder {inputs.settings.workdir!r}")
        for name in inputs.shares:
            is_project = _within(_below(f"sources/{name}", [inputs.src]))
            repositories = [repository.path for repository in inputs.commits[name]]
            self._watches[name] = source_changes.Watch(self._overlays[name][0].root, repositories, is_project)
        self._began = placed = self._file_system_time()
        # Past the clock's tick, so that all that the step writes is later.
        while self._began == placed and (inputs.shares or (inputs.commits and not self.build_folders.reused)):
            time.sleep(0.001)
            self._began = self._file_system_time()

    def _file_system_time(self) -> int:
        (marker := self._workspace.private / "began").touch()
        return marker.stat().st_ctime_ns

    def _history_spec(self) -> dict[str, object] | None:
        history, located = self._inputs.history, self._run.outputs.history.get(str(self._inputs.id.target))
        if not (history and located):
            return None
        pairs = zip((history, *history.submodules), (located, *located.submodules), strict=True)
        top, *submodules = (replace(repository, url=other.url) for repository, other in pairs)
        return {
            "folder": self._inputs.src,
            "prefix": history.path,
            "repositories": self._workspace.mount_mirrors((top, *submodules)),
            "hidden": [
                self._hidden(top, history.path, ""),
                *(self._hidden(each, "", each.path) for each in submodules),
            ],
        }

    def _hidden(self, repository: Repository, prefix: str, folder: str) -> list[str]:
        """The files that the step's git must call unchanged. `prefix` is the part of the commit at `folder`."""
        if (patterns := self._inputs.git_shows) is None:
            return list(repository.overlooked)
        git = Mirror(repository.url, self._run.store, Progress()).git()
        listing = git.ls_tree("-r", "-z", "--name-only", f"{repository.commit}:{prefix}", with_exceptions=False)
        outside = (path for path in split_nul(listing) if not matches(posixpath.join(folder, path), patterns))
        return [*repository.overlooked, *outside]

    def drop_copies(self) -> None:
        """The step has passed, and its result is in the store. Remove what its next run would not use."""
        root, inputs = self._workspace.root, self._inputs
        if self._began is None:
            return
        is_kept = _within(self._kept)
        for path, status in self._outputs.items():
            written = posixpath.normpath(f"{inputs.workdir}/{path}")
            if status.st_size >= LARGE_FILE and status.st_ctime_ns > self._began and not is_kept(written):
                remove(root / written)
        if not any(_holds_anything(root / folder) for folder in ("build", *self._kept)):
            for name, checkout in self._checkouts.items():
                checkout.give_up_if_unchanged(self._began, inputs.generated[name])

    def outputs(self) -> dict[str, os.stat_result]:
        """The files that the step's `outputs` select, relative to its workdir."""
        patterns = self._inputs.settings.outputs
        workdir = real_folder(self._workspace.root, self._inputs.workdir)
        found = {path: status for path, status in walk(workdir) if matches(path, patterns)} if patterns else {}
        for pattern in patterns:
            if not pattern.startswith("!") and not any(matches(path, [pattern]) for path in found):
                raise WorkFailed(f"its output {pattern!r} matches no file")
        self._outputs = found
        return found

    def changes_in(self, source: str) -> tuple[dict[str, os.stat_result], tuple[str, ...]]:
        """What the step wrote into its copy of a source, and what it deleted there."""
        real_folder(self._workspace.root, folder := f"sources/{source}")
        watch = self._watches.get(source)
        return watch.changes(_within(_below(folder, self._kept))) if watch else ({}, ())

    def require_clean(self, rules: IgnoreRules) -> None:
        root = real_folder(self._workspace.root, self._inputs.src)
        is_kept = _within([*_below(self._inputs.src, self._kept), ".git"])
        changes = self._project.changes(lambda path: is_kept(path) or snapshot.is_venv_or_cache(root, path))
        added = [path for path, change in changes.items() if change == "added"]
        for path in ignore_rules.ignored(rules, added, self._run.store):
            del changes[path]
        if changes:
            listed = [f"{path} ({change})" for path, change in sorted(changes.items())]
            self._workspace.task.log("\n".join(listed))
            raise WorkFailed(f"it left the tree dirty: {first_few(listed, 10)}")


def source_spec(
    workspace: Workspace, name: str, repositories: tuple[Repository, ...], patched: Patched
) -> dict[str, object]:
    """What the agent needs to check a source out."""
    real_folder(workspace.root, f"sources/{name}")
    workspace.folder(f"stage/{name}").sync(patched.objects)
    return {
        "folder": f"sources/{name}",
        "index": f"stage/{name}.index",
        "repositories": workspace.mount_mirrors(repositories),
        "objects": [f"stage/{name}"] if patched.objects else [],
        "tree": patched.tree,
        "keep": [],
        "spare": [],
        "times": None,
    }


def _holds_anything(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)
