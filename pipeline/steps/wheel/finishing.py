"""What is done to a wheel after the backend's build: the host's side of `agent/wheel_finish.py`."""

from collections.abc import Sequence
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.steps.check.packages import open_package
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static import dependencies, platform_tag, providers
from pipeline.steps.check.static.subject import Subject
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.wheel.settings import WheelStep
from pipeline.storage.files import open_inside


def finish(context: StepContext, step: WheelStep, wheel: Path, build_requirements: Sequence[str]) -> Path:
    """Replaces the wheel in the step's results with the labelled, stripped and repaired one, and returns that."""
    answer = context.scratch / "finished"
    argv = ["python", "-u", f"{AGENT}/wheel_finish.py", context.inside(wheel), context.inside(answer)]
    argv += [f"--local-version={step.local_version or ''}", *["--split-debug"] * step.split_debug]
    if platform := context.inputs.target.platform:
        subject = _open(context, wheel, platform)
        _require_old_symbols(subject)
        if suppliers := _likely_suppliers(subject):
            context.require([*build_requirements, *suppliers])
        argv += [f"--platform={platform}", *(f"--driver={glob}" for glob in providers.drivers())]
        argv += [f"--needed-step={context.inside(folder)}" for folder in context.needed.values()]
    context.call(argv)
    with open_inside(context.root, answer) as file:
        return context.out / Path(file.read().decode()).name


def _open(context: StepContext, wheel: Path, platform: str) -> Subject:
    try:
        package = open_package(wheel, context.scratch / "as-built")
    except ConfigError as error:
        raise WorkFailed(str(error)) from None
    return Subject(package, CheckStep(platform_tag=f"{platform}_{package.machine}"))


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
    package = subject.package
    origins = {origin for needs in dependencies.listing(subject).values() for origin in needs.values()}
    metadata = next(name for name in package.members if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
    lines = parse_email(package.text(metadata))[0].get("requires_dist", [])
    return [line for line in lines if dependencies.DEPENDENCY + canonicalize_name(Requirement(line).name) in origins]
