"""What Podman's Docker socket needs besides."""

import re
import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker.errors
from docker import APIClient, types

_MOST = {"nofile": (resource.RLIMIT_NOFILE, 1 << 20), "nproc": (resource.RLIMIT_NPROC, 1 << 15)}
"""What Podman can grant: it may lower its own limit of processes this far."""

_MARK = "/tmp/.out-of-memory"
_COUNTERS = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
WATCH_MEMORY = (
    "/bin/bash",
    "-c",
    f'"$@"; code=$?; /bin/grep -qs "^oom_kill [1-9]" {_COUNTERS} && : >{_MARK}; exit $code',
    "-",
)
"""Goes before a command. Podman 4 does not report a kill for memory, but the container's cgroup counts it."""


def ulimits() -> list[types.Ulimit]:
    """Its defaults can lie above the machine's hard limits."""
    limits = []
    for name, (kind, most) in _MOST.items():
        hard = min(limit for limit in (resource.getrlimit(kind)[1], most) if limit != resource.RLIM_INFINITY)
        limits.append(types.Ulimit(name=name, soft=hard, hard=hard))
    return limits


@contextmanager
def plain_mounts(mounts: Sequence[types.Mount]) -> Iterator[None]:
    """Podman reads a mount as a line of CSV, so a path that would break that line is given through a link."""
    with ExitStack() as stack:
        for mount in (mount for mount in mounts if re.search(r'[,"\n]', mount["Source"])):
            (link := Path(stack.enter_context(tempfile.TemporaryDirectory()), "source")).symlink_to(mount["Source"])
            mount["Source"] = str(link)
        yield


def ran_out_of_memory(api: APIClient, container: str) -> bool:
    try:
        return any(list(api.get_archive(container, _MARK)[0]))
    except docker.errors.NotFound:
        return False
