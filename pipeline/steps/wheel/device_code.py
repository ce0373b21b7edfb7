"""Failing a GPU target's build when the wheel has no code for the GPU, and saying why that is likely to be."""

import os
from pathlib import Path

from pipeline.common.errors import WorkFailed
from pipeline.devices.base import GpuBuild
from pipeline.steps.check.packages import open_package
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static import gpu_archs
from pipeline.steps.check.static.subject import Subject
from pipeline.steps.context import StepContext
from pipeline.steps.wheel.hooks import Observed
from pipeline.storage.files import walk


def sources(context: StepContext, build: GpuBuild) -> list[str]:
    """The device sources of the project, or of the upstream in which the step starts. Call it before the build."""
    tree = context.src
    if not context.workdir.is_relative_to(tree):
        tree = context.root.joinpath(*context.workdir.relative_to(context.root).parts[:2])
    found = walk(tree, lambda path: os.path.basename(path) == ".git" or tree / path in context.kept)
    return sorted(path for path, _ in found if path.endswith(build.source_suffixes))


def require(context: StepContext, wheel: Path, found: list[str], build: GpuBuild, observed: Observed) -> str:
    """Returns what device code the wheel has, in a few words. `found` are the project's device sources."""
    step, archs = context.inputs.id.name, context.inputs.target.archs
    # Whether every kernel has every architecture is for a check step to judge.
    settings = CheckStep(archs=archs, partial_archs=archs)
    result = gpu_archs.check(Subject(open_package(wheel, context.scratch / "unpacked"), settings))
    if result.status == "passed":
        return result.detail.splitlines()[0]
    if result.facts.get("source_files"):
        cause = (
            "The build chose its own architectures. Let it take the target's, which it gets as "
            f"{build.architecture_variables}, or set `archs` to those that it builds."
        )
        raise WorkFailed(f"{wheel.name} lacks code for the target's `archs`: {result.detail}\n{cause}")
    more = f" and {len(found) - 1} more" * (len(found) > 1)
    raise WorkFailed(
        f"{wheel.name} has no {build.name} code, although the project has device sources ({found[0]}{more}).\n"
        f"{_likely_cause(step, build, observed)}\n"
        f"If the project compiles them at run time, set `require-device-code = false` under [steps.{step}]."
    )


def _likely_cause(step: str, build: GpuBuild, observed: Observed) -> str:
    if observed.torch and build.torch_attribute and not observed.torch_toolkit:
        return f"The likely cause: torch {observed.torch} is not a {build.name} build. Put one into the target's image."
    if observed.asked_for_gpu:
        return (
            f"The likely cause: {observed.asked_for_gpu} asked {build.torch_module}.is_available(), which is false "
            f"while building. Set `assume-gpu = true` under [steps.{step}]."
        )
    return (
        f"The likely cause: the build has a switch of its own for {build.name}, besides {', '.join(build.switches)}. "
        f"Set it in `env` or `config-settings` under [steps.{step}]."
    )
