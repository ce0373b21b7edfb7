"""Identifies the process that owns a container, so that a later run can tell whether it is still alive."""

import os
import socket
from contextlib import suppress
from pathlib import Path


def _boot_and_namespace() -> tuple[str, str]:
    """The boot id and the pid namespace. Without /proc, the host name and ""."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot, os.readlink("/proc/self/ns/pid")
    return socket.gethostname(), ""


def _start_time(pid: int) -> str | None:
    """The process's start time, since ids are reused. None if it has ended, and "" if the time is unknown."""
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


def identity() -> str:
    pid = os.getpid()
    return " ".join([socket.gethostname(), *_boot_and_namespace(), str(pid), _start_time(pid) or ""])


def is_dead(owner: str) -> bool:
    """True only if the owner is known to have ended. One in another pid namespace cannot be checked."""
    try:
        host, boot, namespace, pid, started = owner.split(" ")
    except ValueError:
        return False
    if boot != _boot_and_namespace()[0]:
        return host == socket.gethostname()
    return namespace == _boot_and_namespace()[1] and _start_time(int(pid)) not in (started, "")
