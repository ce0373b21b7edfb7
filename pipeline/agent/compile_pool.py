"""Cores and memory that compiles share, and the queue for them.

All that a pool knows is in locks on ranges of one file, whose content is never used. The kernel drops a process's locks
however it ends, so nothing stays reserved. A lock's position gives a column and a ticket, and its length the mebibytes.
"""

from __future__ import annotations

import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MACHINE_FILE = "/dev/full"
"""Every Linux machine has it, every user may lock it, and it stores nothing. Containers get the host's."""
GROUPS = 1 << 11
"""How many pools one file has room for."""
MORE_ROOM = 1.5
"""What a compile asks for after it was short of memory, as a multiple of what it had."""

_WAITING, _RESERVED, _USED, _TURN = range(4)
_ROW = 1 << 20
_COLUMN = _ROW << 30
_FIND_LOCK, _LOCK, _WAIT_AND_LOCK = 36, 37, 38
"""F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW, which Python 3.8 does not name."""
_FLOCK = struct.Struct("hhqqi4x")
_USABLE_SHARE = 0.95
"""The rest is for the kernel, for the programs' own code, and for growth between two measurements."""


def may_start(ticket: int, waiting: dict[int, int], running: dict[int, int], cores: int, memory: int) -> bool:
    """Both tables give memory by ticket. One compile can always run, however large it is.

    A compile passes an earlier one only if that will still fit once the compiles before it have ended.
    """
    running = dict(running)
    passed: list[int] = []
    for each, need in sorted(waiting.items()):
        fits = not running or (len(running) < cores and sum(running.values()) + need <= memory)
        delays = any(
            waiting[earlier] + need + sum(size for other, size in running.items() if other > earlier) > memory
            for earlier in passed
        )
        if each == ticket:
            return fits and not delays
        if fits and not delays:
            running[each] = need
        else:
            passed.append(each)
    return False


class Pool:
    """One compile's view of a pool. Memory is in mebibytes. `free_memory` asks the kernel how much is left now."""

    def __init__(self, path: str, group: int, cores: int, memory: int, free_memory: Callable[[], int]) -> None:
        self._file = os.open(path, os.O_RDWR)
        self._start, self._cores, self._memory, self._free_memory = group * 4 * _COLUMN, cores, memory, free_memory
        self._ticket = self._need = 0

    def enter(self, need: int) -> None:
        """Wait for a core and for that much memory."""
        self._need = need
        with self._turn():
            self._ticket = 1 + max([0, *self._others(_WAITING), *self._others(_RESERVED), *self._others(_USED)])
            self._set(_WAITING, need)
        while True:
            with self._turn():
                waiting, running = {**self._others(_WAITING), self._ticket: need}, self._others(_RESERVED)
                capacity = self._capacity(sum(self._others(_USED).values()))
                if may_start(self._ticket, waiting, running, self._cores, capacity):
                    self._set(_RESERVED, need)
                    self._set(_WAITING, 0)
                    return
            ahead = sum(ticket < self._ticket for ticket in waiting)
            time.sleep(0.01 + 0.003 * ahead)

    def report(self, used: int, *, is_stalled: bool) -> None:
        """A stalled compile lets others start, since it may be waiting for one of them."""
        self._set(_USED, max(used, 1))
        self._set(_RESERVED, 0 if is_stalled else max(used, self._need))

    def must_give_way(self, used: int, growth: float = 0) -> bool:
        """Whether the memory is too little for this compile and the earlier ones. The earliest never gives way.

        One that has far outgrown its estimate counts with its `growth` in a second, since a late kill wastes more.
        """
        others = self._others(_USED)
        earlier = sum(size for ticket, size in others.items() if ticket < self._ticket)
        soon = min(used + growth, used * MORE_ROOM) if used > self._need * MORE_ROOM else used
        return earlier > 0 and earlier + soon > self._capacity(used + sum(others.values()))

    def close(self) -> None:
        os.close(self._file)

    def _capacity(self, used_by_compiles: int) -> int:
        """What other programs leave for compiles."""
        return int(min(self._memory, self._free_memory() + used_by_compiles) * _USABLE_SHARE)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._call(_WAIT_AND_LOCK, fcntl.F_WRLCK, _TURN * _COLUMN, 1)
        try:
            yield
        finally:
            self._call(_LOCK, fcntl.F_UNLCK, _TURN * _COLUMN, 1)

    def _set(self, column: int, size: int) -> None:
        start, size = column * _COLUMN + self._ticket * _ROW, min(size, _ROW - 1)
        if size:
            self._call(_LOCK, fcntl.F_WRLCK, start, size)
        self._call(_LOCK, fcntl.F_UNLCK, start + size, _ROW - size)

    def _others(self, column: int) -> dict[int, int]:
        """By ticket. The kernel names one lock in a range at a time, in any order."""
        found, ranges = {}, [(0, _COLUMN // _ROW)]
        while ranges:
            first, end = ranges.pop()
            if first < end:
                at = column * _COLUMN + first * _ROW
                kind, _, start, size, _ = self._call(_FIND_LOCK, fcntl.F_WRLCK, at, (end - first) * _ROW)
                if kind != fcntl.F_UNLCK:
                    ticket = start % _COLUMN // _ROW
                    found[ticket] = size
                    ranges += [(first, ticket), (ticket + 1, end)]
        return found

    def _call(self, command: int, kind: int, start: int, size: int) -> tuple[int, ...]:
        request = _FLOCK.pack(kind, os.SEEK_SET, self._start + start, size, 0)
        return _FLOCK.unpack(fcntl.fcntl(self._file, command, request))
