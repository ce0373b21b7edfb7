"""One step's use of the remote cache. Whatever goes wrong there is a warning in the step's log, and never a failure."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event

from pipeline.common.errors import MachineError
from pipeline.common.host_values import fingerprint
from pipeline.execution.state import Run, RunningTask
from pipeline.model.inputs import StepInputs, Summary, differences
from pipeline.model.trees import digest_of
from pipeline.storage.remote.bucket import Bucket, RemoteFailed
from pipeline.storage.remote.cache import RemoteCache
from pipeline.storage.remote.packing import Damaged
from pipeline.storage.results import Result


@contextmanager
def only_warning(task: RunningTask, url: str, what: str) -> Iterator[None]:
    try:
        yield
    except RemoteFailed as failure:
        _warn(task, str(failure))
    except Damaged as damage:
        _warn(task, f"{what} in the remote cache {url} is damaged, and is not used: {damage}")
    except (OSError, MachineError) as error:
        _warn(task, f"{what} could not be moved to or from the remote cache {url}: {error}")


def _warn(task: RunningTask, text: str) -> None:
    task.record.remote = "failed"
    task.log(text and f"warning: {text}")


class StepRemote:
    def __init__(self, run: Run, bucket: Bucket, task: RunningTask, inputs: StepInputs) -> None:
        self._run, self._task, self._inputs = run, task, inputs
        self._cache = RemoteCache(bucket, run.store, run.cancelled)
        self._url, self.pushes = bucket.url, bucket.writable
        self._step = _as_name(str(inputs.id))
        self._only_warning = partial(only_warning, task, bucket.url)

    def fetch(self) -> Result | None:
        with self._only_warning("its result"):
            if result := self._cache.fetch_result(self._inputs.key):
                self._task.record.remote = "fetched"
            return result
        return None

    def push(self, result: Result, *, only_if_missing: bool = False) -> None:
        if not self.pushes:
            return
        outgoing = self._run.outgoing
        if why := outgoing.why_not_shared(result):
            return self._task.log(f"its result is not pushed to the remote cache: {why}")
        with self._only_warning("its result"):
            if not (only_if_missing and self._cache.has_result(self._inputs.key)):
                self._cache.push_result(self._step, self._inputs.key, outgoing.masked(result), self._summary())
                self._task.record.remote = "pushed"

    def _summary(self) -> Summary:
        """The whole hash of a withheld value would confirm a guess at it."""
        env, withheld = self._inputs.env, self._run.masker.withheld
        short = {f"variable {name}": fingerprint(name, env[name]) for name in withheld if name in env}
        return self._run.outgoing.masked(self._inputs.summary() | short)

    def delete(self) -> None:
        if self.pushes:
            with self._only_warning("its result"):
                self._cache.delete_result(self._inputs.key)

    def explain_miss(self) -> list[str]:
        """How the step's inputs differ from those of the most similar recent result."""
        with self._only_warning("the list of its inputs"):
            if not (pushed := self._cache.recent_inputs(self._step)):
                return ["the remote cache has no result of this step"]
            own = self._summary()
            if nearest := min((differences(each, own) for each in pushed), key=len):
                return [f"since the nearest result in the remote cache, {change}" for change in nearest]
            return ["its result in the remote cache has been removed, or could not be used"]
        return ["the remote cache could not be read"]

    def fetch_compiled(self, toolchain: str, folder: Path) -> list[str]:
        with self._only_warning("the list of its compiled files"):
            found = self._cache.fetch_compiled(self._build(toolchain), folder)
            if count := len(self._cache.damaged_entries):
                damaged = f"{count} compiled files in the remote cache {self._url} are damaged"
                _warn(self._task, f"{damaged}, and are not used")
            return found
        return []

    def push_compiled(self, toolchain: str, entries: Mapping[str, Path], cancelled: Event, *, add: bool) -> None:
        with self._only_warning("its compiled files"):
            clear = {path: file for path, file in entries.items() if not self._run.outgoing.holds_secret(file)}
            self._cache.push_compiled(self._build(toolchain), clear, cancelled, add=add)

    def _build(self, toolchain: str) -> str:
        """Builds that share this name are likely to compile the same files. ccache's own key decides what is a hit."""
        inputs = self._inputs
        variant = [toolchain, inputs.image["architecture"], inputs.runtime, inputs.options]
        return f"{self._step}/{digest_of(variant)[:16]}"


def _as_name(step: str) -> str:
    """Spelt so that no storage service escapes it."""
    return "".join(c if c.isascii() and (c.isalnum() or c in "-_.") else f"_{os.fsencode(c).hex()}" for c in step)
