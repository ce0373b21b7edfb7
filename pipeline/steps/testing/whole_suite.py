"""Joining the suites of a test step's shards, and checking that together they are the whole suite."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pipeline.model.config.base import Step
from pipeline.model.verdicts import Suite
from pipeline.steps.testing import expectations
from pipeline.steps.testing.cases import digest_of_ids
from pipeline.steps.testing.settings import ScriptsStep


def concatenate(suites: Sequence[Suite]) -> Suite:
    first = next((suite for suite in suites if suite.collected_digest), Suite())
    whole = Suite(runner=first.runner, collected=first.collected, collected_digest=first.collected_digest)
    whole.vanished, whole.expectations = first.vanished, first.expectations and replace(first.expectations)
    for suite in suites:
        processes, workers = len(whole.processes), max((process.worker for process in whole.processes), default=0)
        for test in suite.tests:
            attempts = [replace(attempt, process=attempt.process + processes) for attempt in test.attempts]
            whole.tests.append(replace(test, attempts=attempts))
        whole.processes += [replace(process, worker=process.worker + workers) for process in suite.processes]
        whole.problems += [problem for problem in suite.problems if problem not in whole.problems]
        whole.without_gpu += suite.without_gpu
        whole.filter = whole.filter or suite.filter
        if threshold := suite.coverage_threshold:
            whole.coverage_threshold = threshold.joined(whole.coverage_threshold or threshold)
    expectations.conclude(whole)
    return whole


def missing_tests(suites: Sequence[Suite], whole: Suite) -> list[str]:
    """Check, without relying on the sharding code, that the shards together planned exactly the collected tests."""
    if whole.problems:
        return []
    if len({suite.collected_digest for suite in suites}) > 1:
        counts = ", ".join(str(suite.collected) for suite in suites)
        return [f"the shards collected different tests ({counts}), so some may not have run"]
    planned = [test.id for test in whole.tests if test.script is None]
    if digest_of_ids(planned) != whole.collected_digest:
        missing, doubled = whole.collected - len(set(planned)), len(planned) - len(set(planned))
        return [f"the shards split differently: {missing} tests are in none, and {doubled} in several"]
    return []


def scripts_without_tests(step: Step, whole: Suite) -> Iterator[str]:
    """A script that does its own sharding may report no tests on some shards, but not on all of them."""
    if not isinstance(step, ScriptsStep):
        return
    for name, script in step.scripts.items():
        parts = {test.id for test in whole.tests if test.id.rpartition("[")[0] == name and test.verdict == "passed"}
        if script.junit and parts and not any(test.script in parts for test in whole.tests):
            yield f"the script {name} reported no test on any shard"
