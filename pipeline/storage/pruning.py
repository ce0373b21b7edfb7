"""Keeps the cache within its size limit by deleting the least recently used entries."""

from collections import Counter
from pathlib import Path

from pipeline.storage.files import remove, walk
from pipeline.storage.results import read_result
from pipeline.storage.store import Store

COMPILER_SHARE = 4
"""ccache's own size limit is the cache's limit divided by this."""


def size_of(path: Path) -> int:
    return sum(status.st_size for _, status in walk(path)) if path.is_dir() else 0


def prune(store: Store, limit: int) -> int:
    """Returns the number of bytes freed. The caller must hold `Store.lock_if_idle`."""
    if (before := size_of(store.folder)) <= limit:
        return 0
    blobs = {name.replace("/", ""): status.st_size for name, status in walk(store.folder / "blobs")}
    kinds = ("results", "downloads", "mirrors", "environments", "remote-ccache/*")
    items = sorted((item for kind in kinds for item in store.folder.glob(f"{kind}/*")), key=lambda p: p.stat().st_mtime)
    held = {item: result.blobs() for item in items if item.parent.name == "results" and (result := read_result(item))}
    users = Counter(blob for used in held.values() for blob in used)

    def release(candidates: set[str]) -> int:
        unused = [blob for blob in candidates if not users[blob] and blob in blobs]
        for blob in unused:
            remove(Path(store.path(blob)))
        return sum(blobs.pop(blob) for blob in unused)

    size = before - release(set(blobs))
    for item in [*items, store.folder / "ccache"]:
        if size <= limit:
            break
        size -= item.stat().st_size if item.is_file() else size_of(item)
        remove(item)
        users.subtract(held.get(item, ()))
        size -= release(held.get(item, set()))
    return before - size
