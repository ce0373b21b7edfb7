"""Naming the process that owns a container, so that a later run can tell whether it is still alive."""

import os
import socket
from contextlib import suppress
from pathlib import Path


def _place() -> tuple[str, str]:
    """The machine, and the set of process ids that we see. Where there is no /proc, ids are taken as they are."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot, os.readlink("/proc/self/ns/pid")
    return socket.gethostname(), ""


def _birth(pid: int) -> str | None:
    """What tells a process from a later one with its id. None if it has ended."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else fields[18]
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    return ""


def identity(pid: int | None = None) -> str:
    pid = pid or os.getpid()
    return " ".join([socket.gethostname(), *_place(), str(pid), _birth(pid) or ""])


def is_dead(owner: str) -> bool:
    """True only where we can see that it is: an owner in another container may well be alive."""
    try:
        host, boot, namespace, pid, birth = owner.split(" ")
    except ValueError:
        return False
    if boot != _place()[0]:
        return host == socket.gethostname()
    return namespace == _place()[1] and _birth(int(pid)) not in (birth, "")
