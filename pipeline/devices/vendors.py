"""What the GPU vendors' modules have in common."""

import os
import subprocess
from collections.abc import Callable, Sequence

from pipeline.common.errors import MachineError
from pipeline.devices.base import Gpu

_PATIENCE = 60


def tool_output(*argv: str) -> str:
    """What a vendor's tool prints. Its exit code says little: it fails with no GPU, and with one bad GPU of eight."""
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=_PATIENCE).stdout
    except FileNotFoundError:
        return ""
    except subprocess.TimeoutExpired:
        raise MachineError(f"{argv[0]} gave no answer in {_PATIENCE} s. The GPU driver may be stuck.") from None


def visible(gpus: list[Gpu], variable: str, uuid: Callable[[Gpu], str]) -> list[Gpu]:
    """Those that the variable names by index or by the start of a UUID. As for CUDA, a bad entry ends the list."""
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


def gpu_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables that tell a command its GPUs, whoever made them."""
    return {"PIPELINE_GPUS": str(len(gpus)), "PIPELINE_GPU_IDS": ",".join(gpu.id for gpu in gpus)}
