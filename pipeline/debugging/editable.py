"""Getting a workspace ready for editable builds: the host's side of `agent/debug_editable.py`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.debugging import dependencies
from pipeline.execution.jobs.running_step import RunningStep
from pipeline.execution.workspaces.own_code import CORE
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.trees import digest_of
from pipeline.steps.context import AGENT
from pipeline.steps.wheel.build_system import BuildSystem, check_requirements, read_pyproject
from pipeline.steps.wheel.hooks import Backend
from pipeline.storage.files import read_inside, write_atomically

_VENV = "build/.develop"
"""In the build folder, so that the installed package and its objects are kept, and dropped, together."""


class _Needs(msgspec.Struct):
    to_build: list[str]
    name: str = ""
    to_run: list[str] | None = None


def starts_in_package(step: RunningStep) -> bool:
    """A pyproject.toml that names no build system may hold only the settings of tools."""
    return (step.workdir / "setup.py").is_file() or read_pyproject(
        step.root, step.workdir
    ).build_system != BuildSystem()


def command(step: RunningStep, backend: Backend, hook: str) -> list[str]:
    answer = step.inside(step.scratch / "editable.json")
    return ["python", "-u", f"{AGENT}/debug_editable.py", hook, answer, *backend.options()]


def requirements(step: RunningStep, backend: Backend, extras: Sequence[str]) -> list[str]:
    """What the package needs to be built editable, and to run. The backend is asked on the step's copy."""
    step.call(command(step, backend, "requires"), env=backend.env, workdir=backend.package)
    try:
        needs = msgspec.json.decode(read_inside(step.root, step.scratch / "editable.json"), type=_Needs)
    except (OSError, msgspec.DecodeError):
        raise WorkFailed("the build backend ended without saying what an editable build needs") from None
    name, lines = (
        dependencies.declared(step.root, backend.package) if needs.to_run is None else (needs.name, needs.to_run)
    )
    check_requirements([*needs.to_build, *lines], "the package's metadata")
    to_build = [*step.environments.required[-1].requirements, *needs.to_build]
    return [*to_build, *dependencies.with_extras(name, lines, extras)]


def make_environment(workspace: Workspace, step: RunningStep, required: Sequence[str]) -> None:
    """A virtual environment that the user can write to, above the image's packages and the required ones."""
    key, last = digest_of([step.require(required) if required else ""]), workspace.private / "develop-key"
    if last.exists() and last.read_text() != key:
        step.log("the packages that it requires have changed, so the next build starts clean")
        workspace.empty("build")
    last.write_text(key)
    step.call(["python", "-I", f"{AGENT}/{CORE}/layered_venv.py", step.inside(step.root / _VENV)])
    workspace.template = replace(workspace.template, environments=(*workspace.template.environments, _VENV))


def after_a_switch(state: Path, workspace: Path, package: str) -> list[str]:
    """Lines of bash. setuptools leaves its extension and an .egg-info in the checkout, which all workspaces share."""
    note, own = state / "develop-last", os.fsencode(workspace.relative_to(state))
    switched = note.exists() and note.read_bytes() != own
    write_atomically(note, own)
    find = f'find "$PIPELINE_ROOT"/{shlex.quote(package)} -maxdepth 3 -name "*.egg-info"'
    return [f'[ -z "$({find})" ] || rebuild </dev/null'] if switched else []
