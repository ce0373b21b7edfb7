"""`pipeline shell`: a shell in the place of a step, with all that the step would start with."""

from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from pipeline.common.errors import WorkFailed
from pipeline.debugging import gpus
from pipeline.debugging.instead import one_step, run_instead, set_up
from pipeline.execution.jobs import terminal
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces import shell_edits
from pipeline.execution.workspaces.workspace import exclusive
from pipeline.model.flags import Flags
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import BASH


def open_step_shell(project: Project, session: str, flags: Flags, *, network: bool, gpu_count: int | None) -> int:
    step = one_step(project, session, flags, "shell")
    return run_instead(project, step, flags, partial(_prepare, network, gpu_count), "a shell opens instead").exit_code


def _prepare(network: bool, gpu_count: int | None, run: Run, job: Job, task: RunningTask) -> None:
    name, leaving = f".shell-{job.name}", ExitStack()
    job = replace(job, gpus=gpus.for_shell(job, run.plan.targets[job.target].device, gpu_count, task.log))
    with exclusive(run, task, name):
        step = set_up(run, job, task, name, RunningStep, network=network)
        greeting = f"This is {job.id}, before it runs. Changes here do not reach your checkout."
        try:
            step.prepare()
            step.build_folders.mark_reusable()
            startup = _startup(step, leaving)
        except WorkFailed as error:  # That may be the very thing to look into.
            task.log(f"warning: the step's set-up failed, and the shell opens where it stopped: {error}")
            failed = step.last_command
            startup = [terminal.function("rerun", failed.workdir, failed.argv)] if failed else []
    if any(line.startswith("rerun()") for line in startup):
        greeting += " `rerun` runs its command, and `type rerun` shows it."

    def open_shell() -> int:
        with exclusive(run, task, name), leaving, shell_edits.backed_up(step.workspace, step.inputs):
            return terminal.interact(step.workspace, job, step.workspace.template, greeting, startup)

    task.used.shell = open_shell


def _startup(step: RunningStep, leaving: ExitStack) -> list[str]:
    """Does what the step's kind does before its main command. Returns lines of bash, which define `rerun`."""
    settings, workdir = step.inputs.settings, step.inputs.workdir
    if not hasattr(kind := settings.module(), "main_command"):
        return [terminal.function("rerun", workdir, [*BASH, settings.script()])] if settings.script() else []
    command: MainCommand = kind.main_command(step, leaving)
    step.workspace.set(command.env)
    return [*command.startup, terminal.function("rerun", str(command.workdir.relative_to(step.root)), command.script)]
