"""Which test results make a commit good or bad."""

import pytest

from pipeline.bisect.trials import Trial, from_record, judge
from pipeline.model.record import Findings, Record, StepRecord
from pipeline.model.verdicts import Attempt, Suite
from pipeline.model.verdicts import TestResult as Result


def trial(at_bad_end, **outcomes):
    tests = [Result(id=name, attempts=[Attempt(outcome=o) for o in each.split()]) for name, each in outcomes.items()]
    status = "failed" if not tests or any(test.fails_step for test in tests) else "passed"
    step = StepRecord(name="test", target="cpu", status=status, findings=Findings(tests=Suite(tests=tests)))
    return from_record("commit", True, Record(id="", status=status, steps=[step]), {"test"}, "", at_bad_end)


@pytest.mark.parametrize(
    ("outcomes", "result"),
    [
        ({"ours": "passed", "other": "passed"}, "good"),
        ({"ours": "passed", "other": "failed"}, "good"),
        ({"ours": "passed", "other": "failed passed"}, "good"),
        ({"ours": "crashed", "other": "passed"}, "bad"),
        ({"ours": "failed", "other": "failed"}, "bad"),
        ({"other": "failed"}, "skip"),
        ({"ours": "skipped", "other": "failed"}, "skip"),
        ({}, "skip"),
        ({"ours": "failed passed", "other": "passed"}, "flaky"),
        ({"ours": "skipped", "other": "skipped"}, "skip"),
    ],
)
def test_only_the_tests_count_that_fail_at_the_bad_end(outcomes, result):
    at_bad_end = trial(Trial(commit="", clean=False), ours="failed", other="passed")
    assert judge(trial(at_bad_end, **outcomes), at_bad_end)[0] == result


def test_any_failure_counts_if_the_bad_end_fails_before_its_tests():
    at_bad_end = trial(Trial(commit="", clean=False))
    assert [judge(each, at_bad_end)[0] for each in (at_bad_end, trial(at_bad_end, other="failed"))] == ["bad", "bad"]
