"""Which of a step's results may be reused, and by which checkouts."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.execution.state import Run, RunningTask
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job
from pipeline.model.trees import digest_of
from pipeline.storage.files import write_atomically
from pipeline.storage.results import Result

if TYPE_CHECKING:
    from pipeline.execution.caching.remote_cache import StepRemote


def why_never_cached(job: Job, inputs: StepInputs) -> str | None:
    """A secret or the network lets a step do things that its result does not show, such as an upload."""
    if not job.cache:
        return "it has `cache = false`" if job.step.cache is False else "a step that uses a GPU always runs"
    if job.step.cache is None and inputs.secrets:
        return "a step that is given a secret always runs, unless it has `cache = true`"
    if job.step.cache is None and job.step.network and not job.step.ONLY_DOWNLOADS:
        return "a step that has the network always runs, unless it has `cache = true`"
    return None


class StepCache:
    """The cached results of one key. All checkouts share a clean result, and each has its own incremental one.

    The remote cache is asked only for what this machine lacks.
    """

    def __init__(self, run: Run, task: RunningTask, inputs: StepInputs) -> None:
        self._run, self._task, self._inputs = run, task, inputs
        self._results, self.key = run.cache, inputs.key
        self._failed_here = self._results.folder / f"{self.key}-failed"
        self._id_file = run.state / "work" / f"{inputs.id.folder}.checkout-id"

    @cached_property
    def remote(self) -> "StepRemote | None":
        if self._run.remote is None:
            return None
        from pipeline.execution.caching.remote_cache import StepRemote

        return StepRemote(self._run, self._run.remote, self._task, self._inputs)

    def get(self) -> Result | None:
        if result := self._results.get(self.key):
            return result
        if self._id_file.exists() and (result := self._results.get(self._own_key())):
            return result
        if self._asks_remote() and self.remote and (result := self.remote.fetch()):
            self._results.put(self.key, result)
        return result

    def _asks_remote(self) -> bool:
        return self._run.remote is not None and not self._inputs.secrets and not self._failed_here.exists()

    def explain_remote_miss(self) -> list[str]:
        if self.remote is None:
            return []
        if self._inputs.secrets:
            return ["it is given a secret, so the remote cache is not asked"]
        if self._failed_here.exists():
            return ["it failed on this machine with the same inputs, so the remote cache is not asked"]
        return self.remote.explain_miss()

    def push_if_missing(self, result: Result) -> None:
        if self._run.flags.push_cache and self.remote and self._task.record.remote != "fetched":
            self.remote.push(result, only_if_missing=True)

    def put(self, result: Result) -> None:
        self._failed_here.unlink(missing_ok=True)
        if not result.incremental and self._id_file.exists():
            # Or else an incremental result would come back when this one is pruned.
            self._results.remove_with_prefix(self.key)
        if result.incremental and not self._id_file.exists():
            write_atomically(self._id_file, os.urandom(16).hex().encode())
        self._results.put(self._own_key() if result.incremental else self.key, result)
        if self.remote:
            self.remote.push(result)

    def evict(self) -> None:
        """The step failed. Remove the key's results for every checkout, and let the remote bring none back."""
        self._results.remove_with_prefix(self.key)
        if self.remote:
            self._run.store.write(self._failed_here, b"")
            self.remote.delete()

    def _own_key(self) -> str:
        """The id lies beside the build folders, so `pipeline clean` and a new clone at the same path both lose it."""
        return f"{self.key}-{digest_of([self._id_file.read_bytes(), os.fsencode(self._id_file)])[:16]}"
