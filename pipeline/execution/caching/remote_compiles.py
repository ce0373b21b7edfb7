"""The compiler cache's way to and from the remote cache, for a step that has no network.

Before the step, the host fetches the entries that the step's last pushed build used into a folder, which the step only
reads. With --push-cache, the host pushes the entries that the step stored or used. It does so while the step runs
too, so that a build that is stopped gets further on its next try.
"""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from typing import TYPE_CHECKING

import msgspec

from pipeline.agent.compile_cache import entry_path
from pipeline.common.errors import Cancelled, PipelineError, WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.compiling.compiler_cache import toolchain, used_entries
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.files import open_inside

if TYPE_CHECKING:
    from pipeline.execution.caching.remote_cache import StepRemote

_FETCHED = "remote-ccache"
PUSH_EVERY_SECONDS = 30.0
_GRACE_SECONDS = 5
"""How long a push goes on once the run is cancelled. GitHub kills the run after 10 s, and it must write its record."""


class _SomeTimeAfter(Event):
    """It counts as set from `_GRACE_SECONDS` after it first saw the other event set."""

    def __init__(self, other: Event) -> None:
        super().__init__()
        self._other, self._at = other, float("inf")

    def is_set(self) -> bool:
        if self._other.is_set():
            self._at = min(self._at, time.monotonic() + _GRACE_SECONDS)
        return time.monotonic() >= self._at


class RemoteCompiles:
    def __init__(self, workspace: Workspace, inputs: StepInputs, remote: "StepRemote | None") -> None:
        self._workspace, self._remote = workspace, None if inputs.secrets else remote
        self._folder = workspace.run.store.folder / _FETCHED
        self._has_fetched = False
        self._settings = inputs.settings
        self._pushed: set[str] = set()
        self._given_up = _SomeTimeAfter(workspace.run.cancelled)

    def fetch(self) -> None:
        if self._remote:
            for path in self._remote.fetch_compiled(toolchain(self._workspace.template.image), self._folder):
                os.utime(self._folder / path)  # Marks it as recently used, for pruning.
                self._has_fetched = True

    def hand_over(self) -> None:
        if self._has_fetched:
            self._workspace.mount(self._folder, _FETCHED)
            self._workspace.set({"PIPELINE_FETCHED_COMPILES": f"{ROOT}/{_FETCHED}"})

    @contextmanager
    def pushing_meanwhile(self, *, had_secret: bool) -> Iterator[None]:
        """Only a step's result can show that no secret was compiled in, so the step must have none within reach."""
        workspace, ended = self._workspace, Event()
        visible = [*workspace.template.env.values(), msgspec.json.encode(self._settings).decode()]
        if not (self._remote and self._remote.pushes) or had_secret or workspace.run.outgoing.names_secret(*visible):
            yield
            return

        def push_new() -> None:
            with suppress(Cancelled):
                self._push(used_entries(workspace.root) - self._pushed, add=True)

        def keep_pushing() -> None:
            while not ended.wait(PUSH_EVERY_SECONDS):
                push_new()

        with ThreadPoolExecutor(1) as thread:  # It does one thing after the other, and the block waits for both.
            pushing = thread.submit(keep_pushing)
            try:
                yield
            except PipelineError:
                thread.submit(push_new)
                raise
            finally:
                ended.set()
        pushing.result()

    def push(self) -> None:
        """The step has passed, so its list needs only the entries that it used."""
        self._push(used_entries(self._workspace.root), add=False)

    def _push(self, names: set[str], *, add: bool) -> None:
        if not (self._remote and self._remote.pushes):
            return
        self._pushed |= names
        store, used = self._workspace.run.store, {}
        with store.temporary() as copies:  # Other steps can write to the cache meanwhile, and could put links there.
            copies.mkdir()
            for name in names:
                relative, own = f"{name[:2]}/{name[2:]}", store.folder / "ccache" / entry_path(name)
                path = own if own.exists() else self._folder / relative
                with suppress(FileNotFoundError, WorkFailed), open_inside(store.folder, path) as entry:
                    with (copies / name).open("wb") as copy:
                        shutil.copyfileobj(entry, copy)
                    used[relative] = copies / name
            if used:
                self._remote.push_compiled(toolchain(self._workspace.template.image), used, self._given_up, add=add)
