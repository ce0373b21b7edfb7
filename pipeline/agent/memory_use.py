"""What Linux says about memory and about a compiler's processes. Sizes are in mebibytes."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from .compile_description import read

UNLIMITED = 1 << 30
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)
"""Versions 2 and 1, as a container sees its own: the folder, the limit, and the uses that the kernel cannot drop."""


def _counter(text: bytes, name: str) -> int:
    return int((b"\n" + text).partition(f"\n{name} ".encode())[2].split(None, 1)[0])


def free_on_machine() -> int:
    with suppress(OSError, IndexError):
        return _counter(read("/proc/meminfo"), "MemAvailable:") >> 10
    return UNLIMITED


def free_in_container(limit: int) -> int:
    """A cgroup with another limit is not the step's own, and says nothing about it."""
    for folder, limit_file, uses in _CGROUPS:
        with suppress(OSError, ValueError, IndexError):
            if int(read(f"{folder}/{limit_file}")) >> 20 == limit:
                statistics = read(f"{folder}/memory.stat")
                return limit - (sum(_counter(statistics, name) for name in uses) >> 20)
    return UNLIMITED


def kills_for_memory() -> int:
    """On the whole machine, at a container's limit too. A compiler's driver hides by which signal its child ended."""
    with suppress(OSError, IndexError):
        return _counter(read("/proc/vmstat"), "oom_kill")
    return 0


def set_kill_priority(score: bytes) -> bytes:
    """For this process and those that it starts. Returns the score that it had."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "r+b", buffering=0) as file:
        before = file.read()
        os.pwrite(file.fileno(), score, 0)
        return before
    return score


def _with_descendants(process: int) -> list[int]:
    found = [process]
    for each in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{each}/task"):
                found += map(int, read(f"/proc/{each}/task/{thread}/children").split())
    return found


def measure(process: int) -> tuple[int, int]:
    """The memory and the processor ticks of it and its descendants. Mapped files do not count."""
    pages = ticks = 0
    for each in _with_descendants(process):
        with suppress(OSError):
            _, resident, mapped = map(int, read(f"/proc/{each}/statm").split()[:3])
            pages += resident - mapped
            ticks += sum(map(int, read(f"/proc/{each}/stat").rpartition(b")")[2].split()[11:15]))
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20, ticks


def kill_with_descendants(process: int) -> None:
    """They are all stopped first, so that none starts another that would outlive them."""
    stopped: set[int] = set()
    while new := {*_with_descendants(process)} - stopped:
        _send(signal.SIGSTOP, new)
        stopped |= new
    _send(signal.SIGKILL, stopped)


def _send(number: int, processes: set[int]) -> None:
    for each in processes:
        with suppress(ProcessLookupError):
            os.kill(each, number)
