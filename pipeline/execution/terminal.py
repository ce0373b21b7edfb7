"""A shell in a step's workspace, with its files and environment, and the command that failed at hand."""

import os
import shlex
from contextlib import nullcontext
from dataclasses import replace

from pipeline.context import BASH
from pipeline.execution.running import RunningStep
from pipeline.execution.workspace import Workspace, exclusive
from pipeline.locations import ROOT


def open_shell(workspace: Workspace, step: RunningStep) -> int:
    run, job = workspace.run, step.job
    with exclusive(run, workspace.work, job.name):
        command = step.last_command or workspace.template
        argv = list(command.argv) or ([*BASH, job.step.run] if job.step.kind == "shell" and job.step.run else [])  # type: ignore[union-attr]
        greeting = f"This is {job.id}. Changes here do not reach your checkout."
        startup = [f"PS1={shlex.quote(f'({job.id}) ')}'\\w\\$ '"]
        if argv:
            startup += [f"rerun() {{ {shlex.join(argv)}; }}", "history -s rerun"]
            greeting += " `rerun` runs its command, and `type rerun` shows it."
        workspace.empty("shell")
        (workspace.root / "shell/rc").write_text("\n".join([*startup, f"echo {shlex.quote(greeting)}", ""]))
        with step.gpus(job.gpus, job.gpus) if job.gpus else nullcontext(()) as gpus:
            env = {**command.env, "TERM": os.environ.get("TERM", "xterm")}
            shell = ["bash", "--rcfile", f"{ROOT}/shell/rc", *(["-i"] if os.isatty(0) else [])]
            return run.runtime.interact(replace(command, argv=shell, env=env, gpus=gpus))
