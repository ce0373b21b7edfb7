"""Running a wheel step: build requirements, crates, the backend's build, the repair, and a look at the device code."""

from pipeline import devices
from pipeline.steps.context import StepContext
from pipeline.steps.wheel import crates
from pipeline.steps.wheel.build_system import read_pyproject, require_package
from pipeline.steps.wheel.hooks import Backend
from pipeline.steps.wheel.settings import WheelStep


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, WheelStep)
    gpu_build = devices.get(context.inputs.target.device).BUILD
    defaults = {
        "CARGO_HOME": context.inside(context.build / "cargo-home"),
        **({} if step.network else {"CARGO_NET_OFFLINE": "true"}),
        **(gpu_build.switches if gpu_build else {}),
    }
    env = {name: value for name, value in defaults.items() if name not in context.inputs.env}
    package = context.workdir / step.package_dir

    context.prepare()
    if step.prepare:
        context.require(read_pyproject(context.root, package).build_system.requires)
        context.shell(step.prepare, env=env)
    require_package(package, context.inputs.id.name)
    pyproject = read_pyproject(context.root, package)  # `prepare` may have written it.
    static = pyproject.build_system.requires
    context.require(static)
    crates.fetch(context, package, pyproject.tool.maturin.manifest_path, env)

    device_sources = []
    if gpu_build and step.require_device_code:
        from pipeline.steps.wheel import device_code

        device_sources = device_code.sources(context, gpu_build)

    backend = Backend(context, step, pyproject.build_system, env)
    requirements = [*static, *backend.dynamic_requirements()]
    wheel, observed = backend.build(context.require(requirements))
    if context.inputs.target.platform or step.local_version or step.split_debug:
        from pipeline.steps.wheel.finishing import finish

        wheel = finish(context, step, wheel, requirements)
    context.findings.summary = wheel.name
    if gpu_build and device_sources:
        context.findings.summary += f" ({device_code.require(context, wheel, device_sources, gpu_build, observed)})"
