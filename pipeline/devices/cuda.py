"""NVIDIA GPUs."""

import re
from collections.abc import Sequence

from pipeline.devices.base import EngineFacts, Gpu, Handover

HAS_GPUS = True

_ARCHITECTURE = re.compile(r"(?:sm_?)?([1-9]\d?)\.?(\d)([af]?)\s*(\+\s*ptx)?", re.IGNORECASE)


def architecture(spelling: str) -> str:
    """`80`, `90a` or `90+PTX`: machine code for that architecture, and with +PTX also code for later ones."""
    if not (match := _ARCHITECTURE.fullmatch(spelling.strip())):
        raise ValueError(f'{spelling!r} is not a CUDA architecture such as 80, "8.0", "sm_80", "90a" or "9.0+PTX"')
    major, minor, variant, ptx = match.groups()
    return f"{major}{minor}{variant.lower()}{'+PTX' if ptx else ''}"


def build_environment(archs: Sequence[str]) -> dict[str, str]:
    if not archs:
        return {}
    return {
        "CUDAARCHS": ";".join(a.removesuffix("+PTX") if a.endswith("+PTX") else f"{a}-real" for a in archs),
        "TORCH_CUDA_ARCH_LIST": ";".join(re.sub(r"^(\d+)(\d)", r"\1.\2", a) for a in archs),
    }


def find() -> list[Gpu]:
    return []


def handover(gpus: Sequence[Gpu], engine: EngineFacts | None) -> Handover:
    return Handover()
