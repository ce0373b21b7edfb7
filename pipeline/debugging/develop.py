"""`pipeline develop`: a shell on the user's own checkout, in which `rebuild` makes an editable, incremental build."""

import dataclasses
import os
import re
import sys
from functools import partial

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.locations import ROOT
from pipeline.debugging import checkout, editable, gpus, source_edits
from pipeline.debugging.instead import one_step, run_instead, set_up
from pipeline.execution.jobs import terminal
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.workspace import Workspace, exclusive
from pipeline.model.config.file import Config
from pipeline.model.flags import Flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.model.runtime_type import runtime_type
from pipeline.planning import lockfile
from pipeline.planning.definitions import define
from pipeline.planning.graph import make_target
from pipeline.planning.jobs import chosen_runtime, make_job, with_needs
from pipeline.planning.upstreams import patch_folders
from pipeline.steps.context import BASH
from pipeline.steps.wheel.settings import WheelStep
from pipeline.steps.wheel.step import up_to_build
from pipeline.storage.ownership import rescue_source_edits

_INSTALL_WHEELS = """
for wheel in "$PIPELINE_OUT"/*.whl; do
  [ ! -e "$wheel" ] || python -m pip install --quiet --no-index --no-deps --force-reinstall "$wheel"
done"""


def develop(project: Project, session: str, flags: Flags, *, network: bool, gpu_count: int | None) -> int:
    asked = one_step(project, session, flags)
    runtime = chosen_runtime(project.config, flags, str(asked.target), project.config.steps.get(asked.name))
    if not runtime_type(runtime).in_container:
        raise ConfigError("develop needs a container. On the host, run `pip install -e .` in an environment of yours.")
    config, builder = _with_builder(project.config, asked)
    target = make_target(str(asked.target), config, flags)
    named = make_job(asked.name, config.steps[asked.name], target, config, project.root, os.environ)
    if named.skip:
        raise ConfigError(f"{session} does not apply: {named.skip}")
    folders = {name: [*map(os.path.normpath, patch_folders(name, target, project))] for name in config.sources}
    work = partial(_prepare, named, folders, network, gpu_count)
    project = dataclasses.replace(project, config=config)
    return run_instead(project, builder, flags, work, "a development shell opens instead").exit_code


def _with_builder(config: Config, asked: StepId) -> tuple[Config, StepId]:
    """The step that builds: the asked one, or the last that a test step installs. That one then sees what both do."""
    step = config.steps[asked.name]
    name = step.install[-1] if step.RUNS_TESTS and step.install else asked.name
    if not (builder := config.steps[name]).COMPILES:
        raise ConfigError(
            f"{asked} builds nothing. Name a wheel or shell step that builds, or a test step that installs one."
        )
    others = [other for other in step.install if name not in with_needs([other], config)]
    builder = replace(
        builder,
        inputs=None,
        shared_across=(),
        install=tuple(dict.fromkeys([*builder.install, *others])),
        sources=_union(builder.sources, step.sources),
        downloads=_union(builder.downloads, step.downloads),
    )
    if builder.sdist_step():
        builder = replace(builder, from_sdist=None)
    built = StepId(name, "" if builder.once else asked.target)
    return replace(config, steps=config.steps | {name: builder}), built


