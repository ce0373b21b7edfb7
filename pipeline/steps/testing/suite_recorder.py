"""Recording the result of every planned test, and deciding whether the suite passed."""

import shlex
import time
from collections.abc import Callable, Sequence
from threading import Event, Lock, local

from pipeline.common.wording import first_few
from pipeline.model.verdicts import FAULTS, UNEXPECTED, Attempt, Process, Suite, TestResult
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
        self._lock, self._thread = Lock(), local()
        self._problems: list[tuple[int | None, str, bool]] = []
        """Each with the process that reported it, and whether it halts."""
        self._planned_skips: set[str] = set()

    def now(self) -> float:
        return round(time.monotonic() - self._began, 4)

    def begin(self, process: Process) -> int:
        """Returns its number. The problems that this thread reports from now on are that process's."""
        with self._lock:
            number = self._thread.process = len(self.suite.processes)
            self.suite.processes.append(process)
        return number

    def withdraw(self, process: int) -> None:
        """Forget all that the process reported."""
        with self._lock:
            for test_id, result in list(self.results.items()):
                kept = [attempt for attempt in result.attempts if attempt.process != process]
                if len(kept) < len(result.attempts) and test_id not in self._planned_skips:
                    result.attempts = kept
                    if result.script and not kept:
                        self.suite.tests.remove(self.results.pop(test_id))
            self.suite.processes[process].tests.clear()
            self._problems = [each for each in self._problems if each[0] != process]
            self.suite.problems = list(dict.fromkeys(text for _, text, _ in self._problems))

    def resume(self) -> None:
        """Between pools: go on if only withdrawn problems have halted the tests."""
        if not any(halts for _, _, halts in self._problems):
            self.halted.clear()

    def plan(self, collected: Sequence[Case], mine: Sequence[Case]) -> None:
        self.suite.collected = len(collected)
        self.suite.collected_digest = digest_of_ids(self.masked_id(case.id) for case in collected)
        for case in mine:
            self.add(
                TestResult(id=case.id, file=case.file, line=case.line, module=case.module, quarantined=case.quarantined)
            )
            if case.skip is not None:
                self._planned_skips.add(case.id)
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
        text = _shorten(self._mask(text).strip())
        with self._lock:
            self._problems.append((getattr(self._thread, "process", None), text, halt))
            if text not in self.suite.problems:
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
