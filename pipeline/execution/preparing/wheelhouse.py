"""The wheels that a step installs, and their dependencies, resolved once into a cached folder."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from pipeline.agent.pins import canonical
from pipeline.common.commands import command
from pipeline.common.errors import ConfigError, TransientError, WorkFailed
from pipeline.common.progress import NETWORK_FAULT
from pipeline.execution.preparing.needed import needed_files
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.execution.workspaces.workspace import Workspace, exclusive
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.plan import Job
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.results import Result


def built_wheels(run: Run, task: RunningTask, job: Job) -> Tree:
    """By their paths in the workspace. Of two steps that built the same package, the later wins."""
    chosen: dict[str, tuple[str, Entry]] = {}
    for name in job.install:
        by_package: dict[str, Tree] = {}
        for path, entry in sorted(needed_files(run, job, name).items(), key=lambda i: i[0]):
            if path.endswith(".whl") and entry.is_file:
                by_package.setdefault(canonical(_package(path)), {})[path] = entry
        if not by_package and name in job.step.install:
            raise WorkFailed(f"it installs {name}, whose results hold no wheel. Write the wheel to $PIPELINE_OUT")
        for package, wheels in by_package.items():
            # Copies of one wheel, as in dist/ and in $PIPELINE_OUT, are no choice.
            distinct = list({(PurePosixPath(path).name, entry.value): path for path, entry in wheels.items()}.values())
            path = _best_wheel(run, task, job, name, distinct) if distinct[1:] else distinct[0]
            chosen[package] = f"steps/{name}/{path}", wheels[path]
    return dict(chosen.values())


def _best_wheel(run: Run, task: RunningTask, job: Job, step: str, paths: list[str]) -> str:
    """Of several wheels of one package, the one whose tag pip prefers in the job's image."""
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename

    problem = f"it installs {step}, whose results hold several wheels of one package ({', '.join(paths)})"
    try:
        parsed = {path: parse_wheel_filename(PurePosixPath(path).name) for path in paths}
    except InvalidWheelFilename as error:
        raise WorkFailed(f"{problem}: {error}") from None
    if len({version for _, version, _, _ in parsed.values()}) > 1:
        raise WorkFailed(f"{problem}, of different versions. Make {step} leave only one version")
    for accepted in _accepted_tags(run, task, job):
        if fitting := [path for path, (*_, tags) in parsed.items() if accepted in map(str, tags)]:
            if fitting[1:]:
                raise WorkFailed(f"{problem}, and more than one has the tag {accepted}. Make {step} leave only one")
            task.log(f"of {len(paths)} wheels of one package, {fitting[0]} fits the image best")
            return fitting[0]
    raise WorkFailed(f"{problem}, and none has a tag that the image's Python accepts")


def _accepted_tags(run: Run, task: RunningTask, job: Job) -> list[str]:
    image = run.outputs.images[job.image]
    key = digest_of(["tags", image.id, image.base, image.packages, code_digest()])
    if (result := run.cache.get(key)) is None:
        with exclusive(run, task, "resolving"):
            workspace = Workspace(run, task, ".resolving", job.image)
            workspace.begin()
            workspace.call("wheels", "list_tags", {}, "listing the image's wheel tags")
            run.cache.put(key, result := Result(files=workspace.collect()))
    return run.store.read(result.files["tags.txt"].value).decode().split()


class Resolved(NamedTuple):
    wheels: Tree
    """By file name."""
    pins: tuple[str, ...]


def resolve(run: Run, task: RunningTask, job: Job, wheels: Tree, requirements: Sequence[str] = ()) -> Resolved:
    """What the built wheels and the requirements need, beyond what the image has."""
    step = job.step
    asked = {_package(path): _requirements(run, entry.value) for path, entry in wheels.items()}
    declared = (line for lines in asked.values() for line in lines)
    if not requirements and not any(step.extras or not re.search(r"\bextra\s*==", line) for line in declared):
        return Resolved({}, ())
    image = run.outputs.images[job.image]
    more = {"requirements": requirements, "from_image": step.image_packages()}
    spec: dict[str, object] = {"extras": step.extras, "isolated": step.isolated(), "locked": job.locked_wheels, **more}
    recipe = recipe_digest(run.plan.images[job.image])  # It names the indexes and holds the `find-links` folders.
    key = digest_of(["wheels", asked, spec, image.id, image.packages, recipe, code_digest()])
    # Stored bundles name their wheels by this hash, so a new part counts only where it is used.
    request = digest_of([job.image, asked, step.extras, step.isolated(), *([more] if any(more.values()) else [])])
    files = run.wheelhouses.get(request)
    if not files and not run.flags.no_cache and (cached := run.cache.get(key)):
        files = cached.files
    if not files:
        with exclusive(run, task, "resolving"):
            if not (files := run.wheelhouses.get(request)):  # A parallel step may have resolved them meanwhile.
                files = task.progress.retrying(lambda: _resolve(run, task, job, wheels, spec))
                run.wheelhouses[request] = files
                run.cache.put(key, Result(files=files))
    run.wheelhouses[request] = files
    pins = pins_of(run, files)
    by_name = {re.split("[= ]", pin)[0]: pin for pin in (*task.used.wheel_pins, *pins)}
    task.used.wheel_pins = tuple(sorted(by_name.values()))
    locked = None if run.mode == "replay" else job.locked_wheels  # A replay's pins are the recorded ones.
    if locked is not None and (unlocked := [pin.split()[0] for pin in pins if pin not in locked]):
        message = f"pipeline.lock is out of date: it lacks {', '.join(unlocked)} for {job.id}. Run `{command('lock')}`."
        if run.plan.locked:
            raise ConfigError(f"--locked: {message}")
        task.log(f"warning: {message}")
    return Resolved({path: entry for path, entry in files.items() if path.endswith(".whl")}, pins)


def pins_of(run: Run, wheelhouse: Tree) -> tuple[str, ...]:
    return tuple(run.store.read(wheelhouse["pins.txt"].value).decode().splitlines())


def _resolve(run: Run, task: RunningTask, job: Job, wheels: Tree, spec: dict[str, object]) -> Tree:
    what = "the build requirements" if spec["requirements"] else "the wheels' dependencies"
    task.log(f"resolving {what}")
    workspace = Workspace(run, task, ".resolving", job.image)
    workspace.begin()
    workspace.connect(run.plan.images[job.image])
    workspace.folder("stage").sync(wheels)
    try:
        workspace.call(
            "wheels", "resolve", spec | {"wheels": [f"stage/{path}" for path in wheels]}, f"resolving {what}"
        )
    except WorkFailed as error:
        raise TransientError(str(error)) if NETWORK_FAULT.search(task.log.tail) else error from None
    files = workspace.collect()
    workspace.empty("out", "stage", "home")
    return files


def _package(wheel: str) -> str:
    """As the file name spells it. `packaging` would normalise it, and stored bundles have it in a hash."""
    return PurePosixPath(wheel).name.partition("-")[0]


def _requirements(run: Run, digest: str) -> list[str]:
    """Nothing for a file that is no wheel: installing or checking it will say what is wrong."""
    from email import message_from_string

    from pipeline.common.wheels import wheel_metadata

    with suppress(ValueError):
        metadata = message_from_string(wheel_metadata(run.store.path(digest)).decode(errors="replace"))
        return sorted(line.strip() for line in metadata.get_all("Requires-Dist", []))
    return []
