"""Running a shell step."""

from pipeline.steps.context import StepContext
from pipeline.steps.shell.settings import ShellStep


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, ShellStep)
    context.shell(step.run)
