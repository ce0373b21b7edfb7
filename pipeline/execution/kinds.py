"""Which module carries out which kind of step. Each is imported only when such a step really runs."""

import importlib

from pipeline.config.base import ShellStep, Step
from pipeline.context import StepContext

_MODULES = {
    "wheel": "wheel.step",
    "pytest": "testing.pytest_step",
    "ctest": "testing.ctest_step",
    "scripts": "testing.scripts_step",
    "check": "binaries.step",
    "analyze": "opdeps.step",
}


def package(step: Step) -> str:
    return _MODULES.get(step.kind, "").partition(".")[0]


def run(context: StepContext) -> None:
    step = context.job.step
    if isinstance(step, ShellStep):
        context.shell(step.run)
    else:
        importlib.import_module(f"pipeline.{_MODULES[step.kind]}").run(context)
