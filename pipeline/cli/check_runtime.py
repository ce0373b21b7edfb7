"""The run-time checks of `pipeline check`: the check step of a project that exists only for this run."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.errors import Cancelled, ConfigError, MachineError, PipelineError, WorkFailed
from pipeline.execution import runner
from pipeline.model.config.file import Config, Target
from pipeline.model.flags import Flags
from pipeline.model.project import Project
from pipeline.model.record import CheckResult
from pipeline.reports.base import Silent
from pipeline.steps.check import results
from pipeline.steps.check.formats import device_code
from pipeline.steps.check.inspection import Inspection
from pipeline.steps.check.packages import metadata
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.probes import installation
from pipeline.steps.check.probes.planning import Planner
from pipeline.steps.check.profiles import variables
from pipeline.steps.check.settings import CheckStep

_ERRORS = {error.exit_code: error for error in (WorkFailed, ConfigError, MachineError)}


class Files(NamedTuple):
    """The user's own, which are copied into the project."""

    scripts: Sequence[Path]
    consumer: Path | None


def run(
    inspection: Inspection, files: Files, folder: Path, runtime: str, gpus: int | None
) -> tuple[list[CheckResult], PipelineError | None]:
    """The results, and what kept the checks from running, if anything did. No engine is asked unless there is work."""
    package = inspection.subjects[0].package
    device = _device(package) if gpus != 0 else None
    if gpus is None:
        gpus = 1 if device and devices.get(device).find() else 0
    planner = inspection.planner(runtime=runtime, has_gpu=gpus > 0)
    names = inspection.runtime_names(planner)
    plans = {name: planner.plan(name) for name in inspection.to_run(names)}
    found = [results.skipped(name, plan) for name, plan in plans.items() if isinstance(plan, str)]
    runnable = [name for name, plan in plans.items() if not isinstance(plan, str)]
    trouble = None
    if runnable:
        _copy(files, folder)
        step = _step(inspection, planner, runnable, gpus)
        try:
            found += _run_step(step, folder, (device or "cuda") if gpus else "cpu", _python(inspection), runtime)
        except PipelineError as error:
            found += [results.skipped(name, "it could not be started") for name in runnable]
            trouble = error
            trouble.args = (f"{error}\nThe run-time checks did not run. --static leaves them out.",)
    return inspection.with_left_out(found, names), trouble


def _device(package: Package) -> str | None:
    return next(filter(None, map(device_code.device_of, package.libraries)), None)


def _python(inspection: Inspection) -> str | None:
    package = inspection.subjects[0].package
    python = None if installation.interpreter(package) else installation.python_of(package) or inspection.python
    return python and python.rstrip("t")


def _copy(files: Files, folder: Path) -> None:
    folder.mkdir()
    for file in filter(None, (*files.scripts, files.consumer)):
        if (folder / file.name).exists():
            raise ConfigError(f"two of the given files are called {file.name}")
        shutil.copyfile(file, folder / file.name)


def _step(inspection: Inspection, planner: Planner, names: Sequence[str], gpus: int) -> CheckStep:
    package, settings = planner.package, inspection.settings
    # An installed package finds its dependencies beside it, so the container gets the folder that holds them all.
    beside = package.root.parent if package.installed or installation.site(package) == ".." else package.root
    visible = metadata.conda_environment(package.root) or beside
    return replace(
        settings,
        artifacts=(str(package.path),),
        dependencies=tuple(str(Path(path).absolute()) for path in settings.dependencies),
        mounts={"artifact": str(visible)} if package.kind == "folder" else {},
        only=tuple(names),
        skip=(),
        cache=False,
        pass_env=variables.NAMES,
        gpus=gpus,
    )


def _run_step(step: CheckStep, folder: Path, device: str, python: str | None, runtime: str) -> list[CheckResult]:
    config = Config(targets={device: Target(device=device, python=python)}, steps={"check": step})
    record = runner.run(Project(folder, config), [f"check-{device}"], Flags(runtime=runtime), _Quiet())
    found = [result for each in record.steps for result in each.findings.checks]
    if record.status == "cancelled" or not found:
        reason = record.reason or next((each.reason for each in record.steps if each.exit_code), None)
        error = _ERRORS.get(record.exit_code, Cancelled)(reason or "interrupted")
        error.exit_code = record.exit_code or error.exit_code
        raise error
    return found


class _Quiet(Silent):
    """Standard output is for the results. Only a long wait is explained."""

    is_building = False

    def output(self, task: str, text: str) -> None:
        if task.startswith("image") and not self.is_building:
            self.is_building = True
            print("pipeline: preparing the environment of the run-time checks, once", file=sys.stderr)
