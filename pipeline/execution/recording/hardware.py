"""What a failure may owe to its machine."""

import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pipeline import devices
from pipeline.common import machine
from pipeline.common.errors import PipelineError


def describe(used: Iterable[str]) -> dict[str, str]:
    """`used` are the devices of the run's targets."""
    facts = {
        "architecture": platform.machine(),
        "system": f"{platform.system()} {platform.release()}",
        "cores": str(machine.usable_cpus()),
        "memory": f"{machine.usable_memory_bytes() / (1 << 30):.0f} GiB",
    }
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            facts["processor"] = model[1]
    with suppress(metadata.PackageNotFoundError):
        facts["nox-pipeline"] = metadata.version("nox-pipeline")
    for name in sorted(set(used)):
        if (device := devices.get(name)).HAS_GPUS:
            with suppress(PipelineError):
                facts[f"{name} GPUs"] = ", ".join(gpu.name or "unnamed" for gpu in device.find()) or "none"
    return facts
