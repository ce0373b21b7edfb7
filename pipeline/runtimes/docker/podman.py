"""Workarounds for Podman's Docker-compatible API."""

import re
import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker.errors
from docker import APIClient, types

_HIGHEST_LIMITS = {"nofile": (resource.RLIMIT_NOFILE, 1 << 20), "nproc": (resource.RLIMIT_NPROC, 1 << 15)}
"""The highest limits to request. Podman may have lowered its own process limit to this value."""

_OOM_MARKER = "/tmp/.out-of-memory"
_COUNTERS = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
WATCH_MEMORY = (
    "/bin/bash",
    "-c",
    f'"$@"; code=$?; /bin/grep -qs "^oom_kill [1-9]" {_COUNTERS} && : >{_OOM_MARKER}; exit $code',
    "-",
)
"""A command prefix that creates a marker file after an out-of-memory kill, which Podman 4 does not report."""


def ulimits() -> list[types.Ulimit]:
    """Explicit limits, because Podman's defaults can exceed the machine's hard limits."""
    limits = []
    for name, (kind, highest) in _HIGHEST_LIMITS.items():
        hard = min(limit for limit in (resource.getrlimit(kind)[1], highest) if limit != resource.RLIM_INFINITY)
        limits.append(types.Ulimit(name=name, soft=hard, hard=hard))
    return limits


@contextmanager
def plain_mounts(mounts: Sequence[types.Mount]) -> Iterator[None]:
    """Podman parses a mount as CSV, so a path with a comma, quote or newline is mounted through a link."""
    with ExitStack() as stack:
        for mount in (mount for mount in mounts if re.search(r'[,"\n]', mount["Source"])):
            (link := Path(stack.enter_context(tempfile.TemporaryDirectory()), "source")).symlink_to(mount["Source"])
            mount["Source"] = str(link)
        yield


def ran_out_of_memory(api: APIClient, container: str) -> bool:
    try:
        return any(list(api.get_archive(container, _OOM_MARKER)[0]))
    except docker.errors.NotFound:
        return False
