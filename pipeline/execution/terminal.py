"""A shell in a step's workspace, with its files and environment, and the command that failed at hand."""

import os
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.execution.running import RunningStep
from pipeline.execution.workspace import Workspace, exclusive
from pipeline.steps.context import BASH
from pipeline.steps.testing.settings import PytestStep

_MOST_TESTS = 200


def open_shell(workspace: Workspace, step: RunningStep) -> int:
    run, job = workspace.run, step.job
    with exclusive(run, workspace.task, job.name):
        greeting = f"This is {job.id}. Changes here do not reach your checkout."
        try:
            step.prepare()  # A static check fails before its wheels are installed.
        except WorkFailed:
            greeting += " Its wheels or sources could not be put in place."
        command = step.last_command or workspace.template
        startup = [f"PS1={shlex.quote(f'({job.id}) ')}'\\w\\$ '"]
        if argv := _command_to_rerun(step):
            startup += [
                f'rerun() {{ (cd "$PIPELINE_ROOT"/{shlex.quote(command.workdir)} && {shlex.join(argv)} "$@"); }}'
            ]
            startup += ["history -s rerun"]
            greeting += " `rerun` runs its command, and `type rerun` shows it."
        workspace.empty("shell")
        (workspace.root / "shell/rc").write_text("\n".join([*startup, f"echo {shlex.quote(greeting)}", ""]), "utf-8")
        with step.gpus(job.gpus, job.gpus, must_fit=False) if job.gpus else nullcontext(()) as gpus:
            env = {**command.env, "TERM": os.environ.get("TERM", "xterm")}
            shell = ["bash", "--rcfile", f"{ROOT}/shell/rc", "-i"]
            if not os.isatty(0):  # Commands come through a pipe: no prompt, but the same `rerun`.
                shell = [
                    "bash",
                    "-c",
                    '. "$0" >/dev/null; export -f rerun 2>/dev/null; exec bash -s',
                    f"{ROOT}/shell/rc",
                ]
            return run.runtime.interact(replace(command, argv=shell, env=env, gpus=gpus))


def _command_to_rerun(step: RunningStep) -> Sequence[str]:
    settings, argv = step.inputs.settings, step.last_command.argv if step.last_command else ()
    if settings.script():
        return [*BASH, settings.script()]
    if isinstance(settings, PytestStep) and (not argv or "pytest" in argv):
        return [*(argv[: argv.index("pytest") + 1] if argv else ["python", "-m", "pytest"]), *_selected(step, settings)]
    return argv


def _selected(step: RunningStep, settings: PytestStep) -> list[str]:
    """Plain pytest's arguments for the tests that failed. A worker's own command would wait for our orders."""
    given = [*settings.args, *step.inputs.selection.args]
    failed = [test.id for test in step.findings.tests.tests if test.fails_step] if step.findings.tests else []
    paths = [test for test in failed[:_MOST_TESTS] if _is_path(step, test)]
    if not paths:
        return given
    options = [
        word
        for before, word in zip(["", *given], given, strict=False)
        if not _is_path(step, word)
        or before in ("-c", "--rootdir", "--ignore", "--deselect", "--confcutdir", "-k", "-m")
    ]
    return [*options, *paths]


def _is_path(step: RunningStep, word: str) -> bool:
    return not word.startswith("-") and os.path.lexists(step.workdir / word.partition("::")[0])
