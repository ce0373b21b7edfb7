"""Finding the very results that the failed steps read, so that a replay tests the same bytes as the recorded run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.execution.recording import exchange
from pipeline.execution.recording.bundle import Manifest, NeededResult
from pipeline.execution.state import Imported
from pipeline.model.ids import StepId
from pipeline.model.plan import Plan
from pipeline.replay.bundle_lookup import FoundBundle
from pipeline.storage.remote.bucket import Bucket, RemoteFailed
from pipeline.storage.remote.cache import RemoteCache
from pipeline.storage.remote.packing import Damaged
from pipeline.storage.store import Store


@dataclass
class ResultFinder:
    """The bundle lists each result's files by hash. Whatever a place holds, only files with those hashes are used."""

    manifest: Manifest
    bundle: FoundBundle
    exports: Sequence[Path]
    """From --import."""
    users_cache: Store | None
    remote: Bucket | None
    store: Store
    progress: Progress

    def find(self, plan: Plan, steps: Sequence[StepId]) -> dict[StepId, Imported]:
        """Those of the steps whose results are now in the store. The others have to run again."""
        images, found = self.manifest.record.images, dict[StepId, Imported]()
        jobs = [job for job in plan.jobs if job.id in steps and job.image in images]
        missing = {job.id: needed for job in jobs if (needed := self.manifest.results.get(str(job.id)))}
        # A replay may not know the secret that a result holds, and then could not mask it.
        missing = {step: needed for step, needed in missing.items() if not needed.result.files_with_secrets}
        for place in self._fetch_from_each_place(missing):
            for job in (job for job in jobs if job.id in missing):
                if all(map(self.store.has, (result := missing[job.id].result).blobs())):
                    found[job.id] = Imported(result, images[job.image], self.manifest.wheel_pins.get(str(job.id), ()))
                    self.progress.log(f"{job.id}: using the results of the recorded run, from {place}")
                    del missing[job.id]
            if not missing:
                break
        recorded = {step.id for step in self.manifest.record.steps if step.result}
        for step in (step for step in steps if step in recorded and step not in found):
            self.progress.log(
                f"{step}: the results of the recorded run are not at hand (--import EXPORT gives them). "
                "It runs again with the recorded build requirements, so the bytes may differ."
            )
        return found

    def _fetch_from_each_place(self, missing: dict[StepId, NeededResult]) -> Iterator[str]:
        """Adds each place's files to the store and yields its name, cheapest first. The caller shrinks `missing`."""
        yield "the bundle or an earlier replay"
        if self.users_cache:
            for digest in {digest for needed in missing.values() for digest in needed.result.blobs()}:
                if self.users_cache.has(digest):
                    self.store.add_file(self.users_cache.path(digest))
            yield "your cache"
        for export in (*self.exports, *self.bundle.exports()):
            exchange.read_exports([export], self.store)
            yield str(export)
        for job in sorted({needed.origin.ci_job for needed in missing.values() if needed.origin.ci_job}):
            try:
                for export in self.bundle.download_exports(job):
                    exchange.read_exports([export], self.store)
                    yield f"the artifact of the job {job}"
            except MachineError as error:
                self.progress.log(f"warning: {error}")
        for key in [needed.origin.key for needed in missing.values() if needed.origin.key]:
            try:
                if self.remote and RemoteCache(self.remote, self.store, Event()).fetch_result(key):
                    yield "the remote cache"
            except (RemoteFailed, Damaged) as error:
                self.progress.log(f"warning: the remote cache could not be read: {error}")
