"""Which of a step's results may be reused, and by which checkouts."""

import os

from pipeline.execution.state import Run
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job
from pipeline.model.trees import digest_of
from pipeline.storage.files import write_atomically
from pipeline.storage.results import Result


def why_never_cached(job: Job, inputs: StepInputs) -> str | None:
    """A secret or the network lets a step do things that its result does not show, such as an upload.

    A wheel step is run for its wheel, so it is taken to use the network for downloads only.
    """
    if not job.cache:
        return "it has `cache = false`" if job.step.cache is False else "a step that uses a GPU always runs"
    if job.step.cache is None and inputs.secrets:
        return "a step that is given a secret always runs, unless it has `cache = true`"
    if job.step.cache is None and job.step.network and job.step.kind != "wheel":
        return "a step that has the network always runs, unless it has `cache = true`"
    return None


class StepCache:
    """The cached results of one key. All checkouts share a clean result, and each has its own incremental one."""

    def __init__(self, run: Run, inputs: StepInputs) -> None:
        self._results, self.key = run.cache, inputs.key
        self._id_file = run.state / "work" / f"{inputs.id.folder}.checkout-id"

    def get(self) -> Result | None:
        if result := self._results.get(self.key):
            return result
        return self._results.get(self._own_key()) if self._id_file.exists() else None

    def put(self, result: Result) -> None:
        if not result.incremental and self._id_file.exists():
            self.evict()  # Or else an incremental result would come back when this one is pruned.
        if result.incremental and not self._id_file.exists():
            write_atomically(self._id_file, os.urandom(16).hex().encode())
        self._results.put(self._own_key() if result.incremental else self.key, result)

    def evict(self) -> None:
        """Remove the key's results for every checkout."""
        self._results.remove_with_prefix(self.key)

    def _own_key(self) -> str:
        """The id lies beside the build folders, so `pipeline clean` and a new clone at the same path both lose it."""
        return f"{self.key}-{digest_of([self._id_file.read_bytes(), os.fsencode(self._id_file)])[:16]}"
