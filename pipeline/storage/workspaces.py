"""The workspaces of a checkout, and keeping them within their size limit."""

from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pipeline.storage.files import remove
from pipeline.storage.locks import locked, locked_if_free
from pipeline.storage.usage import DiskUsage

_NAME = "*-" + "[0-9a-f]" * 8
"""A step's name, and a hash of its options."""


class Workspaces:
    """Each is a folder below `.pipeline/work`, with the step's files in its `root`."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "work"
        self._lock = state / "locks/.workspaces"

    def all(self) -> list[Path]:
        """Those of steps that run once, and those of each target."""
        return sorted(root.parent for level in ("", "*/") for root in self.folder.glob(f"{level}{_NAME}/root"))

    def in_use(self) -> AbstractContextManager[None]:
        """Prevent pruning meanwhile."""
        return locked(self._lock, shared=True)

    def prune(self, limit: int, keep: Collection[Path]) -> list[Path]:
        """Remove those that were used longest ago, unless a run is active in the checkout. Returns them."""
        removed = []
        with locked_if_free(self._lock) as idle:
            found = self.all() if idle else []
            if unused := sorted((each for each in found if each not in keep), key=_last_use):
                excess = sum(map(_size, found)) - limit
                while excess > 0 and unused:
                    removed.append(oldest := unused.pop(0))
                    excess -= _size(oldest)
                    # If we are killed, no step may find half of its build folder.
                    remove(trash := self.folder / ".removing")
                    remove(oldest.rename(trash))
        return removed


def mark_used(workspace: Path) -> None:
    with suppress(FileNotFoundError):
        (workspace / "used").touch()


def forget_size(workspace: Path) -> None:
    (workspace / "size").unlink(missing_ok=True)


def _last_use(workspace: Path) -> int:
    used = workspace / "used"
    return (used if used.exists() else workspace / "root").stat().st_mtime_ns


def _size(workspace: Path) -> int:
    """It is measured once after each time that its step ran."""
    with suppress(OSError, ValueError):
        return int((workspace / "size").read_text())
    size = DiskUsage().of(workspace)
    with suppress(OSError):  # A full disk is when pruning is needed most.
        (workspace / "size").write_text(str(size))
    return size
