"""Running a terminal step."""

from pipeline.steps.context import StepContext


def run(context: StepContext) -> None:
    context.prepare()
