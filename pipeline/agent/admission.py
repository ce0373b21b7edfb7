"""Starts a compile when its step and the machine have room for it, and runs it again if memory runs out."""

from __future__ import annotations

import json
import os
import re
import signal
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from . import memory_use
from .compile_description import LOG, ONLY_PREPROCESSES, SOURCES, append, code_digest, expanded, read
from .compile_pool import MACHINE_FILE, MORE_ROOM, Pool

LIMITS, PEAKS, EVENTS = "scratch/compile-limits.json", "scratch/compile-peaks", "scratch/compile-events"
"""Below the workspace. The host writes the first two, and reads the last."""
RETRIED, GAVE_UP = "was short of memory, and ran again with more room", "was killed for memory, even when it ran alone"

_STALLED_AFTER_SECONDS = 30
_STREAM = re.compile(r"(^|^-o|=)-$|(^|^-\w|[=@,])/(dev/(std|fd/)|proc/)")


def peak_key(name: str) -> str:
    """For a line of PEAKS, which goes on with the mebibytes. `name` is the first source, or else the output."""
    return code_digest(os.fsencode(name))[:16]


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def name_of(command: list[str], root: str) -> str | None:
    """As in the build record. None for a mere question, and for a command that reads or writes a stream.

    Such a command cannot be repeated, and another compiler may be at the other end of its pipe.
    """
    if any(map(_STREAM.search, command)):
        return None
    words = list(expanded(command[1:]))
    paths = [word for word in words if not word.startswith("-")]
    if ONLY_PREPROCESSES & {*words} or any(map(_STREAM.search, words)) or any(map(_is_pipe, paths)):
        return None
    sources = [path for path in paths if path.lower().endswith(SOURCES) and os.path.isfile(path)]
    outputs = [word for before, word in zip(words, words[1:]) if before == "-o"]
    name = next(iter(sources or outputs or filter(os.path.isfile, paths)), None)
    return name and os.path.realpath(name).replace(f"{root}/", "", 1)


def _expected_memory(name: str, root: str) -> int:
    """Its last peak. For a new one, the median of the latest compiles in this build."""
    with suppress(OSError, IndexError):
        return int(read(f"{root}/{PEAKS}").partition(f"{peak_key(name)} ".encode())[2].split(None, 1)[0])
    with suppress(OSError, IndexError), open(f"{root}/{LOG}", "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - (64 << 10)))
        peaks = sorted(map(int, re.findall(rb'"peak_memory": (\d+)', log.read())))
        return peaks[(len(peaks) - 1) // 2] >> 20
    return 0


class Attempt:
    """One run of the compiler."""

    def __init__(self, start: Callable[[], int], pools: list[Pool]) -> None:
        self.gave_way, self._pools, self._most = False, pools, 0
        kills, began = memory_use.kills_for_memory(), time.monotonic()
        usual = memory_use.set_kill_priority(b"1000")  # A compiler can run again, and the build tool cannot.
        child = start()
        memory_use.set_kill_priority(usual)
        self.status, largest_process = self._watch(child)
        self.seconds = time.monotonic() - began
        self.peak_memory = max(largest_process, self._most << 20)
        """In bytes."""
        self.was_killed = self.status != 0 and memory_use.kills_for_memory() > kills
        """It may also have failed while the kernel killed something else. It then fails again."""

    def _watch(self, child: int) -> tuple[int, int]:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        began = time.monotonic()
        last_ticks, last_progress = 0, began
        while not (ended := os.wait4(child, os.WNOHANG))[0]:
            # A look costs a millisecond, and a compile that grows evenly gains a twentieth between two.
            if signal.sigtimedwait([signal.SIGCHLD], min(max((time.monotonic() - began) / 20, 0.1), 1)):
                continue
            used, ticks = memory_use.measure(child)
            self._most = max(self._most, used)
            if ticks != last_ticks:
                last_ticks, last_progress = ticks, time.monotonic()
            for pool in self._pools:
                pool.report(used, is_stalled=time.monotonic() - last_progress > _STALLED_AFTER_SECONDS)
            if any(pool.must_give_way(used, used / (time.monotonic() - began)) for pool in self._pools):
                self.gave_way = True
                memory_use.kill_with_descendants(child)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return ended[1], ended[2].ru_maxrss << 10


def _enter_pools(limits: dict[str, int], root: str, need: int, stack: ExitStack) -> list[Pool]:
    """The step's comes first, so that a compile that its own step holds back is in no other step's way."""
    free_in_step = partial(memory_use.free_in_container, limits["step_memory"])
    entered = []
    for pool_settings in (
        (f"{root}/{LIMITS}", 0, limits["step_cores"], limits["step_memory"], free_in_step),
        (MACHINE_FILE, limits["group"], limits["machine_cores"], limits["machine_memory"], memory_use.free_on_machine),
    ):
        with suppress(OSError):  # The file system has no locks.
            stack.callback((pool := Pool(*pool_settings)).close)
            pool.enter(need)
            entered.append(pool)
    return entered


def run_admitted(command: list[str], root: str, start: Callable[[], int], discard: Callable[[], None]) -> Attempt:
    """Returns the attempt that counts. `start` gives the compiler's process id, and `discard` precedes a repeat."""
    name = None
    with suppress(OSError, ValueError):
        limits, name = json.loads(read(f"{root}/{LIMITS}")), name_of(command, root)
    if not name:
        return Attempt(start, [])
    all_memory = min(limits["step_memory"], limits["machine_memory"])
    need, was_killed_before = max(_expected_memory(name, root), 1), False
    while True:
        with ExitStack() as stack:
            attempt = Attempt(start, _enter_pools(limits, root, min(need, all_memory), stack))
        if not (attempt.gave_way or attempt.was_killed):
            return attempt
        is_hopeless = need >= all_memory and not attempt.gave_way
        append(f"{root}/{EVENTS}", os.fsencode(f"{name} {GAVE_UP if is_hopeless else RETRIED}\n"))
        if is_hopeless:
            return attempt
        discard()
        need = int(max(need, attempt.peak_memory >> 20) * MORE_ROOM) + 1
        if not attempt.gave_way:
            need, was_killed_before = all_memory if was_killed_before else need, True
