"""`pipeline doctor`: check the engine, git, GPUs and disk, and say how to fix each problem."""

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pipeline import devices
from pipeline.common import machine
from pipeline.common.errors import ConfigError, MachineError, PipelineError
from pipeline.common.locations import CONFIG, cache_folder, nearest_project
from pipeline.common.registry import DEVICES
from pipeline.model.flags import add_project_flag, add_runtime_flag
from pipeline.model.project import Project
from pipeline.planning import loading
from pipeline.runtimes.daemon import Daemon
from pipeline.runtimes.debian import BOOTSTRAPPED, DEFAULT_BASE
from pipeline.runtimes.docker.engine import Engine, connect

Finding = tuple[Literal["ok", "note", "FAULT"], str, str]

_ENOUGH_DISK = 5 * 10**9


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--gpu", action="store_true", help="only compile a kernel, and run it on each GPU")
    add_runtime_flag(parser, "where --gpu runs it")


def run(arguments: argparse.Namespace) -> int:
    project, findings = None, list[Finding]()
    if arguments.config or (nearest_project() / CONFIG).exists():
        try:
            project = loading.find(arguments.config)  # It may describe devices.
        except ConfigError as error:
            if arguments.gpu:
                raise
            findings.append(("note", "project", str(error)))
    findings += _kernels(project, arguments.runtime) if arguments.gpu else _examine()
    for verdict, subject, detail in findings:
        print(f"{verdict:6}{subject:12}{detail}")
    return MachineError.exit_code if any(verdict == "FAULT" for verdict, _, _ in findings) else 0


def _kernels(project: Project | None, runtime: str | None) -> Iterator[Finding]:
    from pipeline.cli.gpu_test import try_each

    used = {target.device for target in project.config.targets.values()} if project else set()
    wanted = sorted(name for name in used if devices.get(name).HAS_GPUS) or DEVICES.names()
    if not (present := [name for name in wanted if devices.get(name).find()]):
        yield "FAULT", "GPUs", "none was found, so no kernel has run"
    for name in present:
        for gpu, passed, said in try_each(name, project, runtime):
            yield "ok" if passed else "FAULT", f"{name} GPU ", f"{gpu.name} ({gpu.id}): {said}".strip()


def _examine() -> Iterator[Finding]:
    engine = None
    folders = {"project": Path.cwd(), "cache": cache_folder()}
    try:
        engine = connect()
        kind = "Podman" if engine.is_podman else "Docker"
        private = " (private)" if engine.host == Daemon.default().host else ""
        yield "ok", "engine", f"{kind} {engine.info['ServerVersion']} at {engine.host}{private}"
        yield _base(engine)
        folders["engine"] = Path(engine.info.get("DockerRootDir", "/"))
    except MachineError as error:
        yield "FAULT", "engine", str(error)
    git = shutil.which("git")
    yield ("ok", "git", git) if git else ("FAULT", "git", "not found. Install git.")
    yield from (_gpus(name, engine) for name in DEVICES.names() if devices.get(name).HAS_GPUS)
    yield "ok", "machine", f"{machine.usable_cpus()} cores, {machine.usable_memory_bytes() / 2**30:.0f} GiB of memory"
    for name, folder in folders.items():
        free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if os.path.exists(each))).free
        detail = f"{free / 1e9:.0f} GB free for the {name} ({folder})"
        fix = "Remove old images with `docker image prune -a`." if name == "engine" else "Run `pipeline clean --cache`."
        yield ("ok", "disk", detail) if free >= _ENOUGH_DISK else ("FAULT", "disk", f"only {detail}. {fix}")


def _base(engine: Engine) -> Finding:
    for name in (BOOTSTRAPPED, DEFAULT_BASE):
        if engine.find_image(name):
            return "ok", "base image", name
    fix = "Without a registry, run `pipeline setup --bootstrap`."
    return "note", "base image", f"none yet: the first run pulls {DEFAULT_BASE}. {fix}"


def _gpus(name: str, engine: Engine | None) -> Finding:
    device, subject = devices.get(name), f"{name} GPUs"
    try:
        if not (gpus := device.find()):
            return (
                "note",
                subject,
                f"{device.count(0)}. Building needs none, and --without-gpu skips the steps that do.",
            )
        if engine is not None:
            device.assign(gpus, engine.facts)
    except PipelineError as error:
        return "FAULT", subject, str(error)
    return "ok", subject, ", ".join(f"{gpu.name} ({gpu.id})".strip() for gpu in gpus)
