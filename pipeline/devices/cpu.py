"""No accelerator."""

from collections.abc import Sequence

from pipeline.devices.base import EngineFacts, Gpu, Handover
from pipeline.devices.vendors import announce

HAS_GPUS = False
BUILD = None


def architecture(spelling: str) -> str:
    raise ValueError("a cpu target has no GPU architectures")


def build_environment(archs: Sequence[str]) -> dict[str, str]:
    return {}


def find() -> list[Gpu]:
    return []


def handover(gpus: Sequence[Gpu], engine: EngineFacts | None) -> Handover:
    return Handover(env=announce(gpus))


def confirm(gpus: Sequence[Gpu]) -> str:
    return "true"
