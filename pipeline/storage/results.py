"""The step cache: each step's result, stored under its cache key."""

from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.model.receipts import Receipt
from pipeline.model.record import Findings
from pipeline.model.trees import Tree, digest_of
from pipeline.storage.store import Store

VERSION = 1


class BuildRequirements(msgspec.Struct):
    """Build requirements that a step asked for while it ran, and the wheels that it got."""

    requirements: tuple[str, ...]
    pins: tuple[str, ...]


class Result(msgspec.Struct, kw_only=True):
    version: int = VERSION
    files: Tree = {}
    generated: dict[str, Tree] = {}
    """The files that the step wrote into its copy of each source, by the source's name."""
    deleted: dict[str, tuple[str, ...]] = {}
    """The paths that it deleted there."""
    incremental: bool = False
    """It was made from an earlier run's `keep` folders or `caches`, or from another incremental result."""
    had_secret: bool = False
    """A secret was given to the step, or to one whose result it read, or was found in its files."""
    files_with_secrets: tuple[str, ...] = ()
    """What was found when it was made."""
    secrets_digest: str | None = None
    """With `files_with_secrets`, a hash of that run's secrets. A run with others could not mask what it reads."""
    cacheable: bool = True
    """False if the step found that it depends on something outside its key, as with pytest's `--lf`."""
    findings: Findings = msgspec.field(default_factory=Findings)
    required: list[BuildRequirements] = []
    """The result is reused only while these resolve to the same wheels."""
    build_record: str | None = None
    """The digest of its `BuildRecord`, if it compiled anything."""
    processor: str | None = None
    """As in `BuildRecord`. No other kind of processor reuses the result."""
    installed: dict[str, str] = {}
    """As in `Receipt`."""
    gpus: tuple[str, ...] = ()
    """As in `Hardware`."""
    receipts: tuple[Receipt, ...] = ()
    """One, or one for each shard. They are not cached, since they also say what the run's plan asked for."""

    @property
    def may_leave_the_machine(self) -> bool:
        """Whether it may go into the remote cache."""
        return self.cacheable and not (self.incremental or self.had_secret)

    def blobs(self) -> set[str]:
        files = (entry for tree in (self.files, *self.generated.values()) for entry in tree.values() if entry.is_file)
        return {*(entry.value for entry in files), *filter(None, [self.build_record])}


def read_result(path: Path) -> Result | None:
    """None for a missing or damaged entry. An entry's first line is a checksum of its key and the rest."""
    with suppress(OSError, msgspec.DecodeError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == _checksum(path, body):
            result = msgspec.json.decode(body, type=Result)
            return result if result.version == VERSION else None
    return None


def _checksum(path: Path, body: bytes) -> bytes:
    return digest_of([path.name, msgspec.Raw(body)]).encode()


class Results:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.folder = store.folder / "results"

    def get(self, key: str) -> Result | None:
        result = read_result(self.folder / key)
        if result is None or not all(map(self._store.has, result.blobs())):
            return None
        (self.folder / key).touch()  # Marks it as recently used, for pruning.
        return result

    def put(self, key: str, result: Result) -> None:
        body = msgspec.json.encode(result)
        self._store.write(self.folder / key, _checksum(self.folder / key, body) + b"\n" + body)

    def remove_with_prefix(self, prefix: str) -> None:
        for entry in self.folder.glob(f"{prefix}*"):
            entry.unlink(missing_ok=True)
