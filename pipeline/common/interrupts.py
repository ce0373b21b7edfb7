"""Turns Ctrl-C, SIGTERM and SIGHUP into an event, so that a run can remove its containers and write its record."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupt(threading.Event):
    exit_code = 130


@contextmanager
def interruptible() -> Iterator[Interrupt]:
    interrupt = Interrupt()
    if threading.current_thread() is not threading.main_thread():
        yield interrupt
        return

    def handle(number: int, frame: object) -> None:
        if not interrupt.is_set():
            interrupt.exit_code = 128 + number
            interrupt.set()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield interrupt
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
