"""One model of a test and its verdict, for every runner."""

import re
from collections import Counter
from typing import Literal, get_args

import msgspec

Outcome = Literal["passed", "failed", "error", "crashed", "timeout", "out-of-memory", "skipped", "xfailed", "xpassed"]
"""How one attempt ended. `error` is a failure around the test, such as in a fixture."""

_Judged = Literal["flaky", "quarantined", "not-run", "known-failure", "unexpected-pass", "unexpected-skip"]
Verdict = Outcome | _Judged
"""The result of all attempts together. `flaky` passed on a retry; `quarantined` failed, but does not fail the step."""

FAULTS = frozenset[Outcome]({"failed", "error", "crashed", "timeout", "out-of-memory"})
PASSES = frozenset[Outcome]({"passed", "xpassed"})
SKIPS = frozenset[Outcome]({"skipped", "xfailed"})
UNEXPECTED = frozenset({"unexpected-pass", "unexpected-skip"})
_VERDICTS = [*get_args(Outcome), *get_args(_Judged)]
_SHARD_IN_ID = re.compile(r"^((?:(?!::).)*)\[\d+/\d+\](?=::|$)")


def without_shard(test_id: str) -> str:
    """A script that shards itself has ids such as `NAME[2/4]` and `NAME[2/4]::CASE`."""
    return _SHARD_IN_ID.sub(r"\1", test_id) if "/" in test_id.partition("::")[0].partition("[")[2] else test_id


class Attempt(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One run of one test."""

    outcome: Outcome
    process: int = 0
    """An index into `Suite.processes`."""
    started: float = 0.0
    """Seconds after the step began to test."""
    seconds: float = 0.0
    module_setup: float = 0.0
    """The part of `seconds` spent on fixtures that its module shares."""
    session_setup: float = 0.0
    """The part of `seconds` spent on fixtures that the whole process shares."""
    message: str = ""
    """One line: why it failed or was skipped."""
    stack: str = ""
    output: str = ""
    """The end of what a failed attempt printed."""

    @property
    def failed(self) -> bool:
        return self.outcome in FAULTS


class TestResult(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One planned test, or one test case from a script's JUnit file."""

    id: str
    file: str | None = None
    """Relative to the project."""
    line: int | None = None
    """From 1: where it failed, if that is known, or else where it is defined."""
    module: str = ""
    """The tests of one module share fixtures."""
    script: str | None = None
    """The id of the script that reported it. A retry runs that whole script again."""
    quarantined: bool = False
    expected: Outcome | None = None
    """What the step's expectations file says of it. None if no file applies."""
    attempts: list[Attempt] = []

    @property
    def verdict(self) -> Verdict:
        outcome = self.outcome
        if self.expected is None or not self.attempts:
            return outcome
        if outcome in FAULTS:
            return "known-failure" if outcome == self.expected else outcome
        if outcome in SKIPS:
            return outcome if outcome == self.expected else "unexpected-skip"
        return outcome if self.expected == "passed" else "unexpected-pass"

    @property
    def outcome(self) -> Verdict:
        """The verdict that it would have without an expectations file."""
        if not self.attempts:
            return "not-run"
        if (failure := self.failure) is None:
            return self.attempts[-1].outcome
        if self.attempts[-1].outcome in PASSES:
            return "flaky"
        return "quarantined" if self.quarantined else failure.outcome

    @property
    def failure(self) -> Attempt | None:
        """The last attempt that failed."""
        return next((attempt for attempt in reversed(self.attempts) if attempt.failed), None)

    @property
    def fails_step(self) -> bool:
        return (verdict := self.verdict) in FAULTS or verdict in UNEXPECTED or not self.attempts

    @property
    def seconds(self) -> float:
        return sum(attempt.seconds for attempt in self.attempts)


class Process(msgspec.Struct, kw_only=True):
    """One test process, in its own container. A replay runs its `tests` again with the same `seed`."""

    worker: int
    """From 1."""
    seed: int
    gpus: tuple[str, ...] = ()
    tests: list[str] = []
    """In the order in which they started."""
    started: float = 0.0
    seconds: float = 0.0
    exit_code: int | None = None


class FileCoverage(msgspec.Struct, kw_only=True):
    total: int
    """The number of its statements and branches."""
    missed: list[tuple[int, int]]
    """Those that did not run. A statement is (line, 0), and a branch is (line, the line that it leads to)."""


class CoverageThreshold(msgspec.Struct, kw_only=True):
    """pytest-cov's `--cov-fail-under`, with what is needed to judge it for several shards together."""

    percent: float
    precision: int
    files: dict[str, FileCoverage]

    @property
    def reached(self) -> float:
        total = sum(file.total for file in self.files.values())
        missed = sum(len(file.missed) for file in self.files.values())
        return 100 * (total - missed) / total if total else 100 if self.files else 0

    @property
    def is_met(self) -> bool:
        """As in coverage.py, nothing is rounded up to 100%."""
        return (self.reached if self.percent == 100 else round(self.reached, self.precision)) >= self.percent

    def joined(self, other: "CoverageThreshold") -> "CoverageThreshold":
        """For two shards together."""
        files = self.files | other.files
        for name in self.files.keys() & other.files.keys():
            missed = sorted({*self.files[name].missed} & {*other.files[name].missed})
            files[name] = FileCoverage(total=files[name].total, missed=missed)
        return CoverageThreshold(percent=self.percent, precision=self.precision, files=files)


class Expectations(msgspec.Struct, kw_only=True):
    """A step's expectations file, with what is needed to judge several shards together."""

    file: str
    tests: int | None
    entries: dict[str, Outcome]
    mismatches: list[str] = []
    """The stale entries and a wrong count, in words. They fail the step."""


class Suite(msgspec.Struct, kw_only=True):
    """The tests and results of one test step on one shard."""

    runner: str = ""
    shard: tuple[int, int] = (1, 1)
    collected: int = 0
    """The number of tests in all shards."""
    collected_digest: str = ""
    """A hash of the sorted ids of the tests in all shards."""
    tests: list[TestResult] = []
    processes: list[Process] = []
    problems: list[str] = []
    """Errors outside any test, such as a collection error. They fail the step. Each one's first line is a summary."""
    filter: str = ""
    """The run's arguments that may have left tests out, such as `-k conv`. Empty if the whole suite was asked for."""
    coverage_threshold: CoverageThreshold | None = None
    expectations: Expectations | None = None
    without_gpu: int = 0
    """How many tests --without-gpu skipped."""
    vanished: list[str] = []
    """The tests of the committed durations file that were not collected."""

    @property
    def is_whole(self) -> bool:
        """Whether every test was asked for and has a result, so that a test which is not here does not exist."""
        own = {test.id for test in self.tests if test.script is None and test.attempts}
        left_out = self.filter or self.without_gpu or self.shard[1] > 1
        return bool(self.collected_digest) and len(own) == self.collected and not left_out

    def counts(self) -> dict[str, int]:
        """The number of tests with each verdict that occurs."""
        counts = Counter[str](test.verdict for test in self.tests)
        return {verdict: counts[verdict] for verdict in _VERDICTS if verdict in counts}

    def summary(self) -> str:
        """Such as "12 passed, 1 flaky"."""
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.counts().items()) or "no tests"
        return f"{counts} (filtered: {self.filter})" if self.filter else counts
