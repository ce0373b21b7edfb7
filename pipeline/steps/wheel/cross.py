"""What a wheel step does differently for a target with `cross`."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.results import few
from pipeline.steps.context import StepContext

_PROGRAMS_OF_IMAGE = ("cmake", "ninja", "patchelf")
"""pip would install these for the target's processor, and a build's shell commands could not start them."""
_RUST_BACKENDS = ("maturin", "setuptools-rust")


def installable(context: StepContext, requirements: Sequence[str]) -> list[str]:
    """The build requirements, without those for which the image's own programs stand in."""
    if not context.inputs.target.emulated:
        return list(requirements)
    names = {line: canonicalize_name(Requirement(line).name) for line in requirements}
    if rust := [name for name in names.values() if name in _RUST_BACKENDS]:
        raise ConfigError(f"the build needs {rust[0]}, and Rust cannot be cross-compiled. Take `cross` off the target")
    if replaced := [line for line in requirements if names[line] in _PROGRAMS_OF_IMAGE]:
        context.log(f"in a cross build, the image's own programs stand in for {', '.join(replaced)}")
    return [line for line in requirements if line not in replaced]


def require_target_code(context: StepContext, package: Package) -> None:
    """A build can still reach the base's own compilers, and the wheel's tag would not show it."""
    machine = context.inputs.target.emulated
    if machine and (others := [each.path for each in package.binaries if machine not in each.machines]):
        raise WorkFailed(
            f"{package.path.name} has binaries that are not for {machine}: {few(others)}. "
            "Compile all of it with the `cc` and `c++` on PATH."
        )
