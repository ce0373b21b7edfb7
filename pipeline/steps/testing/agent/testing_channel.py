"""How a pytest worker talks to the host, whatever its tests do to the process.

They use files in one folder, which work on every kind of mount and outlive a crash: `events` and `orders` grow by a
line of JSON at a time, `cases` has what was collected, `stack` what faulthandler wrote, and `captured-*` what the
running test printed.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any

FOLDER = os.environ.pop("PIPELINE_WORKER_FOLDER")

# Tests replace these functions. freezegun and pyfakefs also replace each module's own references, but not a partial.
clock, _sleep = partial(time.perf_counter), partial(time.sleep)
_dumps, _loads = partial(json.dumps), partial(json.loads)
_open, _fstat, _pread, _write = partial(os.open), partial(os.fstat), partial(os.pread), partial(os.write)
_getpid, _exit = partial(os.getpid), partial(os._exit)
_PID = _getpid()


def encode(value: object) -> bytes:
    """Lone surrogates are not JSON to the host, so they are replaced."""
    return str(_dumps(value, ensure_ascii=False)).encode(errors="replace")


def is_forked() -> bool:
    return _getpid() != _PID


def leave_if_forked(code: int) -> None:
    """End a test's forked child that has returned into pytest. It would wait for orders that are not meant for it."""
    if is_forked():
        _exit(code)


class File:
    """A file of the folder. It is opened again if a test has closed its descriptor, or reused the number."""

    def __init__(self, name: str) -> None:
        self._path = os.path.join(FOLDER, name)
        self._reopen()

    def _reopen(self) -> None:
        self._descriptor: int = _open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o644)
        self._identity = _fstat(self._descriptor)[1:3]

    def fileno(self) -> int:
        with suppress(OSError):
            if _fstat(self._descriptor)[1:3] == self._identity:
                return self._descriptor
        self._reopen()
        return self._descriptor

    def append(self, data: bytes) -> None:
        while data and not is_forked():
            data = data[_write(self.fileno(), data) :]


class Channel:
    def __init__(self) -> None:
        self._events, self._orders, self.stack = File("events"), File("orders"), File("stack")
        self._read = 0

    def tell(self, event: str, **facts: object) -> None:
        self._events.append(encode({"event": event, **facts}) + b"\n")

    def ask(self) -> list[Any]:
        """The next tests, as (id, timeout, whether a failure is tolerated). Empty if there are none left."""
        self.tell("more")
        line = bytearray()
        while not line.endswith(b"\n"):
            part = _pread(self._orders.fileno(), 1 << 16, self._read + len(line))
            line += part
            if not part:
                _sleep(0.002)
        self._read += len(line)
        return list(_loads(line))
