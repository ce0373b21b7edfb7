"""What is known of a runtime without importing it."""

from dataclasses import dataclass

from pipeline.common.registry import RUNTIMES


@dataclass(frozen=True, kw_only=True)
class RuntimeType:
    implementation: str
    """Its subclass of `Runtime`, as `module:Class`."""
    in_container: bool
    """Whether a command sees its workspace at /pipeline, has read-only mounts, and can be denied the network."""
    builds_images: bool
    """Whether a step gets the system packages of its Dockerfile, and not those of the machine."""
    limits_memory: bool = False
    """Whether it holds a step to its `memory`."""
    builder: str | None = None
    """The runtime that builds its images, if it only takes them from that one."""
    starts_in_image: bool = False
    """Whether a CI job must be started in the image of its steps."""


def runtime_type(name: str) -> RuntimeType:
    found: RuntimeType = RUNTIMES.load(name)
    return found
