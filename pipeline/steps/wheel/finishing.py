"""What is done to a wheel after the backend's build: the host's side of `agent/wheel_finish.py`."""

import json
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.build_record import parts_of
from pipeline.steps.check import torch_version
from pipeline.steps.check.packages import open_package
from pipeline.steps.check.packages.model import LIBRARY_NAME, Package
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static import dependencies, licenses, platform_tag, providers
from pipeline.steps.check.static.subject import Subject
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.wheel.settings import WheelStep
from pipeline.storage.files import read_inside, remove


def open_wheel(context: StepContext, wheel: Path) -> Package:
    remove(folder := context.scratch / "unpacked")
    try:
        return open_package(wheel, folder)
    except ConfigError as error:
        raise WorkFailed(str(error)) from None


def finish(
    context: StepContext, step: WheelStep, package: Package, build_requirements: Sequence[str], torch: str | None
) -> Package:
    """Replaces the wheel in the step's results with the labelled, stripped and repaired one, and returns that.

    `torch` is the version that the build had installed.
    """
    options = [f"--requirement={line}" for line in _torch_requirement(context, package, torch)]
    options += [f"--local-version={step.local_version}"] if step.local_version else []
    options += ["--split-debug"] if step.split_debug else []
    if platform := context.inputs.target.platform:
        subject = Subject(package, CheckStep(platform_tag=f"{platform}_{package.machine}"))
        _require_old_symbols(subject)
        if suppliers := _likely_suppliers(subject):
            context.require([*build_requirements, *suppliers])
        options += [f"--platform={platform}", *(f"--driver={glob}" for glob in providers.gpu_libraries())]
        options += [f"--needed-step={context.inside(folder)}" for folder in context.needed.values()]
        options.append(f"--sources={context.inside(_sources_of_libraries(context))}")
    if not options:
        return package
    answer = context.scratch / "finished"
    script = ["python", "-u", f"{AGENT}/wheel_finish.py"]
    context.call([*script, context.inside(package.path), context.inside(answer), *options])
    finished = open_wheel(context, context.out / Path(read_inside(context.root, answer).decode()).name)
    if licenses.bundled(finished) and (result := licenses.check(Subject(finished, CheckStep()))).status != "passed":
        context.log(f"warning: {result.detail}")
    return finished


def _sources_of_libraries(context: StepContext) -> Path:
    """A file from which the repair learns whose code a library is that this step or a needed one compiled."""
    by_output = context.build_record(with_needed=True).by_output()
    sources = {
        digest: [path for part in parts_of(link, by_output) for path in part.sources]
        for digest, link in by_output.items()
        if any(map(LIBRARY_NAME.search, link.outputs))
    }
    remove(file := context.scratch / "sources.json")
    file.write_text(json.dumps(sources))
    return file


def _torch_requirement(context: StepContext, package: Package, torch: str | None) -> list[str]:
    """The line to add, if the wheel works only with this version of torch and does not say so."""
    if not (library := torch_version.tied_library(package)):
        return []
    why = f"{library.path} uses PyTorch's C++ interface, which changes with each release"
    if torch:
        for line in torch_version.requirements(package):
            if not line.specifier.contains(torch, prereleases=True):
                raise WorkFailed(f"{why}. It was built against torch {torch}, but the wheel requires {line}.")
    if torch_version.is_bound(package):
        return []
    if not torch:
        raise WorkFailed(
            f"{why}. No torch was installed to tell the version, so add torch==VERSION to its dependencies."
        )
    context.log(f"the wheel now requires {(pin := f'torch=={Version(torch).public}')}: {why}")
    return [pin]


def _require_old_symbols(subject: Subject) -> None:
    """auditwheel would refuse such a wheel too, but it names neither the file nor the symbols."""
    result = platform_tag.check(subject)
    if result.status == "failed":
        raise WorkFailed(
            f"{subject.package.path.name} does not fit the target's `platform`: {result.detail}\n"
            "Compile all of it with the image's `cc` and `c++`, and link no static library that was built elsewhere."
        )


def _likely_suppliers(subject: Subject) -> list[str]:
    """The wheel's requirements whose names suggest that they hold a library that it needs.

    They are only installed for that. Their lists of files then decide what is left out of the wheel.
    """
    origins = {origin for needs in dependencies.listing(subject).values() for origin in needs.values()}
    lines = subject.package.metadata.requires_dist
    return [line for line in lines if dependencies.DEPENDENCY + canonicalize_name(Requirement(line).name) in origins]
