"""The pytest runner."""

import shlex
from contextlib import ExitStack

from pipeline.model.config.base import Step
from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import StepContext
from pipeline.steps.testing import by_hand, pytest_cov
from pipeline.steps.testing.driver import testing
from pipeline.steps.testing.filters import asks_for_debugger
from pipeline.steps.testing.pytest_failures import Explainer
from pipeline.steps.testing.pytest_process import Collection, PytestProcess, WholeSession, arguments_of
from pipeline.steps.testing.pytest_rerun import rerun_command as rerun_command
from pipeline.steps.testing.settings import PytestStep


def run(context: StepContext) -> None:
    with testing(context) as driver:
        if asks_for_debugger(context.inputs.selection.args):
            driver.one_worker, context.cacheable = True, False
        collection = Collection(driver)
        explainer = Explainer(context, driver.environment)
        driver.run(lambda worker: PytestProcess(driver, worker, collection, explainer).run(), collects=True)
        if collection.objections and not driver.recorder.halted.is_set():
            context.log("a hook failed a session that had only some of the tests, so one process now runs them all\n")
            driver.run_extra_process(lambda worker: WholeSession(driver, worker, collection, explainer).run())
        if collection.pytest_cov and not driver.recorder.halted.is_set():
            pytest_cov.report(driver, arguments_of(context))


def tests_script(step: Step) -> str:
    assert isinstance(step, PytestStep)
    return shlex.join(["python", "-m", "pytest", *step.args]) + ' "$@"'


def main_command(context: StepContext, leaving: ExitStack) -> MainCommand:
    return by_hand.prepared(context, tests_script(context.inputs.settings))
