"""Named objects in S3, GCS, Azure or a folder, through obstore. An object appears whole or not at all."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, TypeVar

from pipeline.common.errors import Cancelled, ConfigError
from pipeline.model.config.cache import REMOTE_VARIABLE, Cache, check_remote
from pipeline.storage.remote.stores import cause_of, open_store
from pipeline.storage.remote.transfers import Deadline, run_all

if TYPE_CHECKING:
    from obstore.store import ObjectStore

T = TypeVar("T")

_LAYOUT = "v1"
_MARKER = "README"
"""Every run that pushes writes this object."""
_PART = 8 << 20
_PARTS_AT_ONCE = 4
_NO_BUCKET = re.compile("<Code>(NoSuchBucket|ContainerNotFound)</Code>")


class RemoteFailed(Exception):
    """The remote could not be used. The message is empty if an earlier failure has said why."""


class Bucket:
    """After one read fails, nothing more is tried. After one write fails, only reads are."""

    def __init__(self, url: str, timeout: float, *, writable: bool) -> None:
        self.url, self.writable, self._timeout = url, writable, timeout
        self._lock = Lock()
        self._opened: ObjectStore | None = None
        self._failed: set[str] = set()
        self._is_marked = self._has_read_marker = False

    def download(self, targets: Mapping[str, Path], cancelled: Event) -> set[str]:
        """Write each object to its file. Returns the names of those that exist."""

        def get(name: str, store: "ObjectStore", deadline: Deadline) -> str:
            chunks = store.get(f"{_LAYOUT}/{name}").stream(min_chunk_size=1)
            with targets[name].open("wb") as file:
                for chunk in chunks:
                    deadline.count(file.write(chunk))
            return name

        return set(self._run("read", [partial(get, name) for name in targets], cancelled))

    def existing(self, names: Sequence[str], cancelled: Event) -> set[str]:
        def head(name: str, store: "ObjectStore", deadline: Deadline) -> str:
            store.head(f"{_LAYOUT}/{name}")
            return name

        return set(self._run("read", [partial(head, name) for name in names], cancelled))

    def newest_first(self, folder: str, cancelled: Event) -> list[str]:
        def listing(store: "ObjectStore", deadline: Deadline) -> list[str]:
            found = []
            for batch in store.list(f"{_LAYOUT}/{folder}"):
                found += [(each["last_modified"], each["path"].removeprefix(f"{_LAYOUT}/")) for each in batch]
                deadline.count(300 * len(batch))  # About what a server sends for each name.
            return [name for _, name in sorted(found, reverse=True)]

        return [name for names in self._run("read", [listing], cancelled) for name in names]

    def upload(self, sources: Mapping[str, Path], cancelled: Event) -> None:
        def parts(file: Path, deadline: Deadline) -> Iterator[bytes]:
            with file.open("rb") as opened:
                while part := opened.read(_PART):
                    deadline.count(len(part))
                    yield part

        def put(name: str, store: "ObjectStore", deadline: Deadline) -> None:
            path, content = f"{_LAYOUT}/{name}", parts(sources[name], deadline)
            if sources[name].stat().st_size > _PART:
                store.put(path, content, chunk_size=_PART, max_concurrency=_PARTS_AT_ONCE)
            else:
                store.put(path, b"".join(content), use_multipart=False)

        self._run("write", [partial(put, name) for name in sources], cancelled)

    def delete(self, name: str, cancelled: Event) -> None:
        if self.existing([name], cancelled):
            self._run("write", [lambda store, _: store.delete(f"{_LAYOUT}/{name}")], cancelled)

    def _run(
        self, access: str, requests: Sequence[Callable[["ObjectStore", Deadline], T]], cancelled: Event
    ) -> list[T]:
        """The answers, without those of reads that found no object."""
        assert access == "read" or self.writable
        if self._failed & {"read", access}:
            raise RemoteFailed
        from obstore.exceptions import PermissionDeniedError

        import pipeline.common.http  # noqa: F401  Before the clock starts.

        deadline = Deadline(self._timeout, buffered=_PART * (_PARTS_AT_ONCE + 1) if access == "write" else 0)

        def attempt(request: Callable[["ObjectStore", Deadline], T]) -> list[T]:
            store = self._store(access)
            try:
                return [request(store, deadline)]
            except FileNotFoundError as error:
                if access == "write" or _NO_BUCKET.search(str(error)):
                    raise
            except PermissionDeniedError:
                if access == "write" or not self._may_read(store):
                    raise
            return []

        try:
            answers = run_all([partial(attempt, request) for request in requests], deadline, cancelled)
        except Cancelled:
            raise
        except Exception as error:
            is_first = not self._failed & {"read", access}
            self._failed.add(access)
            going_on = "goes on without it" if access == "read" else "pushes nothing more"
            message = f"could not {access} the remote cache {self.url}, so this run {going_on}: {cause_of(error)}"
            raise RemoteFailed(message if is_first else "") from None
        return [answer for found in answers for answer in found]

    def _store(self, access: str) -> "ObjectStore":
        with self._lock:
            if self._opened is None:
                self._opened = open_store(self.url, writable=self.writable)
            if access == "write" and not self.url.startswith("file:"):
                self._mark(self._opened)
            return self._opened

    def _mark(self, store: "ObjectStore") -> None:
        if not self._is_marked:
            store.put(_MARKER, b"A remote cache of nox-pipeline.\n")
            self._is_marked = True

    def _may_read(self, store: "ObjectStore") -> bool:
        """To a reader who may not list, S3 says "forbidden" for a missing object. So ask for one that is there."""
        from obstore.exceptions import BaseError

        with self._lock:
            if not self._has_read_marker:
                with suppress(BaseError):
                    if self.writable:
                        self._mark(store)
                with suppress(BaseError, FileNotFoundError):
                    store.head(_MARKER)
                    self._has_read_marker = True
            return self._has_read_marker


def remote_url(settings: Cache) -> str | None:
    """An empty variable counts as unset, since that is what GitHub makes of a missing one."""
    return os.environ.get(REMOTE_VARIABLE, "").strip() or settings.remote


def configured_bucket(settings: Cache, *, writable: bool) -> Bucket | None:
    if (url := remote_url(settings)) is None and writable:
        raise ConfigError(f"--push-cache: there is no remote cache. Set `remote` under [cache], or {REMOTE_VARIABLE}.")
    if url is None or url == "off":
        return None
    try:
        check_remote(url)
    except ValueError as error:
        raise ConfigError(f"{REMOTE_VARIABLE}: {error}") from None
    return Bucket(url, settings.remote_timeout, writable=writable)
