"""The workspaces of a checkout, and keeping them within their size limit."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.storage import ownership
from pipeline.storage.locks import locked, locked_if_free
from pipeline.storage.usage import DiskUsage

_NAME = "*-" + "[0-9a-f]" * 8
"""A step's name, and a hash of its options."""
_MOST_LOCKS = 64
_MANY_TARGETS = ""
"""Each lock is an open file, so a run with more targets than _MOST_LOCKS takes this one lock for them all."""


class Workspaces:
    """Each is a folder below `.pipeline/work`, with the step's files in its `root`."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "work"
        self._lock = state / "locks/.workspaces"

    def all(self) -> list[Path]:
        """Those of steps that run once, and those of each target."""
        return sorted(root.parent for level in ("", "*/") for root in self.folder.glob(f"{level}{_NAME}/root"))

    def in_use(self) -> AbstractContextManager[None]:
        """Prevent pruning and `pipeline clean` meanwhile."""
        return locked(self._lock, shared=True)

    @contextmanager
    def targets_in_use(self, targets: Collection[str]) -> Iterator[None]:
        """Prevent `pipeline clean TARGET` meanwhile."""
        with ExitStack() as stack:
            for name in targets if len(targets) <= _MOST_LOCKS else [_MANY_TARGETS]:
                stack.enter_context(locked(self._lock.with_name(f".target-{name}"), shared=True))
            yield

    @contextmanager
    def lock_if_idle(self, targets: Collection[str] = ()) -> Iterator[bool]:
        """Yields whether no run uses these targets, or the checkout if none is given. If so, none can start to."""
        with ExitStack() as stack:
            locks = [self._lock]
            if targets:
                stack.enter_context(self.in_use())
                locks = [self._lock.with_name(f".target-{name}") for name in {*targets, _MANY_TARGETS}]
            yield all(stack.enter_context(locked_if_free(lock)) for lock in locks)

    def prune(self, limit: int, keep: Collection[Path]) -> list[Path]:
        """Remove those that were used longest ago, unless a run is active in the checkout. Returns them."""
        removed = []
        with self.lock_if_idle() as idle:
            found = self.all() if idle else []
            if unused := sorted((each for each in found if each not in keep), key=_last_use):
                excess = sum(map(_size, found)) - limit
                while excess > 0 and unused:
                    removed.append(oldest := unused.pop(0))
                    excess -= _size(oldest)
                    ownership.remove_scratch(self.folder.parent, oldest)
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
