"""What the GPU vendors' modules have in common."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.devices.base import Gpu

_TIMEOUT = 60
DEVICE_FOLDER = Path("/dev")


def tool_output(*argv: str) -> str:
    """A vendor tool's output. Its exit code is ignored: it also fails with no GPU, or with one bad GPU of eight."""
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT).stdout
    except FileNotFoundError:
        return ""
    except subprocess.TimeoutExpired:
        raise MachineError(f"{argv[0]} gave no answer in {_TIMEOUT} s. The GPU driver may be stuck.") from None


def visible(gpus: list[Gpu], variable: str, uuid: Callable[[Gpu], str]) -> list[Gpu]:
    """The GPUs that the variable lists by index or UUID prefix. As in CUDA, an invalid entry ends the list."""
    if variable not in os.environ:
        return gpus
    chosen: list[Gpu] = []
    for word in (part.strip() for part in os.environ[variable].split(",")):
        if word.isdecimal():
            named = [gpu for gpu in gpus if int(gpu.index) == int(word)]
        else:
            named = [gpu for gpu in gpus if word and uuid(gpu).startswith(word)]
        if len({gpu.index for gpu in named}) != 1:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def device_groups(*patterns: str) -> tuple[int, ...]:
    """The groups other than root's that own these nodes in /dev or a render node, usually `video` and `render`."""
    nodes = [node for pattern in (*patterns, "dri/*") for node in DEVICE_FOLDER.glob(pattern) if node.exists()]
    return tuple(sorted({node.stat().st_gid for node in nodes} - {0}))
