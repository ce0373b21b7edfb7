"""Adding to a static index in a bucket or a folder, while other releases may be doing the same."""

import hashlib
import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import AlreadyExistsError, PermissionDeniedError, PreconditionError

from pipeline.common.errors import ConfigError, MachineError, PipelineError, TransientError
from pipeline.common.network import local_path
from pipeline.common.progress import Progress, stall_seconds
from pipeline.steps.publish.distributions import Distribution, require_no_other
from pipeline.steps.publish.static_index import MANIFEST, index_files, joined, parse_manifest
from pipeline.storage.locks import locked
from pipeline.storage.remote.stores import cause_of, open_store
from pipeline.storage.remote.transfers import Deadline, run_all

T = TypeVar("T")

_ATTEMPTS = 30
_WRITE_TEST = ".write-test"


@dataclass(frozen=True)
class _Object:
    content: bytes
    version: dict[str, str]
    """What a conditional write names, to replace this content and no later one."""


class BucketUpload:
    def __init__(self, url: str, progress: Progress, files: Sequence[Distribution], folder: Path) -> None:
        self.name, self.files, self._folder, self._progress = url, files, folder, progress
        self._is_folder = url.startswith("file:")
        self._store = self._request(lambda _: open_store(url, writable=True))
        # A release writes the manifest before its pages, so pages that were there before any manifest are not ours.
        pages = self._read_all(index_files(files).keys() - {MANIFEST})
        manifest = self._read(MANIFEST)
        if manifest is None and pages:
            raise ConfigError(
                f"{url} has {min(pages)} but no readable {MANIFEST}, so new pages would drop what it lists. "
                "Publish to another folder."
            )
        self._new_index(manifest)
        there = {each.file: is_same for each in files if (is_same := self._has(each)) is not None}
        require_no_other(files, there, url)
        self.missing = [each for each in files if each.file not in there]
        self._write(_WRITE_TEST, b"", None)
        if self._write(_WRITE_TEST, b"", None):
            raise MachineError(f"{url} ignores conditional writes, so it could lose a release. Nothing was uploaded.")

    def send(self) -> None:
        for each in self.missing:
            self._progress.log(f"uploading {each.file} to {self.name}")
            if not self._write(f"dist/{each.file}", self._folder / each.file, None):
                if (is_same := self._has(each)) is None:
                    raise MachineError(f"{self.name} neither takes nor shows dist/{each.file}")
                require_no_other([each], {each.file: is_same}, self.name)
        # A folder has no conditional replacing.
        with locked(local_path(self.name) / ".lock", self._progress.cancelled) if self._is_folder else nullcontext():
            for attempt in range(_ATTEMPTS):
                if self._add_to_index():
                    return
                self._progress.log("another release has changed the index, so it is read again")
                self._progress.cancelled.wait(random.uniform(0, 0.1 * attempt))
        raise MachineError(f"the index at {self.name} kept changing, or its login may not read it")

    def _add_to_index(self) -> bool:
        """False if another release wrote in between.

        The pages are read before the manifest is written. So if that write succeeds, they came from no later manifest,
        and a slow release cannot put its older pages over newer ones.
        """
        manifest = self._read(MANIFEST)
        wanted = self._new_index(manifest)
        new_manifest = wanted.pop(MANIFEST)
        pages = self._read_all(wanted)
        outdated = [name for name in wanted if name not in pages or pages[name].content != wanted[name]]
        return self._write(MANIFEST, new_manifest, manifest) and all(
            self._write(name, wanted[name], pages.get(name)) for name in outdated
        )

    def _new_index(self, manifest: _Object | None) -> dict[str, bytes]:
        earlier = parse_manifest(manifest.content, self.name) if manifest else ()
        return index_files(joined(earlier, self.files, self.name))

    def _has(self, file: Distribution) -> bool | None:
        """Whether the stored file of this name has the same content. None if there is none."""

        def is_same(deadline: Deadline) -> bool | None:
            if (found := self._get(f"dist/{file.file}")) is None:
                return None
            digest = hashlib.sha256()
            for chunk in found.stream(min_chunk_size=1):
                digest.update(chunk)
                deadline.count(len(chunk))
            return digest.hexdigest() == file.sha256

        return self._request(is_same)

    def _read_all(self, names: Iterable[str]) -> dict[str, _Object]:
        return {name: found for name in names if (found := self._read(name))}

    def _read(self, name: str) -> _Object | None:
        def read(deadline: Deadline) -> _Object | None:
            if (found := self._get(name)) is None:
                return None
            version = {key: value for key in ("e_tag", "version") if (value := found.meta[key])}
            return _Object(bytes(found.bytes()), version)

        return self._request(read)

    def _get(self, name: str) -> Any:
        """S3 may call a missing object forbidden. If one is there after all, the conditional write leaves it alone."""
        try:
            return self._store.get(name)
        except (FileNotFoundError, PermissionDeniedError):
            return None

    def _write(self, name: str, content: bytes | Path, replaces: _Object | None) -> bool:
        """False if what is there is not `replaces`."""
        options: dict[str, Any] = {"mode": replaces.version if replaces else "create", "use_multipart": False}
        if self._is_folder and replaces:
            options["mode"] = "overwrite"
        if not self._is_folder and isinstance(content, bytes):  # pip takes a page only with its type.
            kind = "text/html" if name.endswith(".html") else "application/json"
            options["attributes"] = {"Content-Type": kind, "Cache-Control": "no-cache"}
        size = len(content) if isinstance(content, bytes) else content.stat().st_size

        def write(deadline: Deadline) -> bool:
            deadline.count(size)
            try:
                self._store.put(name, content, **options)
            except (AlreadyExistsError, PreconditionError):
                return False
            return True

        return self._request(write, size)

    def _request(self, request: Callable[[Deadline], T], sent_bytes: int = 0) -> T:
        """obstore does not repeat a conditional write after a broken connection. Each of ours is safe to repeat."""

        def attempt() -> T:
            self._progress.check()
            deadline = Deadline(stall_seconds(), buffered=sent_bytes)
            try:
                return run_all([partial(request, deadline)], deadline, self._progress.cancelled)[0]
            except PipelineError:
                raise
            except Exception as error:
                kind = TransientError if " - HTTP error: " in str(error) else MachineError
                raise kind(f"cannot publish to {self.name}: {cause_of(error)}") from None

        return self._progress.retrying(attempt)
