"""Failing a GPU target's build when the wheel has no code for the GPU, and saying why that is likely to be."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline import devices
from pipeline.common.errors import WorkFailed
from pipeline.devices.base import GpuBuild
from pipeline.model.build_record import BuildRecord
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.results import few
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static import gpu_archs
from pipeline.steps.check.static.subject import Subject
from pipeline.steps.context import StepContext
from pipeline.steps.wheel import switches
from pipeline.steps.wheel.device_sources import DeviceSources
from pipeline.steps.wheel.hooks import Observed

_ARCHITECTURE_FLAG = re.compile(r"(?<!\S)--?(?:gencode|generate-code|arch|gpu-architecture|offload-arch)[ =]\S+")


def require(
    context: StepContext, package: Package, device_sources: DeviceSources, observed: Observed, backend: str
) -> str | None:
    """Returns what device code the wheel has, in a few words."""
    archs = context.inputs.target.archs
    # Whether every kernel has every architecture is for a check step to judge.
    result = gpu_archs.check(Subject(package, CheckStep(archs=archs, partial_archs=archs)))
    if result.status == "passed":
        return result.detail.splitlines()[0]
    build, record = devices.get(context.inputs.target.device).BUILD, context.build_record()
    assert build
    if result.facts.get("source_files"):
        headline = f"{package.path.name} lacks code for the target's `archs`: {result.detail}"
        raise WorkFailed("\n".join([headline, *_own_architectures(record, build, result.facts)]))
    if not (sources := device_sources.of_the_wheel(record)):
        return None
    raise WorkFailed(
        "\n".join(
            [
                f"{package.path.name} has no {build.name} code, although it has device sources ({few(sources)}).",
                *_likely_cause(context, record, sources, build, observed, backend),
                "If the project compiles them at run time, or they are not for this wheel, set "
                f"`require-device-code = false` under [steps.{context.inputs.id.name}].",
            ]
        )
    )


def _own_architectures(record: BuildRecord, build: GpuBuild, facts: dict[str, Any]) -> Iterator[str]:
    # From the end, because a build tool first tries the compiler with the target's architectures.
    commands = (" ".join(each.flags) for each in reversed(record.compiles) if each.sources)
    flags = next(filter(None, map(_ARCHITECTURE_FLAG.findall, commands)), [])
    how = f"hard-codes its own architectures ({' '.join(flags)})" if flags else "chose its own architectures"
    yield f"The build {how}. Let it take the target's, which it gets as {build.architecture_variables}."
    named = {arch: f"{arch}f" if f"{arch}f" in facts["family"] else arch for arch in facts["sass"]}
    built = [f"{name}+PTX" if arch in facts["ptx"] else name for arch, name in named.items()]
    if built := built + facts["musa"] + facts["hip"]:
        yield f"Or give the target those that it builds: archs = {json.dumps(built)}"


def _likely_cause(
    context: StepContext, record: BuildRecord, sources: Sequence[str], build: GpuBuild, observed: Observed, backend: str
) -> Iterator[str]:
    inputs, step = context.inputs, context.inputs.id.name
    if left_out := [source for source in sources if source in inputs.left_out_of_sdist]:
        yield f"The likely cause: its sdist lacks {few(left_out)}. Add that to the sdist, as with MANIFEST.in."
    elif observed.torch and build.torch_attribute and not observed.torch_toolkit:
        yield f"The likely cause: torch {observed.torch} is not a {build.name} build. Put one into the target's image."
    elif observed.asked_for_gpu:
        yield (
            f"The likely cause: {observed.asked_for_gpu} asked {build.torch_module}.is_available(), which is false "
            f"while building. Set `assume-gpu = true` under [steps.{step}]."
        )
    else:
        yield (
            f"The likely cause: the build has a switch of its own for {build.name}, besides "
            f"{', '.join(build.switches)}. Set it in `env` or `config-settings` under [steps.{step}]."
        )
    given = [*inputs.env, *build.switches, *build.compiler_variables]
    if lines := switches.for_gpu_code(record.switches, inputs.target.device, given, backend):
        yield f"The build consulted these switches. Add the one that fits under [steps.{step}]:"
        yield from (f"  {line}" for line in lines)
