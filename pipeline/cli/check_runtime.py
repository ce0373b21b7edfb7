"""The run-time checks of `pipeline check`: a plan with one check step, made from the flags."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.errors import Cancelled, ConfigError, InternalError, MachineError, PipelineError, WorkFailed
from pipeline.common.locations import cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution import runner
from pipeline.execution.state import Invocation, Prepared
from pipeline.execution.workspaces import secrets
from pipeline.imaging.rendering import make_recipe
from pipeline.imaging.request import read_request
from pipeline.model.config.base import Tools
from pipeline.model.config.file import Config, Target
from pipeline.model.flags import Flags
from pipeline.model.plan import ProjectState
from pipeline.model.record import CheckResult
from pipeline.model.trees import Entry, Tree
from pipeline.planning.outline import make_outline
from pipeline.planning.planner import Facts, make_plan
from pipeline.reports.base import Reporter
from pipeline.runtimes import open_runtime
from pipeline.steps.check import results
from pipeline.steps.check.formats import device_code
from pipeline.steps.check.inspection import Inspection
from pipeline.steps.check.packages import metadata
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.probes import installation
from pipeline.steps.check.probes.probe_planner import ProbePlanner
from pipeline.steps.check.profiles import variables
from pipeline.steps.check.settings import CheckStep
from pipeline.storage.store import Store

_ERRORS = {error.exit_code: error for error in (WorkFailed, ConfigError, MachineError, InternalError)}


def run(
    inspection: Inspection, files: Sequence[Path], folder: Path, runtime: str, gpus: int | None
) -> tuple[list[CheckResult], PipelineError | None]:
    """The results, and the error that kept any checks from running. `files` are those of --script and --consumer."""
    package = inspection.subjects[0].package
    device = _device(package) if gpus != 0 else None
    if gpus is None:
        gpus = 1 if device and devices.get(device).find() else 0
    planner = inspection.planner(runtime=runtime, has_gpu=gpus > 0)
    names = inspection.runtime_names(planner)
    plans = {name: planner.plan(name) for name in inspection.to_run(names)}
    found = [results.skipped(name, plan) for name, plan in plans.items() if isinstance(plan, str)]
    runnable = [name for name, plan in plans.items() if not isinstance(plan, str)]
    start_error = None
    if runnable:
        step = _step(inspection, planner, runnable, gpus)
        target = Target(device=(device or "cuda") if gpus else "cpu", python=_python(inspection))
        try:
            found += _run_step(step, target, files, folder, runtime)
        except PipelineError as error:
            found += [results.skipped(name, "it could not be started") for name in runnable]
            start_error = error
            start_error.args = (f"{error}\nThe run-time checks did not run. --static leaves them out.",)
    return inspection.with_skipped(found, names), start_error


def _device(package: Package) -> str | None:
    return next(filter(None, map(device_code.device_of, package.libraries)), None)


def _python(inspection: Inspection) -> str | None:
    package = inspection.subjects[0].package
    python = None if installation.interpreter(package) else installation.python_of(package) or inspection.python
    return python and python.rstrip("t")


def _stored(files: Sequence[Path], store: Store) -> Tree:
    tree: Tree = {}
    for file in files:
        if file.name in tree:
            raise ConfigError(f"two of the given files are called {file.name}")
        tree[file.name] = Entry("file", store.add_file(file))
    return tree


def _step(inspection: Inspection, planner: ProbePlanner, names: Sequence[str], gpus: int) -> CheckStep:
    package, settings = planner.package, inspection.settings
    # An installed package loads libraries from its neighbours, so the folder that contains them all is mounted.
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


def _run_step(step: CheckStep, target: Target, files: Sequence[Path], state: Path, runtime: str) -> list[CheckResult]:
    """`state` is a temporary folder for the step's workspace."""
    config, here, name = Config(targets={target.device: target}, steps={"check": step}), Path.cwd(), target.device
    store, network, sessions, flags = Store(cache_folder()), host_network(), [f"check-{name}"], Flags(runtime=runtime)
    masker = secrets.masker([step], network)

    @contextmanager
    def prepare(_: Progress) -> Iterator[Prepared]:
        images = {name: make_recipe(read_request(config, name, Tools(), {}, store, here, here), store)}
        facts = Facts(project=ProjectState(files=_stored(files, store)), images=images)
        plan = make_plan(make_outline(config, here, sessions, flags, os.environ), facts)[0]
        runtimes = {runtime: open_runtime(runtime, store, network)}
        yield Prepared(plan=plan, runtimes=runtimes, masker=masker, checkout=here, tree=here)

    invocation = Invocation(sessions=sessions, flags=flags, state=state, store=store, network=network, masker=masker)
    record = runner.execute(invocation, prepare, _Quiet()).record
    found = [result for each in record.steps for result in each.findings.checks]
    if record.status == "cancelled" or not found:
        reason = record.reason or next((each.reason for each in record.steps if each.exit_code), None)
        error = _ERRORS.get(record.exit_code, Cancelled)(reason or "interrupted")
        error.exit_code = record.exit_code or error.exit_code
        raise error
    return found


class _Quiet(Reporter):
    """Prints only a note on standard error when the image is being built, since that takes a while."""

    is_building = False

    def output(self, task: str, text: str) -> None:
        if task.startswith("image") and not self.is_building:
            self.is_building = True
            print("pipeline: preparing the environment of the run-time checks, once", file=sys.stderr)
