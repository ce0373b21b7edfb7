"""The history in the remote cache: one object for each step of a run, named history/STEP/COMMIT-ID."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Event

from pipeline.history.database import Database
from pipeline.history.step_runs import StepRun
from pipeline.model.trees import digest_of
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.packing import Damaged, pack, unpack
from pipeline.storage.store import Store

_MOST_FETCHED = 200


class RemoteHistory:
    """Each method may raise `RemoteFailed`."""

    def __init__(self, bucket: Bucket, store: Store, cancelled: Event) -> None:
        self._bucket, self._store, self._cancelled = bucket, store, cancelled

    def push(self, runs: Iterable[StepRun]) -> None:
        for run in runs:
            name = f"{_folder(run.series.step)}/{run.commit}-{run.id.partition('/')[0]}"
            with self._store.temporary() as file:
                pack(file, name, run, (), self._store)
                self._bucket.upload({name: file}, self._cancelled)

    def fetch(self, step: str, main: Sequence[str], database: Database) -> list[StepRun]:
        """The step's latest runs at these commits, except those that the database has."""
        commits, wanted = set(main), []
        for name in self._bucket.newest_first(_folder(step), self._cancelled):
            commit, _, run = name.rpartition("/")[2].partition("-")
            if commit in commits:
                wanted.append((name, f"{run}/{step}"))
        return list(self._download([name for name, run_id in wanted[:_MOST_FETCHED] if not database.has(run_id)]))

    def _download(self, names: list[str]) -> Iterator[StepRun]:
        with self._store.temporary() as folder:
            folder.mkdir()
            files = {name: folder / str(number) for number, name in enumerate(names)}
            for name in self._bucket.download(files, self._cancelled):
                with suppress(Damaged):
                    yield unpack(files[name], name, StepRun, self._store)


def _folder(step: str) -> str:
    return f"history/{digest_of(step)[:16]}"
