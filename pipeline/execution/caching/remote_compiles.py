"""The compiler cache's way to and from the remote cache, for a step that has no network.

Before the step, the host fetches the ccache entries that the step's last pushed build used. ccache reads them from a
folder, as its "remote storage". With --push-cache it also writes all that it compiles, or finds locally, to a second.
"""

import os
import stat
from typing import TYPE_CHECKING

from pipeline.common.locations import ROOT
from pipeline.execution.compiling.compiler_cache import toolchain
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.files import real_folder, walk

if TYPE_CHECKING:
    from pipeline.execution.caching.remote_cache import StepRemote

_FETCHED, _WRITTEN = "remote-ccache", "scratch/ccache-entries"
_VARIABLES = ("CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE")
"""The second is the name before ccache 4.7."""


class RemoteCompiles:
    def __init__(self, workspace: Workspace, inputs: StepInputs, remote: "StepRemote | None") -> None:
        has_own_storage = any(name in inputs.env for name in _VARIABLES)
        self._workspace, self._remote = workspace, None if inputs.secrets or has_own_storage else remote
        self._folder = workspace.run.store.folder / _FETCHED
        self._offered: dict[str, int] = {}
        """By path in the folder: the entry's mtime before the step."""

    def fetch(self) -> None:
        if self._remote:
            for path in self._remote.fetch_compiled(toolchain(self._workspace.template.image), self._folder):
                os.utime(self._folder / path)  # Marks it as recently used, for pruning.
                self._offered[path] = (self._folder / path).stat().st_mtime_ns

    def hand_over(self) -> None:
        workspace, pushes = self._workspace, bool(self._remote and self._remote.pushes)
        storage = []
        if self._offered:  # ccache touches the entries that it uses, which tells `push` to keep them in the list.
            workspace.mount(self._folder, _FETCHED, writable=pushes)
            storage.append(f"file://{ROOT}/{_FETCHED}|read-only" + ("|update-mtime" if pushes else ""))
        if pushes:
            workspace.set({"CCACHE_RESHARE": "1"})
            storage.append(f"file://{ROOT}/{_WRITTEN}")
        if storage:
            workspace.set(dict.fromkeys(_VARIABLES, " ".join(storage)))

    def push(self) -> None:
        if not (self._remote and self._remote.pushes):
            return
        from pipeline.storage.remote.cache import CCACHE_ENTRY

        used = {}
        for folder in (self._folder, real_folder(self._workspace.root, _WRITTEN)):
            for path, status in walk(folder) if folder.is_dir() else ():
                was_touched = status.st_mtime_ns != self._offered.get(path, status.st_mtime_ns)
                is_entry = stat.S_ISREG(status.st_mode) and CCACHE_ENTRY.fullmatch(path)
                if is_entry and (was_touched or folder != self._folder):
                    used[path] = folder / path
        if used:
            self._remote.push_compiled(toolchain(self._workspace.template.image), used)
