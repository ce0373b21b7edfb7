"""The compiler cache's way to and from the remote cache, for a step that has no network.

Before the step, the host fetches the entries that the step's last pushed build used into a folder, which the step only
reads. With --push-cache, the host pushes the entries that the step stored or used.
"""

import os
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING

from pipeline.agent.compile_cache import entry_path
from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.compiling.compiler_cache import toolchain, used_entries
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.files import open_inside

if TYPE_CHECKING:
    from pipeline.execution.caching.remote_cache import StepRemote

_FETCHED = "remote-ccache"


class RemoteCompiles:
    def __init__(self, workspace: Workspace, inputs: StepInputs, remote: "StepRemote | None") -> None:
        self._workspace, self._remote = workspace, None if inputs.secrets else remote
        self._folder = workspace.run.store.folder / _FETCHED
        self._has_fetched = False

    def fetch(self) -> None:
        if self._remote:
            for path in self._remote.fetch_compiled(toolchain(self._workspace.template.image), self._folder):
                os.utime(self._folder / path)  # Marks it as recently used, for pruning.
                self._has_fetched = True

    def hand_over(self) -> None:
        if self._has_fetched:
            self._workspace.mount(self._folder, _FETCHED)
            self._workspace.set({"PIPELINE_FETCHED_COMPILES": f"{ROOT}/{_FETCHED}"})

    def push(self) -> None:
        if not (self._remote and self._remote.pushes):
            return
        store, used = self._workspace.run.store, {}
        with store.temporary() as copies:  # Other steps can write to the cache meanwhile, and could put links there.
            copies.mkdir()
            for name in used_entries(self._workspace.root):
                relative, own = f"{name[:2]}/{name[2:]}", store.folder / "ccache" / entry_path(name)
                path = own if own.exists() else self._folder / relative
                with suppress(FileNotFoundError, WorkFailed), open_inside(store.folder, path) as entry:
                    with (copies / name).open("wb") as copy:
                        shutil.copyfileobj(entry, copy)
                    used[relative] = copies / name
            if used:
                self._remote.push_compiled(toolchain(self._workspace.template.image), used)
