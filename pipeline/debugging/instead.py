"""A run that does all that one step needs, and then something else in that step's place."""

from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.preparing.inputs import gather
from pipeline.execution.runner import Outcome, StepReplacement, run_project
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.own_code import agent_files
from pipeline.execution.workspaces.workspace import Workspace, workspace_name
from pipeline.model.flags import Flags
from pipeline.model.ids import StepId
from pipeline.model.inputs import BUILD_FOLDER
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.model.record import Record
from pipeline.planning.choosing import resolve
from pipeline.planning.jobs import only_by_name
from pipeline.reports.console import PlainConsole

StepType = TypeVar("StepType", bound=RunningStep)


class Preparation(PlainConsole):
    """Shows the steps as they run. It leaves out the closing "passed", since the asked step did not run."""

    def ended(self, record: Record, folder: Path) -> None:
        if record.exit_code:
            super().ended(record, folder)


def one_step(project: Project, session: str, flags: Flags, *stages: str) -> StepId:
    """The step and the target that a session names. `stages` are the built-in sessions that are allowed too."""
    first, *others = resolve(project.config, [session], flags.select)[0].ids
    if others:
        raise ConfigError(f"{session} is several sessions. Name one, such as {first}, or add --select AXIS=VALUE.")
    if first.name not in (*project.config.steps, *stages):
        raise ConfigError(f"{session} is no step. Name one of: {', '.join(project.config.steps) or 'none is defined'}.")
    if first.name in only_by_name(project.config):
        raise ConfigError(f"{session} is a publish step or comes after one. Only a run of it may publish.")
    return first


def run_instead(project: Project, step: StepId, flags: Flags, work: StepReplacement, what: str) -> Outcome:
    """`what` says in the record why the step did not run."""

    def replacement(run: Run, job: Job, task: RunningTask) -> None:
        work(run, job, task)
        task.record.status, task.record.reason = "skipped", what

    return run_project(project, [str(step)], flags, Preparation(), replacement=replacement)


def set_up(
    run: Run, job: Job, task: RunningTask, name: str, kind: type[StepType], *, network: bool = False, keeps: bool = True
) -> StepType:
    """The step as a run would set it up, in the workspace `name`. Nothing that happens there reaches a result.

    So with `keeps` its build folder outlives it, whatever the step's `keep` says.
    """
    inputs, wheels = gather(run, job, task)
    if keeps:
        inputs = replace(inputs, settings=replace(inputs.settings, keep=(*inputs.settings.keep, BUILD_FOLDER)))
    workspace = Workspace(run, task, workspace_name(name, inputs), job.image)
    step = kind(workspace, job, inputs, wheels)
    if network:  # Only now, or asking for the network would empty the build folder.
        step.inputs = replace(inputs, settings=replace(inputs.settings, network=True))
    step.set_up()
    packages = ("", job.step.package, "pipeline.steps.wheel", "pipeline.debugging")
    workspace.folder("agent").sync({p: e for each in packages for p, e in agent_files(run.store, each).items()})
    return step
