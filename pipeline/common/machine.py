"""This machine's kind of processor, and how many CPUs and how much memory its cgroups let this process use."""

import hashlib
import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path


def _limits(controller: str, name: str, root: Path) -> Iterator[list[str]]:
    """The fields of a cgroup file, for our group and each ancestor. An empty controller means cgroup v2."""
    if not (listing := root / "proc/self/cgroup").exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                file = root / "sys/fs/cgroup" / controller / folder.relative_to("/") / name
                if file.exists():
                    yield file.read_text().split()


def usable_cpus(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    old = zip(_limits("cpu", "cpu.cfs_quota_us", root), _limits("cpu", "cpu.cfs_period_us", root), strict=True)
    quotas = [*_limits("", "cpu.max", root), *(quota + period for quota, period in old)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory_bytes(root: Path = Path("/")) -> int:
    limits = [*_limits("", "memory.max", root), *_limits("memory", "memory.limit_in_bytes", root)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def architecture() -> str:
    """As Linux, and so a container, names it. macOS says arm64 for aarch64."""
    return platform.machine().replace("arm64", "aarch64")


def processor(root: Path = Path("/")) -> str:
    """A hash of its model and features, which is all that `-march=native` depends on."""
    listing = root / "proc/cpuinfo"
    text = listing.read_text(errors="replace") if listing.exists() else ""
    facts = {*re.findall(r"(?m)^(?:vendor_id|cpu family|model|flags|Features|CPU implementer|CPU part)\s*:.*", text)}
    return hashlib.sha256(repr(sorted(facts) or os.uname().nodename).encode()).hexdigest()[:16]
