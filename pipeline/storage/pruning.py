"""Keeps the cache within its size limit by deleting the least recently used entries."""

from collections import Counter
from pathlib import Path

from pipeline.storage import ownership
from pipeline.storage.files import walk
from pipeline.storage.results import read_result
from pipeline.storage.store import Store

COMPILER_SHARE = 4
"""The compiler cache's own size limit is the cache's limit divided by this."""


def size_of(path: Path) -> int:
    return sum(status.st_size for _, status in walk(path)) if path.is_dir() else 0


def prune(store: Store, limit: int) -> int:
    """Returns the number of bytes freed. The caller must hold `Store.lock_if_idle`."""
    sizes = ownership.cache_entries(store.folder)
    if (before := sizes.total()) <= limit:
        return 0
    blobs = {entry.removeprefix("blobs/").replace("/", ""): entry for entry in sizes if entry.startswith("blobs/")}
    others = sorted(
        sizes.keys() - blobs.values(),
        key=lambda entry: (entry.startswith("ccache/"), (store.folder / entry).lstat().st_mtime),
    )
    held = {e: result.blobs() for e in others if e.startswith("results/") and (result := read_result(store.folder / e))}
    users = Counter(blob for used in held.values() for blob in used)

    def drop(entry: str) -> int:
        ownership.remove_cache_entry(store.folder, entry)
        return sizes[entry]

    def release(candidates: set[str]) -> int:
        return sum(drop(blobs.pop(blob)) for blob in candidates if not users[blob] and blob in blobs)

    size = before - release(set(blobs))
    for entry in others:
        if size <= limit:
            break
        users.subtract(held.get(entry, ()))
        size -= drop(entry) + release(held.get(entry, set()))
    ownership.drop_unneeded_notes(store.folder)
    return before - size
