"""Running a wheel step: build requirements, crates, the backend's build, the repair, and judging what was built."""

import shlex
from contextlib import ExitStack, suppress
from typing import NamedTuple

from pipeline import devices
from pipeline.common.errors import WorkFailed
from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import StepContext
from pipeline.steps.wheel import baseline, crates, cross, device_code, finishing, origins
from pipeline.steps.wheel.build_system import read_pyproject, require_package
from pipeline.steps.wheel.device_sources import DeviceSources
from pipeline.steps.wheel.hooks import Backend
from pipeline.steps.wheel.settings import WheelStep


class Ready(NamedTuple):
    backend: Backend
    requirements: list[str]
    sources: DeviceSources | None
    began: int


def up_to_build(context: StepContext) -> Ready:
    """`prepare`, the build requirements and the crates, but no compiling."""
    step = context.inputs.settings
    assert isinstance(step, WheelStep)
    gpu_build = devices.get(context.inputs.target.device).BUILD
    defaults = {
        "CARGO_HOME": context.inside(context.build / crates.HOME),
        **({} if step.network else {"CARGO_NET_OFFLINE": "true"}),
        **(gpu_build.switches if gpu_build else {}),
    }
    env = {name: value for name, value in defaults.items() if name not in context.inputs.env}
    folder = context.workdir / step.package_dir

    context.prepare()
    (marker := context.scratch / "began").touch()
    began = marker.stat().st_ctime_ns
    if step.prepare:
        context.require(cross.installable(context, read_pyproject(context.root, folder).build_system.requires))
        context.shell(step.prepare, env=env)
    require_package(folder, context.inputs.id.name)
    pyproject = read_pyproject(context.root, folder)  # `prepare` may have written it.
    system = pyproject.build_system
    context.require(cross.installable(context, system.requires))
    crates.fetch(context, folder, pyproject.tool.maturin.manifest_path, env)
    sources = DeviceSources(context, folder, gpu_build.source_suffixes) if gpu_build else None

    backend = Backend(context, step, system, env)
    requirements = cross.installable(context, [*system.requires, *backend.dynamic_requirements()])
    context.require(requirements)
    return Ready(backend, requirements, sources, began)


def main_command(context: StepContext, leaving: ExitStack) -> MainCommand:
    backend = up_to_build(context).backend
    return MainCommand(f'{shlex.join(backend.command("build"))} "$@"', backend.package, backend.env)


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, WheelStep)
    backend, requirements, sources, began = up_to_build(context)
    wheel, observed = backend.build()
    try:
        package, record = finishing.open_wheel(context, wheel), context.build_record(with_needed=True)
        cross.require_target_code(context, package)
        # On the host every step has the network, but on macOS no compile can be watched.
        could_download = step.network if context.in_container else context.watches_compiles
        if could_download:
            origins.require(context, package, record, backend.name, began)
        gpu_code, built = None, len(package.binaries)
        if sources and step.require_device_code:
            gpu_code = device_code.require(context, package, sources, observed, backend.name)
        package = finishing.finish(context, step, package, requirements, observed.torch)
        wheel = package.path
        if could_download and len(package.binaries) > built:  # The repair has bundled libraries.
            origins.require(context, package, record, backend.name, began)
        unread = baseline.require(context, package, record, backend.name)
    except WorkFailed:
        with suppress(FileNotFoundError):  # It is there to be looked at, but no `*.whl` may pick it up.
            wheel.rename(wheel.with_suffix(".whl.refused"))
        raise
    notes = "; ".join(filter(None, [gpu_code, unread]))
    context.findings.summary = f"{wheel.name} ({notes})" if notes else wheel.name
