"""No accelerator."""

from collections.abc import Sequence

from pipeline.devices.base import EngineFacts, Gpu, GpuAssignment
from pipeline.devices.vendors import gpu_variables

HAS_GPUS = False
BUILD = None


def architecture(spelling: str) -> str:
    raise ValueError("a cpu target has no GPU architectures")


def build_environment(archs: Sequence[str]) -> dict[str, str]:
    return {}


def find() -> list[Gpu]:
    return []


def assign(gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
    return GpuAssignment(env=gpu_variables(gpus))


def verification_script(gpus: Sequence[Gpu]) -> str:
    return "true"
