"""`pipeline devcontainer`: a devcontainer.json for a target's image, with the checkout where steps have the project."""

import dataclasses
import json
import os
import shlex
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline import devices
from pipeline.common import machine
from pipeline.common.errors import ConfigError
from pipeline.common.locations import PACKAGE, ROOT
from pipeline.common.progress import Progress
from pipeline.debugging import checkout
from pipeline.debugging.instead import Preparation
from pipeline.execution.jobs.debuggers import layer, with_debuggers
from pipeline.execution.runner import run_project
from pipeline.execution.state import Run
from pipeline.imaging.recipe import OWN_FOLDER
from pipeline.model.flags import Flags
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.model.record import BuiltImage
from pipeline.model.runtime_type import runtime_type
from pipeline.model.trees import Entry
from pipeline.planning.choosing import resolve, targets_named
from pipeline.planning.jobs import terminal_job
from pipeline.reports.console import shown
from pipeline.runtimes import DOCKER
from pipeline.runtimes.base import Mount
from pipeline.runtimes.docker.runtime import DockerRuntime
from pipeline.storage.files import read_text
from pipeline.storage.ownership import BACKUPS, write_file

DEFAULT_FILE = ".devcontainer/devcontainer.json"
_OURS = "nox-pipeline"
_USER = "developer"
_VENV = f"/home/{_USER}/venv"
_EXTENSIONS = ["ms-python.python", "llvm-vs-code-extensions.vscode-clangd"]


def write_devcontainer(project: Project, target: str | None, flags: Flags, output: Path | None) -> int:
    flags = dataclasses.replace(flags, runtime=flags.runtime or "docker")
    if runtime_type(str(flags.runtime)) is not DOCKER:
        raise ConfigError(
            f"a devcontainer needs an image, and --runtime {flags.runtime} makes none that an editor can use"
        )
    name, file = _one_target(project, target, flags), output or project.root / DEFAULT_FILE
    kept = _earlier_settings(file)
    outcome = run_project(project, [f"{'patch' if project.config.sources else 'image'}-{name}"], flags, Preparation())
    if outcome.exit_code or not (run := outcome.run):
        return outcome.exit_code
    job = terminal_job(run.plan.targets[name], replace(project.config, downloads={}), project.root)
    with run.store.in_use():
        settings = _settings(run, job)
    customizations = {"vscode": {"extensions": _EXTENSIONS}} | kept.get("customizations", {})
    settings = kept | settings | {"customizations": customizations | {_OURS: {"target": name}}}
    write_file(file, json.dumps(settings, indent=2).encode() + b"\n", backups=run.state / BACKUPS)
    print(f"Wrote {shown(file)}, for the image {settings['image']}.")
    return 0


def _one_target(project: Project, given: str | None, flags: Flags) -> str:
    named = targets_named("", [given], project.config) if given else list(project.config.targets)
    asked = resolve(project.config, [f"image-{name}" for name in named], flags.select)
    first, *others = (str(step.target) for each in asked for step in each.ids)
    if others:
        raise ConfigError(f"name one target or cell: {', '.join([first, *others])}")
    return first


def _earlier_settings(file: Path) -> dict[str, Any]:
    """What the user has added to a file of ours stays. Any other file is left alone."""
    if not file.exists():
        return {}
    try:
        found: dict[str, Any] = json.loads(read_text(file))
        if _OURS in found["customizations"].keys():  # noqa: SIM118 - It must be a table.
            return found
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise ConfigError(
        f"{shown(file)} was not written by this command, or has comments that would be lost. "
        "Remove it, or name another file with --output."
    )


def _image(run: Run, job: Job, engine_is_rootless: bool) -> BuiltImage:
    """With debuggers, an account with the user's ids, and an environment in which pip can install."""
    progress = Progress(lambda text: print(run.masker(text).rstrip("\n"), flush=True))
    uid, gid = (0, 0) if engine_is_rootless else (os.getuid(), os.getgid())
    script, folders = f"{OWN_FOLDER}/layered_venv.py", shlex.join([f"{ROOT}/build", f"{ROOT}/out"])
    lines = [
        f"COPY {script} /usr/local/lib/pipeline/",
        f"RUN groupadd -o -g {gid} {_USER} && useradd -o -l -m -s /bin/bash -u {uid} -g {gid} {_USER}"
        f" && python -I /usr/local/lib/pipeline/layered_venv.py {_VENV} && mkdir -p {folders}"
        f" && chown -R {uid}:{gid} /home/{_USER} {ROOT}",
        f"ENV PATH={_VENV}/bin:$PATH",
    ]
    files = {script: Entry("file", run.store.add_file(PACKAGE / "agent/layered_venv.py"))}
    recipe = layer(run.plan.images[job.image], with_debuggers(run, job.image, progress), lines, files)
    return run.runtime(job.image).image(recipe, progress)[0]


def _settings(run: Run, job: Job) -> dict[str, Any]:
    runtime = run.runtime(job.image)
    assert isinstance(runtime, DockerRuntime)
    engine, device = runtime.engine, devices.get(run.plan.targets[job.target].device)
    gpus = device.assign(device.find(), engine.facts)
    arguments = [
        "--network=host",
        f"--shm-size={machine.usable_memory_bytes() >> 21}m",
        "--security-opt=no-new-privileges",
    ]
    arguments += [f"--runtime={gpus.runtime}"] if gpus.runtime else []
    arguments += [f"--group-add={group}" for group in gpus.groups if not engine.is_rootless]
    arguments += [f"--device={node}" for node in gpus.nodes]
    arguments += [f"--volume={path}:{path}:ro" for path in gpus.mounts]
    if engine.may_use_selinux:
        arguments.append("--security-opt=label=disable")
    if gpus.driver == "cdi":
        arguments += [f"--device={name}" for name in gpus.ids]
    elif gpus.driver is not None:
        arguments += [f'--gpus="device={",".join(gpus.ids)}"']
    own, *others = checkout.mounts(run.checkout, job.src, checkout.protected_paths(run.checkout))
    sources = [Mount(run.state / "out" / job.target / "patch" / name, f"sources/{name}", True) for name in job.sources]
    return {
        "name": f"{run.checkout.name} ({job.target})",
        "image": _image(run, job, engine.is_rootless).tag,
        "workspaceMount": _mount(own, run.checkout),
        "workspaceFolder": f"{ROOT}/{job.src}",
        "mounts": [_mount(each, run.checkout) for each in (*sources, *others)],
        "containerEnv": job.env | gpus.env,
        "containerUser": _USER,
        "updateRemoteUserUID": False,
        "userEnvProbe": "none",  # Debian's login shell would reset the image's PATH.
        "init": True,
        "runArgs": arguments,
    }


def _mount(mount: Mount, root: Path) -> str:
    """In the syntax of `docker run --mount`, which is a line of CSV."""
    inside = mount.source.is_relative_to(root)
    source = Path("${localWorkspaceFolder}", mount.source.relative_to(root)) if inside else mount.source
    fields = ["type=bind", f"source={source}", f"target={os.path.join(ROOT, mount.target)}"]
    quoted = ('"{}"'.format(field.replace('"', '""')) if {*field} & {*',"'} else field for field in fields)
    return ",".join(quoted if mount.writable else [*quoted, "readonly"])
