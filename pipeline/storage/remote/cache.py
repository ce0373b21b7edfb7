"""What the remote cache holds, and fetching and pushing each kind of thing. Images are in images.py.

results/KEY             a step's result, with its files
inputs/STEP/KEY         a summary of the inputs of that result, for `pipeline why`
compiled/STEP/VARIANT   the ccache entries that the step's last pushed build used
ccache/SHA256           one of those entries
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TypeVar

from pipeline.model.inputs import Summary
from pipeline.storage.archive import first_unsafe_path, is_digest
from pipeline.storage.files import file_digest
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.packing import Damaged, fetch_value, push_value
from pipeline.storage.results import VERSION, Result
from pipeline.storage.store import Store

T = TypeVar("T")

CCACHE_ENTRY = re.compile(r"[0-9a-z]{2}/[0-9a-z]{20,80}")
"""An entry's path in a folder that ccache uses as remote storage."""
_COMPARED = 10


class RemoteCache:
    """Every method may raise `RemoteFailed`, and those that fetch may raise `Damaged`."""

    def __init__(self, bucket: Bucket, store: Store, cancelled: Event) -> None:
        self._bucket, self._store, self._cancelled = bucket, store, cancelled
        self.damaged_entries: set[str] = set()
        """The ccache entries that arrived damaged. A push writes them again."""
        self._compiled: dict[str, str] = {}
        """The list of ccache entries that was last fetched or pushed."""

    def fetch_result(self, key: str) -> Result | None:
        if (result := self._fetch(f"results/{key}", Result)) is None:
            return None
        entries = [item for tree in (result.files, *result.generated.values()) for item in tree.items()]
        deleted = [(path, None) for paths in result.deleted.values() for path in paths]
        if first_unsafe_path([*entries, *deleted]) is not None or not all(map(self._store.has, result.blobs())):
            raise Damaged("its files are not as listed")
        if result.version != VERSION or not result.may_leave_the_machine:
            raise Damaged("it is not a result that is ever pushed")
        return result

    def has_result(self, key: str) -> bool:
        return bool(self._bucket.existing([f"results/{key}"], self._cancelled))

    def push_result(self, step: str, key: str, result: Result, inputs: Summary) -> None:
        self._push(f"results/{key}", result, result.blobs())
        self._push(f"inputs/{step}/{key}", inputs)

    def delete_result(self, key: str) -> None:
        self._bucket.delete(f"results/{key}", self._cancelled)

    def recent_inputs(self, step: str) -> list[Summary]:
        """Those of the step's last pushed results, the newest first."""
        found = []
        for name in self._bucket.newest_first(f"inputs/{step}", self._cancelled)[:_COMPARED]:
            with suppress(Damaged):
                found.append(self._fetch(name, Summary))
        return list(filter(None, found))

    def fetch_compiled(self, build: str, folder: Path) -> list[str]:
        """Add the build's ccache entries to the folder, except those that it has. Returns the paths of all of them."""
        listed = self._fetch(f"compiled/{build}", dict[str, str]) or {}
        if not all(CCACHE_ENTRY.fullmatch(path) and is_digest(digest) for path, digest in listed.items()):
            raise Damaged("it is not a list of ccache entries")
        self._compiled = listed
        lacking = {path: digest for path, digest in listed.items() if not (folder / path).exists()}
        with self._store.temporary() as arrivals:
            arrivals.mkdir()
            targets = {f"ccache/{digest}": arrivals / digest for digest in lacking.values()}
            arrived = self._bucket.download(targets, self._cancelled)
            for path, digest in lacking.items():
                if f"ccache/{digest}" not in arrived:
                    continue  # It has expired.
                if file_digest(arrivals / digest) == digest:
                    self._store.write(folder / path, (arrivals / digest).read_bytes())
                    self._store.grew = True
                else:
                    self.damaged_entries.add(digest)
        return [path for path in listed if (folder / path).exists()]

    def push_compiled(self, build: str, entries: Mapping[str, Path], cancelled: Event, *, add: bool) -> None:
        """With `add`, the list keeps its other entries. It goes last, so that it names only entries that are there."""
        listed = {path: file_digest(file) for path, file in entries.items()}
        files = {f"ccache/{digest}": entries[path] for path, digest in listed.items()}
        intact = self._bucket.existing(list(files), cancelled) - {f"ccache/{d}" for d in self.damaged_entries}
        self._bucket.upload({name: file for name, file in files.items() if name not in intact}, cancelled)
        self._compiled = self._compiled | listed if add else listed
        push_value(self._bucket, f"compiled/{build}", self._compiled, self._store, cancelled)

    def _fetch(self, name: str, model: type[T]) -> T | None:
        return fetch_value(self._bucket, name, model, self._store, self._cancelled)

    def _push(self, name: str, value: object, blobs: Iterable[str] = ()) -> None:
        push_value(self._bucket, name, value, self._store, self._cancelled, blobs)
