"""`pipeline compdb`: run a step's build, and write a compilation database that clangd on the host can use."""

import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.debugging.host_view import HostView
from pipeline.debugging.instead import one_step, run_instead, set_up
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.workspace import Workspace, exclusive
from pipeline.model.flags import Flags
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.model.trees import digest_of
from pipeline.reports.console import shown
from pipeline.runtimes.base import Exit
from pipeline.steps.context import AGENT
from pipeline.storage.files import open_inside, real_folder, remove, restore_access
from pipeline.storage.ownership import BACKUPS, write_file

NAME = "compile_commands.json"
_WRAPPERS = "scratch/compilers"
_CALLS = "build/.compiler-calls"
"""Kept for as long as the build folder is, because an incremental build repeats only some of the calls."""
_NOTHING = (
    "it compiled no C, C++ or CUDA file that is still there. Name the step that builds. It must build in place: "
    "give `python -m build` the flag --wheel, or it builds in a temporary folder. Bazel is not supported."
)


class _Entry(msgspec.Struct):
    file: str
    arguments: list[str]
    paths: list[tuple[str, str]]


class _WatchedStep(RunningStep):
    def run(self, argv: Sequence[str], **options: Any) -> Exit:
        watched = ["bash", "-c", f'PATH=$PIPELINE_ROOT/{_WRAPPERS}:$PATH exec "$@"', "nox-pipeline", *argv]
        return super().run(watched, **options)


@dataclass
class _Writer:
    written: int = 0

    def __call__(self, run: Run, job: Job, task: RunningTask) -> None:
        with exclusive(run, task, name := f".compdb-{job.name}"):
            step = set_up(
                run, msgspec.structs.replace(job, gpus=0), task, name, _WatchedStep, keeps=bool(job.step.keep)
            )
            workspace = step.workspace
            workspace.set({"CMAKE_EXPORT_COMPILE_COMMANDS": "1"})
            wrappers, calls = step.inside(step.root / _WRAPPERS), step.inside(step.root / _CALLS)
            step.call(["python", f"{AGENT}/debug_compilers.py", wrappers, calls])
            failure = None
            try:
                job.step.module().run(step)
            except WorkFailed as error:  # Code that does not compile is when an editor helps most.
                failure = error
            restore_access(workspace.root)
            step.build_folders.mark_reusable()
            entries = []
            with suppress(WorkFailed) if failure else nullcontext():
                entries = _entries(workspace, step)
            workspace.empty("out")
        if entries:
            data = json.dumps(entries, indent=1).encode() + b"\n"
            write_file(run.state / NAME, data, backups=run.state / BACKUPS)
        self.written = len(entries)
        if failure or not entries:
            raise failure or WorkFailed(_NOTHING)


def write_database(project: Project, session: str, flags: Flags) -> int:
    step, writer = one_step(project, session, flags), _Writer()
    if not project.config.steps[step.name].COMPILES:
        raise ConfigError(f"{session} builds nothing. Name a wheel or shell step that compiles, such as build-cpu.")
    outcome = run_instead(project, step, flags, writer, "it was built only for the compilation database")
    if outcome.run and writer.written:
        caveat = " The build failed, so files may be missing." if outcome.exit_code else ""
        print(f"Wrote {shown(outcome.run.state / NAME)}, with {writer.written} file(s).{caveat}")
    return outcome.exit_code


def _entries(workspace: Workspace, step: RunningStep) -> list[dict[str, object]]:
    image, answer = digest_of(workspace.template.image.id)[:12], step.scratch / "compdb.json"
    for old in real_folder(workspace.private, "headers").iterdir():
        if old.name != image:
            remove(old)
    workspace.mount(real_folder(workspace.private, f"headers/{image}"), "headers", writable=True)
    paths = map(step.inside, (real_folder(step.root, _CALLS), step.root / "headers", answer))
    step.call(["python", f"{AGENT}/debug_compdb.py", *paths, *(["--copy"] if step.in_container else [])])
    with open_inside(step.root, answer) as file:
        found = msgspec.json.decode(file.read(), type=list[_Entry])
    view = HostView(workspace, step.inputs)
    return [_on_host(entry, view, workspace.run.checkout) for entry in found]


def _on_host(entry: _Entry, view: HostView, checkout: Path) -> dict[str, object]:
    paths = [("-iquote", folder) for folder in view.generated_beside(entry.file)]
    paths += [(flag, place) for flag, path in entry.paths for place in view.places(path)]
    words = (
        word for flag, p in paths for word in ([f"{flag}{p}"] if flag in ("-I", "--cuda-path=") else [flag, str(p)])
    )
    file = str(view.places(entry.file)[0])
    return {"directory": str(checkout), "file": file, "arguments": [*entry.arguments, *words, "-c", file]}
