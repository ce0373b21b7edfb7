"""Running an sdist step."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.sdist.settings import SdistStep
from pipeline.steps.sdist.uncommitted import UncommittedChanges
from pipeline.steps.wheel.build_system import BuildSystem, check_requirements, read_pyproject, require_package
from pipeline.storage import tarball
from pipeline.storage.files import open_inside, real_folder, remove


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, SdistStep)
    package = context.workdir / step.package_dir
    context.prepare()
    if step.prepare:
        context.require(read_pyproject(context.root, package).build_system.requires)
        context.shell(step.prepare)
    require_package(package, context.inputs.id.name)
    system = read_pyproject(context.root, package).build_system
    context.require(system.requires)
    changes = UncommittedChanges(context, package)
    dynamic = _call(context, step, system, "requires")
    check_requirements(dynamic, f"the build backend {system.build_backend}")
    context.require([*system.requires, *dynamic])
    sdist = _build(context, step, system)
    remove(result := real_folder(context.root, "out") / sdist.name)
    with open_inside(context.root, sdist) as built:
        tarball.normalize(built, result)
    try:
        changes.require_in(result, lambda: _build(context, step, system))
    except WorkFailed:
        remove(result)
        raise
    context.findings.summary = sdist.name


def _build(context: StepContext, step: SdistStep, system: BuildSystem) -> Path:
    remove(folder := context.scratch / "sdist")
    name = Path(_call(context, step, system, "build")[0]).name
    if not (name.endswith(".tar.gz") and (folder / name).is_file()):
        raise WorkFailed(f"the build backend said that it built {name!r}, but wrote no such .tar.gz file")
    return folder / name


def _call(context: StepContext, step: SdistStep, system: BuildSystem, hook: str) -> list[str]:
    folder, answer = real_folder(context.root, "scratch/sdist"), context.scratch / f"{hook}.json"
    request = {"backend": system.build_backend, "backend-path": system.backend_path, "settings": step.config_settings}
    arguments = [hook, context.inside(folder), context.inside(answer), json.dumps(request)]
    context.call(["python", "-u", f"{AGENT}/sdist_hooks.py", *arguments], workdir=context.workdir / step.package_dir)
    with suppress(OSError, msgspec.DecodeError), open_inside(context.root, answer) as file:
        return msgspec.json.decode(file.read(), type=list[str])
    raise WorkFailed(f"the build backend {system.build_backend} ended without an answer")
