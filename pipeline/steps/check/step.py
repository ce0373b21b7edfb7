"""The `check` kind of step."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.record import CheckResult
from pipeline.model.trees import is_inside
from pipeline.steps.check import results
from pipeline.steps.check.inspection import Inspection
from pipeline.steps.check.packages import open_package
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.probes import probing
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.context import StepContext

_PACKAGES = ("**/*.whl", "**/*.conda")
_ARCHIVES = ("**/*.zip", "**/*.tar", "**/*.tar.*", "**/*.tgz")


def run(context: StepContext) -> None:
    settings, target = context.inputs.settings, context.inputs.target
    assert isinstance(settings, CheckStep)
    if settings.archs is None:
        settings = replace(settings, archs=target.archs)
    for path in (*settings.scripts, *([settings.consumer.source] if settings.consumer else [])):
        if not (context.src / path).is_file():
            raise ConfigError(f"steps.{context.inputs.id.name} names {path}, which is not a file of the project")
    inspection = Inspection(settings, context.inputs.env, target.python)

    artifacts = _artifacts(context, settings)
    installed = [path for name in settings.install for path in _find(context.needed[name], _PACKAGES)]
    given = [path for glob in settings.dependencies for path in _select(context, context.needed, glob)]
    others = [path for path in (*installed, *given) if path not in artifacts]
    inspection.add_packages(
        _open(context, artifacts, "artifact", whole=not inspection.is_static), _open(context, others, "other")
    )
    _report(context, inspection.static_results())
    if not inspection.is_static:
        context.wheels += [
            path for path in (*artifacts, *given) if path.suffix == ".whl" and path not in context.wheels
        ]
        _report(context, _runtime_results(context, inspection))
    if failure_reason := results.failure_reason(context.findings.checks):
        raise WorkFailed(failure_reason)


def _artifacts(context: StepContext, settings: CheckStep) -> list[Path]:
    """What `artifacts` selects, or else from each needed step its packages, its archives or its whole folder."""
    steps = settings.needs or settings.install
    if settings.artifacts:
        return list(dict.fromkeys(path for glob in settings.artifacts for path in _select(context, steps, glob)))
    if not steps:
        raise ConfigError(f"steps.{context.inputs.id.name} has nothing to check: give it `needs`")
    folders = [context.needed[name] for name in steps]
    packages = [path for folder in folders for path in _find(folder, _PACKAGES)]
    return packages or [path for folder in folders for path in _find(folder, _ARCHIVES) or [folder]]


def _select(context: StepContext, steps: Iterable[str], glob: str) -> list[Path]:
    if glob.startswith("/"):
        return [Path(glob)]
    if not is_inside(glob):
        raise ConfigError(f"steps.{context.inputs.id.name}: {glob} points outside the results of the needed steps")
    found = [path for name in steps for path in _find(context.needed[name], [glob])]
    if not found:
        raise WorkFailed(f"no result of the needed steps matches {glob}")
    return found


def _find(folder: Path, globs: Sequence[str]) -> list[Path]:
    """A container wrote the folder, so a link that leads out of it is not followed."""
    found = {path for glob in globs for path in (folder.glob(glob) if glob.strip("./") else [folder])}
    return sorted(path for path in found if path.resolve().is_relative_to(folder.resolve()))


def _open(context: StepContext, paths: Sequence[Path], label: str, whole: bool = False) -> list[Package]:
    return [open_package(path, context.scratch / f"{label}-{index}", whole=whole) for index, path in enumerate(paths)]


def _runtime_results(context: StepContext, inspection: Inspection) -> list[CheckResult]:
    inputs = context.inputs
    planner = inspection.planner(runtime=inputs.runtime, has_gpu=inputs.gpus > 0, emulated=inputs.target.emulated)
    names = inspection.runtime_names(planner)
    found = probing.run(context, planner, inspection.to_run(names), _root(context, planner.package))
    return inspection.with_skipped(found, names)


def _root(context: StepContext, package: Package) -> str | None:
    """Where the container finds a package that pip does not install."""
    if package.kind == "wheel":
        return None
    if package.root.is_relative_to(context.root):
        return context.inside(package.root)
    for name, folder in context.mounts.items():
        if package.root.is_relative_to(mounted := folder.resolve()):
            return context.inside(context.root / "mounts" / name / package.root.relative_to(mounted))
    raise ConfigError(
        f"steps.{context.inputs.id.name}: the run-time checks cannot see {package.root}. Add it to `mounts`"
    )


def _report(context: StepContext, found: Sequence[CheckResult]) -> None:
    context.findings.checks = [*context.findings.checks, *found]
    context.findings.summary = results.summary(context.findings.checks)
    context.log("".join(f"{results.line(result)}\n" for result in found))
