"""Running requests under a deadline that only their progress extends."""

import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import TypeVar

from pipeline.common.errors import Cancelled

T = TypeVar("T")

SLOWEST_RATE = 250_000
"""Bytes a second. Below this, a remote counts as too slow to use."""
_REQUEST_BYTES = SLOWEST_RATE // 20
"""What a finished request counts as, so that a batch of tiny ones is in time at twenty a second."""
_CONNECTIONS = 16


class Deadline:
    """It starts `timeout` seconds away. Each byte moves it back, but never further than that from the present."""

    def __init__(self, timeout: float, buffered: int = 0) -> None:
        """`buffered` is how many of the counted bytes may not have been sent yet."""
        self.timeout = timeout
        self._furthest = timeout + buffered / SLOWEST_RATE
        self._at = time.monotonic() + timeout
        self._abandoned = False

    def count(self, size: int) -> None:
        """Raises in a transfer that nobody waits for any more, which ends it."""
        if self._abandoned:
            raise TimeoutError
        self._at = min(self._at + size / SLOWEST_RATE, time.monotonic() + self._furthest)

    def abandon(self) -> None:
        self._abandoned = True

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._at


def run_all(requests: Sequence[Callable[[], T]], deadline: Deadline, cancelled: Event) -> list[T]:
    """Their answers, in any order. They run in daemon threads, since nothing can interrupt a read of a dead mount."""
    waiting, answers, finished = iter(requests), list[T](), SimpleQueue[BaseException | None]()

    def work() -> None:
        try:
            for request in waiting:
                answers.append(request())
                deadline.count(_REQUEST_BYTES)
                finished.put(None)
        except BaseException as error:  # A panic in obstore is no `Exception`.
            finished.put(error)

    for _ in requests[:_CONNECTIONS]:
        Thread(target=work, daemon=True).start()
    try:
        left = len(requests)
        while left:
            if cancelled.is_set():
                raise Cancelled("cancelled")
            try:
                error = finished.get(timeout=0.05)
            except Empty:
                error = None
            else:
                left -= 1
            if error:
                raise error if isinstance(error, Exception) else OSError(str(error))
            if left and deadline.has_passed:
                raise TimeoutError(
                    f"it was silent for {deadline.timeout:g} s, or slower than {SLOWEST_RATE // 1000} kB/s"
                )
    finally:
        deadline.abandon()
    return answers
