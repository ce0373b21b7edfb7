"""A test step's set-up for a shell that opens in its place."""

from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import StepContext
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.settings import TestStep


def prepared(context: StepContext, script: str) -> MainCommand:
    assert isinstance(context.inputs.settings, TestStep)
    if context.inputs.settings.prepare:
        context.shell(context.inputs.settings.prepare)
    site = Environment(context).site.relative_to(context.root)  # With it, the installed wheels win over the sources.
    export = f'export PYTHONPATH="$PIPELINE_ROOT"/{site}${{PYTHONPATH:+:$PYTHONPATH}}'
    return MainCommand(script, context.workdir, startup=[export])
