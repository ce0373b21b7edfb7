"""pipeline.lock: what refs, bases and requirements resolved to, each beside the hash of what was asked for."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.common.masking import without_credentials
from pipeline.imaging.rendering import make_recipe, request_digest
from pipeline.imaging.request import ImageRequest
from pipeline.model.plan import Recipe, SourcePlan
from pipeline.model.trees import digest_of
from pipeline.planning import released
from pipeline.storage.files import read_text
from pipeline.storage.store import Store

NAME = "pipeline.lock"
VERSION = 2


class LockedSource(msgspec.Struct):
    asked: str
    commit: str


class LockedImage(msgspec.Struct):
    asked: str
    base: str
    pip: dict[str, tuple[str, ...]]
    system: dict[str, str]
    """Recorded to report drift: a distribution drops old versions, so they cannot be pinned."""


class Lock(msgspec.Struct):
    version: int = VERSION
    sources: dict[str, LockedSource] = {}
    images: dict[str, LockedImage] = {}
    wheels: dict[str, tuple[str, ...]] = {}
    """By job id: the dependencies of the wheels that it installs, and its build requirements."""


def read_lock(folder: Path) -> Lock | None:
    if not (path := folder / NAME).exists():
        return None
    try:
        lock = msgspec.json.decode(read_text(path), type=Lock)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is damaged ({error}). Delete it and run `{command('lock')}`.") from None
    if lock.version > VERSION:
        raise ConfigError(f"{path} has format version {lock.version}. Upgrade nox-pipeline to read it.")
    return lock


def encode(lock: Lock) -> bytes:
    return msgspec.json.format(msgspec.json.encode(lock, order="deterministic")) + b"\n"


def source_request(url: str, source: SourcePlan) -> str:
    """`url` is as configured: a relative one is the same in every clone."""
    return digest_of([without_credentials(url), source.ref, source.pull_request])[:16]


def locked_source(lock: Lock, name: str, url: str, source: SourcePlan) -> SourcePlan | None:
    """The source at its locked commit, or None if the lock is out of date for it. --source overrides the lock."""
    entry = lock.sources.get(name)
    if entry and entry.asked == source_request(url, source):
        return replace(source, ref=entry.commit, pull_request=None)
    return source if source.local else None


def locked_image(lock: Lock, key: str, request: ImageRequest, store: Store) -> Recipe | None:
    """The recipe with the lock's base and pins, or None if the lock is out of date for it."""
    entry = lock.images.get(key)
    # `lock --target` keeps other targets' entries, so a file of any version may hold a hash of version 1.
    if entry and any(entry.asked == digest(request, store) for digest in (request_digest, released.lock_hash)):
        return replace(
            make_recipe(request, store, entry.pip),
            base=entry.base,
            locked=digest_of([entry.base, entry.pip]),
            locked_packages=entry.system,
        )
    return None
