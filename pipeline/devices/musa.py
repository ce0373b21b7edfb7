"""Moore Threads GPUs."""

import re
from collections.abc import Sequence

from pipeline.devices.base import EngineFacts, Gpu, Handover

HAS_GPUS = True

_ARCHITECTURE = re.compile(r"(?:mp_?)?([1-9])\.?(\d)", re.IGNORECASE)


def architecture(spelling: str) -> str:
    if not (match := _ARCHITECTURE.fullmatch(spelling.strip())):
        raise ValueError(f'{spelling!r} is not a MUSA architecture such as 22, "2.2" or "mp_22"')
    return "".join(match.groups())


def build_environment(archs: Sequence[str]) -> dict[str, str]:
    if not archs:
        return {}
    return {
        "TORCH_MUSA_ARCH_LIST": ";".join(archs),
        "MUSA_ARCH": archs[0],  # Older builds take one architecture.
        "MUSA_ARCH_FLAGS": " ".join(f"--offload-arch=mp_{arch}" for arch in archs),
    }


def find() -> list[Gpu]:
    return []


def handover(gpus: Sequence[Gpu], engine: EngineFacts | None) -> Handover:
    return Handover()
