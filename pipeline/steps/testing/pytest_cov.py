"""pytest-cov's reports and threshold, for all processes together. See `agent/testing_pytest_cov.py`."""

from collections.abc import Sequence

import msgspec

from pipeline.model.verdicts import CoverageThreshold
from pipeline.steps.testing.driver import Driver
from pipeline.steps.testing.worker import describe_exit
from pipeline.storage.files import read_inside, real_folder


def report(driver: Driver, arguments: Sequence[str]) -> None:
    context, environment = driver.context, driver.environment
    folder = real_folder(context.root, f"{context.scratch.name}/pytest-cov")
    argv = environment.command(["python", "-m", "pytest", "-p", "nox_pipeline_pytest_cov", *arguments])
    ended = context.run(argv, env=environment.variables({"COVERAGE_FILE": context.inside(folder / ".coverage")}))
    if not (folder / "threshold").exists():
        driver.recorder.problem(f"the process that writes pytest-cov's report {describe_exit(ended)[1]}")
        return
    threshold = msgspec.json.decode(read_inside(context.root, folder / "threshold"), type=CoverageThreshold)
    if threshold.percent:
        driver.recorder.suite.coverage_threshold = threshold
        if driver.selection.shard[1] > 1:
            context.log("note: `pipeline report` checks the coverage threshold, once it has all shards\n")
