"""What the rest of the program knows about a device."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Gpu:
    device: str
    id: str
    """What the vendor's tools call it: a UUID where there is one, or else the index."""
    name: str = ""
    index: str = ""
    """Its number in the vendor's listing."""


@dataclass(frozen=True)
class EngineFacts:
    """What a container engine offers for handing devices over."""

    runtimes: frozenset[str] = frozenset()
    cdi: bool = False


@dataclass(frozen=True)
class GpuAssignment:
    """How a container, or a host process, gets exactly some GPUs."""

    env: dict[str, str] = field(default_factory=dict)
    runtime: str | None = None
    driver: str | None = None
    """The driver of the engine's device request, if one is made."""
    ids: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GpuBuild:
    """How projects build code for a GPU, on a machine that has none."""

    name: str
    compiler: str
    source_suffixes: tuple[str, ...]
    switches: dict[str, str]
    """The variables with which projects are told to build device code."""
    architecture_variables: str
    torch_module: str
    """The module whose `is_available()` a setup.py asks."""
    torch_attribute: str | None = None
    """The attribute of `torch.version` that names the toolkit which this torch was built for."""


class Device(Protocol):
    """A module of this package."""

    HAS_GPUS: bool
    BUILD: GpuBuild | None

    def architecture(self, spelling: str) -> str:
        """The one spelling of an architecture. Raises ValueError for anything else."""

    def build_environment(self, archs: Sequence[str]) -> dict[str, str]:
        """The variables that tell build tools the architectures."""

    def find(self) -> list[Gpu]:
        """The GPUs that this process may use."""

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        """Show these GPUs, which may be none, and hide all others. `engine` is None for the host runtime."""

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        """Bash that fails, saying why, unless it runs where these GPUs are. An engine can ignore a request."""
