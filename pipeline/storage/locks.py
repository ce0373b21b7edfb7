"""File locks between runs. The kernel releases them when a process ends, so a killed run leaves none behind."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import IO

from pipeline.common.errors import Cancelled


def try_lock(file: IO[str], *, shared: bool = False) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(
    path: Path,
    cancelled: Event | None = None,
    on_wait: Callable[[], None] = lambda: None,
    *,
    shared: bool = False,
) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        if not try_lock(file, shared=shared):
            on_wait()
            while not try_lock(file, shared=shared):
                if cancelled is not None and cancelled.is_set():
                    raise Cancelled("cancelled")
                time.sleep(0.05)
        yield


@contextmanager
def locked_if_free(path: Path) -> Iterator[bool]:
    """Yields whether the lock was taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        yield try_lock(file)
