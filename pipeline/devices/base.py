"""The base class of every device."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.common.errors import MachineError


@dataclass(frozen=True)
class Gpu:
    device: str
    id: str
    """Its UUID if the vendor's tools accept one, or else its index."""
    name: str = ""
    index: str = ""
    """Its number in the vendor's listing."""


@dataclass(frozen=True)
class Capability:
    """What code a GPU can run. A field is None if the vendor's tool does not tell."""

    architecture: str | None = None
    driver: str | None = None
    newest_toolkit: int | None = None
    """The major version that the driver runs, as a step loads it."""


@dataclass(frozen=True)
class EngineFacts:
    """The ways in which a container engine can give GPUs to a container."""

    runtimes: frozenset[str] = frozenset()
    cdi: bool = False
    cdi_devices: frozenset[str] | None = None
    """The full names of the CDI devices that it has found, or None if it does not tell."""


@dataclass(frozen=True)
class GpuAssignment:
    """The variables and engine settings that give a container, or a host process, exactly the chosen GPUs."""

    env: dict[str, str] = field(default_factory=dict)
    runtime: str | None = None
    driver: str | None = None
    """The driver of the engine's device request, if one is made."""
    ids: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()
    """The groups that a user who is not root needs to open the GPUs' device nodes."""
    nodes: tuple[str, ...] = ()
    """The host's device nodes that a container needs, at the same paths."""
    mounts: tuple[str, ...] = ()
    """The host's files and folders that a container needs, read-only and at the same paths."""
    vendor: str | None = None
    """`nvidia` or `amd`, for a runtime that has its own way to pass that vendor's GPUs and driver."""

    def require_paths(self) -> None:
        for path in (*self.nodes, *self.mounts):
            if not os.path.exists(path):
                raise MachineError(f"this machine has no {path}, which a container with this GPU needs")


@dataclass(frozen=True, kw_only=True)
class GpuBuild:
    """What is needed to build code for this kind of GPU on a machine that has none."""

    name: str
    compiler: str
    compiler_variables: dict[str, str]
    """The variables by which build tools find the compiler, each with the path that its value gives."""
    default_compiler: str
    version_pattern: str
    """Finds the toolkit's version in the output of the compiler's `--version`."""
    source_suffixes: tuple[str, ...]
    switches: dict[str, str]
    """The environment variables that tell a project to build its GPU code, such as FORCE_CUDA."""
    architecture_variables: str
    torch_module: str
    """The module whose `is_available()` a setup.py calls to detect the GPU."""
    torch_attribute: str | None = None
    """The attribute of `torch.version` that names the toolkit which this torch was built for."""


def gpu_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables that tell a command which GPUs it has, the same for every vendor."""
    return {"PIPELINE_GPUS": str(len(gpus)), "PIPELINE_GPU_IDS": ",".join(gpu.id for gpu in gpus)}


class Device:
    """By itself, the device with no accelerator."""

    HAS_GPUS = False
    BUILD: GpuBuild | None = None
    FIT_CHECK: str | None = None
    """A class like `GpuFit`, as `module:Class`, that fails a step whose wheels cannot run on the GPUs that it got."""

    def architecture(self, spelling: str) -> str:
        """The canonical form of an architecture, such as "80" for "sm_80". Raises ValueError if it is invalid."""
        raise ValueError("this target's device has no GPU architectures")

    def build_environment(self, archs: Sequence[str]) -> dict[str, str]:
        """The variables that tell build tools the architectures."""
        return {}

    def find(self) -> list[Gpu]:
        """The GPUs that this process may use."""
        return []

    def why_none(self) -> str:
        """If `find` gives none: the error of the tool that lists them, if it had one."""
        return ""

    def count(self, found: int) -> str:
        """How many GPUs were found, for a message."""
        why = "" if found else self.why_none()
        return f"none ({why})" if why else str(found or "none")

    def assign(self, gpus: Sequence[Gpu], engine: EngineFacts | None) -> GpuAssignment:
        """Expose these GPUs, which may be none, and hide all others. `engine` is None where all nodes may be seen."""
        return GpuAssignment(gpu_variables(gpus))

    def verification_script(self, gpus: Sequence[Gpu]) -> str:
        """A bash script that fails unless it sees these GPUs, because an engine can silently ignore a request."""
        return "true"

    def settings(self, *, uses_gpus: bool) -> dict[str, object]:
        """What pipeline.toml says of this device that can affect a step, for its cache key and its receipt."""
        return {}

    def probe_script(self) -> str | None:
        """A quick bash script that fails if the one GPU that it is given is bad."""
        return None

    def kernel_script(self, gpu: Gpu) -> str | None:
        """A bash script that computes something on this GPU, and fails unless the result is right."""
        return self.probe_script()

    def capability(self, gpu: Gpu, probed: str) -> Capability:
        """For `FIT_CHECK`. `probed` is what the GPU's probe printed."""
        return Capability()
