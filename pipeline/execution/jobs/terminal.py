"""A shell in a step's workspace, with its files and environment, and the command that failed at hand."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.common.progress import Progress
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.workspaces import shell_edits
from pipeline.execution.workspaces.workspace import Workspace, exclusive
from pipeline.model.plan import Job
from pipeline.model.record import BuiltImage
from pipeline.runtimes.base import Command
from pipeline.steps.context import BASH


def open_shell(step: RunningStep) -> int:
    workspace, job = step.workspace, step.job
    with exclusive(workspace.run, workspace.task, job.name):
        greeting = f"This is {job.id}. Changes here do not reach your checkout."
        try:
            step.prepare()  # A static check fails before its wheels are installed.
        except WorkFailed:
            greeting += " Its wheels or sources could not be put in place."
        command = step.last_command or workspace.template
        startup = []
        if argv := _command_to_rerun(step):
            startup += [function("rerun", command.workdir, argv), "history -s rerun"]
            greeting += " `rerun` runs its command, and `type rerun` shows it."
        with shell_edits.backed_up(workspace, step.inputs):
            return interact(workspace, job, command, greeting, startup)


def function(name: str, workdir: str, command: str | Sequence[str]) -> str:
    """A bash function that runs a script, or a program with any more arguments, in that folder of the workspace."""
    script = command if isinstance(command, str) else f'{shlex.join(command)} "$@"'
    return f'{name}() {{ (cd "$PIPELINE_ROOT"/{shlex.quote(workdir)} && {script}); }}'


def interact(
    workspace: Workspace,
    job: Job,
    command: Command,
    greeting: str,
    startup: Sequence[str],
    packages: Sequence[str] = (),
) -> int:
    """Open bash in the place of `command`, with the job's GPUs. `startup` are lines for it to run first."""
    from pipeline.devices.leases import lease

    run, image = workspace.run, _image(workspace, job, packages)
    lines = [f"PS1={shlex.quote(f'({job.id}) ')}'\\w\\$ '", *startup, f"echo {shlex.quote(greeting)}", ""]
    workspace.empty("shell")
    (workspace.root / "shell/rc").write_text("\n".join(lines), "utf-8")
    shell = ["bash", "--rcfile", f"{ROOT}/shell/rc", "-i"]
    if not os.isatty(0):  # Commands come through a pipe: no prompt, but the same functions.
        shell = ["bash", "-c", '. "$0" >/dev/null; export -f $(compgen -A function); exec bash -s', f"{ROOT}/shell/rc"]
    env = {**command.env, "TERM": os.environ.get("TERM", "xterm")}
    with lease(command.device, job.gpus, job.gpus, run.cancelled, workspace.task.log) as gpus:
        return workspace.runtime.interact(replace(command, argv=shell, image=image, env=env, gpus=gpus))


def _image(workspace: Workspace, job: Job, packages: Sequence[str]) -> BuiltImage:
    """A replay builds nothing on top of an image from a bundle."""
    from pipeline.execution.jobs.debuggers import with_debuggers

    run, runtime = workspace.run, workspace.run.plan.runtime_type(job.image)
    if not runtime.builds_images or runtime.builder or run.mode == "replay":
        return workspace.template.image
    announce = cache(lambda: print("Adding debuggers on top of the image. This is done once.", file=sys.stderr))
    return with_debuggers(run, job.image, Progress(lambda text: announce()), packages)


def _command_to_rerun(step: RunningStep) -> Sequence[str]:
    settings, argv = step.inputs.settings, step.last_command.argv if step.last_command else ()
    if settings.script():
        return [*BASH, settings.script()]
    rerun_command = getattr(settings.module(), "rerun_command", None)
    return rerun_command(step, argv) if rerun_command else argv