def _union(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """None stands for all."""
    return None if first is None or second is None else tuple(dict.fromkeys([*first, *second]))


def _merged(run: Run, job: Job, named: Job) -> Job:
    """The build's job, with the variables, mounts and locked packages of the test step too. The build's own win."""
    absent = [rf"{ROOT}/steps/{re.escape(need)}(?![\w.-])" for need in named.needs if need not in job.needs]
    env = {name: value for name, value in named.env.items() if not any(re.search(path, value) for path in absent)}
    job = replace(job, env=env | job.env, mounts=named.mounts | job.mounts)
    if job.locked_wheels is not None and (lock := lockfile.read_lock(run.tree)):
        # The package's dependencies are locked for the steps that install it.
        others = (pin for step, pins in lock.wheels.items() if step.endswith(f"-{job.target}") for pin in pins)
        job = replace(job, locked_wheels=(*others, *lock.wheels.get(str(named.id), ()), *job.locked_wheels))
    return job


def _prepare(
    named: Job,
    folders: dict[str, list[str]],
    network: bool,
    gpu_count: int | None,
    run: Run,
    job: Job,
    task: RunningTask,
) -> None:
    """`folders` are the patch folders of each source."""
    name, device = f".develop-{job.name}", run.plan.targets[job.target].device
    count = gpus.for_shell(named if named.step.uses_gpus() else job, device, gpu_count, task.log)
    job, is_test = replace(_merged(run, job, named), gpus=0), named.step.RUNS_TESTS
    with exclusive(run, task, name):
        rescue_source_edits(run.state, run.state / "work" / job.target, f"{name}-{'?' * 8}")
        network = network or bool(named.step.network)
        step = set_up(run, job, task, name, RunningStep, network=network)
        workspace = step.workspace
        step.prepare()
        step.build_folders.mark_reusable()
        startup, advice = _define_rebuild(workspace, step, named)
    if hasattr(kind := named.step.module(), "tests_script"):
        startup.append(terminal.function("rerun", named.workdir, kind.tests_script(define(run.plan, named).settings)))
        advice += f" `rerun` runs the tests of {named.id}."
    greeting = f"{ROOT}/{job.src} is your checkout: edits stay, and its git folders are read-only.\n{advice}"
    packages = named.step.tools().packages if is_test else ()

    def open_shell() -> int:
        with exclusive(run, task, name):
            # Only this one container has the checkout. All that tidies the workspace has run, on a copy.
            protected, command = checkout.protected_paths(run.checkout), workspace.template
            command = dataclasses.replace(
                command,
                mounts=[*command.mounts, *checkout.mounts(run.checkout, job.src, protected)],
                env={**command.env, "HISTFILE": f"{ROOT}/build/.history", "PYTHONDONTWRITEBYTECODE": "1"},
            )
            try:
                with source_edits.kept(workspace, step.inputs, folders):
                    return terminal.interact(workspace, replace(job, gpus=count), command, greeting, startup, packages)
            finally:
                for path in checkout.new_repositories(run.checkout, protected):
                    warning = "was made while the shell was open. Check its hooks and config before git runs there."
                    print(f"warning: {path} {warning}", file=sys.stderr)

    task.used.shell = open_shell


def _define_rebuild(workspace: Workspace, step: RunningStep, named: Job) -> tuple[list[str], str]:
    """Installs what `rebuild` needs. Returns lines of bash, and a sentence about them for the user."""
    settings, workdir = step.inputs.settings, step.inputs.workdir
    tools = named.step.tools().pip if named.step.RUNS_TESTS else ()
    if not isinstance(settings, WheelStep):  # Only a wheel step knows how to ask a backend for an editable build.
        if not editable.starts_in_package(step):
            editable.make_environment(workspace, step, tools)
            script = f"(\n{settings.script()}\n){_INSTALL_WHEELS}"
            return [terminal.function("rebuild", workdir, [*BASH, script])], "`rebuild` runs the step's script."
        step.inputs = replace(step.inputs, settings=(settings := WheelStep(network=settings.network)))
    backend = up_to_build(step).backend
    editable.make_environment(workspace, step, [*editable.requirements(step, backend, named.step.extras), *tools])
    workspace.set(backend.env)
    package = str(backend.package.relative_to(step.root))
    lines = [terminal.function("rebuild", package, editable.command(step, backend, "build"))]
    lines += editable.after_a_switch(workspace.run.state, workspace.private, package)
    advice = "`rebuild` builds the package and installs it editable."
    if settings.prepare:  # It was written for a copy, and may not be safe to repeat.
        lines.append(terminal.function("prepare", workdir, [*BASH, settings.prepare]))
        advice += " `prepare` runs the step's `prepare` on your checkout."
    return lines, advice
