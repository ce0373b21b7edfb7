"""Turns Ctrl-C, SIGTERM and SIGHUP into an event, so that a run can remove its containers and write its record."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
EXIT_CODES = tuple(128 + number for number in _SIGNALS)
"""The exit codes of a run that was told to stop."""

GRACE_SECONDS = 25
"""A run that has not cleaned up by then exits anyway: it waits for a stuck engine, or a pipe that nobody reads."""


class Interrupt(threading.Event):
    exit_code = 130


@contextmanager
def interruptible() -> Iterator[Interrupt]:
    interrupt = Interrupt()
    if threading.current_thread() is not threading.main_thread():
        yield interrupt
        return

    def give_up(number: int, frame: object) -> None:
        import select

        with suppress(OSError):
            if select.select([], [2], [], 0)[1]:
                os.write(2, b"pipeline: the run did not stop in time. The next run removes what it leaves behind.\n")
        os._exit(interrupt.exit_code)

    def handle(number: int, frame: object) -> None:
        if signal.SIGALRM not in previous:
            previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, give_up)
            signal.alarm(GRACE_SECONDS)
            interrupt.exit_code = 128 + number
            interrupt.set()

    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    for number in _SIGNALS:
        if (number, previous[number]) != (signal.SIGHUP, signal.SIG_IGN):  # Under nohup, a hang-up is to be ignored.
            signal.signal(number, handle)
    try:
        yield interrupt
    finally:
        for number, handler in list(previous.items()):
            if number == signal.SIGALRM:
                signal.alarm(0)
            signal.signal(number, handler)
