"""The wheels that a step installs, and their dependencies, resolved once into a cached folder."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from pipeline.common.errors import ConfigError, TransientError, WorkFailed
from pipeline.common.progress import NETWORK_FAULT
from pipeline.execution.state import Run, Work
from pipeline.execution.workspace import Workspace, agent_files, exclusive
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, digest_of
from pipeline.storage.results import Result


def built_wheels(run: Run, job: Job) -> Tree:
    """By their paths in the workspace. Of two steps that built the same package, the later wins."""
    by_package: dict[str, Tree] = {}
    for name in job.install:
        files = run.done[f"{name}-{job.target}"].files
        wheels = {
            f"steps/{name}/{path}": entry for path, entry in files.items() if path.endswith(".whl") and entry.is_file
        }
        if not wheels and name in job.step.install:
            raise WorkFailed(f"it installs {name}, whose results hold no wheel. Write the wheel to $PIPELINE_OUT")
        by_package |= {PurePosixPath(path).name.split("-")[0].lower(): {path: entry} for path, entry in wheels.items()}
    return {path: entry for wheel in by_package.values() for path, entry in wheel.items()}


def dependencies(run: Run, work: Work, job: Job, wheels: Tree) -> Tree:
    """The wheels that these need, by file name."""
    return resolve(run, work, job, wheels, ())[0]


def resolve(run: Run, work: Work, job: Job, wheels: Tree, requirements: Sequence[str]) -> tuple[Tree, tuple[str, ...]]:
    """What the built wheels and the requirements need beyond the image: the wheels by file name, and their pins."""
    step = job.step
    asked = {PurePosixPath(path).name.split("-")[0]: _requirements(run, entry.value) for path, entry in wheels.items()}
    declared = (line for lines in asked.values() for line in lines)
    if not requirements and not any(step.extras or not re.search(r"\bextra\s*==", line) for line in declared):
        return {}, ()
    image = run.images[job.image]
    more = {"requirements": requirements, "from_image": step.image_packages()}
    spec: dict[str, object] = {"extras": step.extras, "isolated": step.isolated(), "locked": job.locked_wheels, **more}
    key = digest_of(["wheels", asked, spec, image.id, image.packages, agent_files(run.store)])
    # Stored bundles name their wheels by this hash, so a new part counts only where it is used.
    request = digest_of([job.image, asked, step.extras, step.isolated(), *([more] if any(more.values()) else [])])
    result = run.wheelhouses.get(request) or run.results.get(key)
    if result is None:
        with exclusive(run, work, "resolving"):
            result = Result(files=work.progress.retrying(lambda: _resolve(run, work, job, wheels, spec)))
        run.results.put(key, result)
    run.wheelhouses[request] = result
    pins = tuple(run.store.read(result.files["pins.txt"].value).decode().splitlines())
    by_name = {re.split("[= ]", pin)[0]: pin for pin in (*run.wheel_pins.get(job.id, ()), *pins)}
    run.wheel_pins[job.id] = tuple(sorted(by_name.values()))
    if job.locked_wheels is not None and (unlocked := [pin.split()[0] for pin in pins if pin not in job.locked_wheels]):
        message = f"pipeline.lock is out of date: it lacks {', '.join(unlocked)} for {job.id}. Run `pipeline lock`."
        if run.plan.locked:
            raise ConfigError(f"--locked: {message}")
        work.log(f"warning: {message}")
    return {path: entry for path, entry in result.files.items() if path.endswith(".whl")}, pins


def _resolve(run: Run, work: Work, job: Job, wheels: Tree, spec: dict[str, object]) -> Tree:
    what = "the build requirements" if spec["requirements"] else "the wheels' dependencies"
    work.log(f"resolving {what}")
    workspace = Workspace(run, work, ".resolving", run.images[job.image])
    workspace.begin()
    workspace.connect(run.plan.images[job.image])
    workspace.folder("stage").sync(wheels)
    try:
        workspace.call(
            "wheels", "resolve", spec | {"wheels": [f"stage/{path}" for path in wheels]}, f"resolving {what}"
        )
    except WorkFailed as error:
        raise TransientError(str(error)) if NETWORK_FAULT.search(work.log.tail) else error from None
    files = workspace.collect()
    workspace.empty("out", "stage", "home")
    return files


def _requirements(run: Run, digest: str) -> list[str]:
    """Nothing for a file that is no wheel: installing or checking it will say what is wrong."""
    import zipfile
    import zlib

    with suppress(zipfile.BadZipFile, zlib.error, StopIteration), zipfile.ZipFile(run.store.path(digest)) as wheel:
        name = next(name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        with wheel.open(name) as file:
            headers = re.split(r"\r?\n\r?\n", file.read(1 << 22).decode(errors="replace"))[0]
        return sorted(re.findall(r"^Requires-Dist:\s*(.*\S)", headers, re.MULTILINE))
    return []
