"""Recording the result of every planned test, and deciding whether the suite passed."""

import shlex
import time
from collections.abc import Callable, Sequence
from threading import Event

from pipeline.common.wording import first_few
from pipeline.model.verdicts import FAULTS, UNEXPECTED, Attempt, Suite, TestResult
from pipeline.steps.testing import expectations
from pipeline.steps.testing.cases import Case, digest_of_ids

_LONGEST_MESSAGE = 500
_LONGEST_TEXT = 16_000


class SuiteRecorder:
    """Fills in a Suite. Several workers' threads write to it, but never for the same test at once."""

    def __init__(
        self, suite: Suite, mask: Callable[[str], str], mask_id: Callable[[str], str], log: Callable[[str], None]
    ) -> None:
        self.suite = suite
        self.results: dict[str, TestResult] = {}
        self.halted = Event()
        """Once this is set, no further test is started."""
        self._mask, self.masked_id, self._log = mask, mask_id, log
        self._began = time.monotonic()

    def now(self) -> float:
        return round(time.monotonic() - self._began, 4)

    def plan(self, collected: Sequence[Case], mine: Sequence[Case]) -> None:
        self.suite.collected = len(collected)
        self.suite.collected_digest = digest_of_ids(self.masked_id(case.id) for case in collected)
        for case in mine:
            self.add(
                TestResult(id=case.id, file=case.file, line=case.line, module=case.module, quarantined=case.quarantined)
            )
            if case.skip is not None:
                self.record(case.id, Attempt(outcome="skipped", message=case.skip))

    def add(self, result: TestResult) -> None:
        self.results[result.id] = result
        result.id = self.masked_id(result.id)
        result.expected = expectations.expected_of(self.suite, result)
        self.suite.tests.append(result)

    def record(self, test_id: str, attempt: Attempt) -> None:
        if attempt.message or attempt.failed:
            attempt.message = self._mask(attempt.message).strip().partition("\n")[0][:_LONGEST_MESSAGE]
            attempt.stack, attempt.output = _shorten(self._mask(attempt.stack)), _shorten(self._mask(attempt.output))
        self.results[test_id].attempts.append(attempt)
        if attempt.failed:
            known = " (known)" if attempt.outcome == self.results[test_id].expected else ""
            self._log(f"{attempt.outcome.upper()}{known} {test_id}: {attempt.message}\n")

    def problem(self, text: str, *, halt: bool = False) -> None:
        """Record an error that belongs to no test. If several workers report the same one, it is kept once."""
        if (text := _shorten(self._mask(text).strip())) not in self.suite.problems:
            self.suite.problems.append(text)
            self._log(text + "\n")
        if halt:
            self.halted.set()


def _shorten(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"


def failure_reasons(suite: Suite) -> list[str]:
    """A line for each reason why the suite failed. One shard may be empty or all skipped, but not the whole suite."""
    found = [problem.partition("\n")[0] for problem in suite.problems]
    if failed := [test for test in suite.tests if test.verdict in FAULTS]:
        found.append(f"{len(failed)} of {len(suite.tests)} tests failed: {_some(failed)}")
    if expected := suite.expectations:
        if odd := [test for test in suite.tests if test.verdict in UNEXPECTED]:
            found.append(f"{len(odd)} test(s) did not end as {expected.file} says: {_some(odd)}")
        found += expected.mismatches
    if missed := [test for test in suite.tests if not test.attempts]:
        found.append(f"{len(missed)} planned test(s) did not run: {_some(missed)}")
    if not found and not suite.collected:
        found.append("no tests were found")
    if not found and suite.shard[1] == 1:
        found += _nothing_ran(suite.tests)
    threshold = suite.coverage_threshold
    if threshold and suite.shard[1] == 1 and len(suite.tests) == suite.collected and not threshold.is_met:
        found.append(f"coverage is {threshold.reached:.2f}%, and pytest-cov's fail-under is {threshold.percent:g}%")
    return found


def _nothing_ran(tests: Sequence[TestResult]) -> list[str]:
    """Fail if every test was skipped. For a script that reported test cases, those count instead of the script."""
    scripts = {test.script for test in tests}
    counted = [test for test in tests if test.id not in scripts]
    if any(test.verdict != "skipped" for test in counted):
        return []
    reason = counted[0].attempts[-1].message if counted else ""
    return [f"all {len(counted)} tests were skipped" + (f", the first because: {reason}" if reason else "")]


def _some(tests: Sequence[TestResult]) -> str:
    """Quoted for a shell, since an id is also an argument that runs its test."""
    return first_few(shlex.quote(test.id) + (f" ({test.verdict})" if test.attempts else "") for test in tests)
