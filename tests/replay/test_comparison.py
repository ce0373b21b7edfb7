import pytest

from pipeline.model.record import Findings, Record, StepRecord
from pipeline.model.verdicts import Attempt, Suite
from pipeline.model.verdicts import TestResult as Result
from pipeline.replay.comparison import conclude


def failed(reason="", test=None):
    suite = Suite(tests=[Result(id=test, attempts=[Attempt(outcome="failed")])]) if test else None
    step = StepRecord(name="a", target="cpu", status="failed", reason=reason, findings=Findings(tests=suite))
    return Record(id="", status="failed", exit_code=1, steps=[step])


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("error at Sat Jan  3 23:59:58 UTC 2026", "error at Sun Feb 14 00:00:07 UTC 2027"),
        ("2026-01-03T23:59:58.123Z gave up", "2026-01-04T00:00:01.9Z gave up"),
        ("gave up after 950ms", "gave up after 1m2.5s"),
        ("seed 7, loss -1.5e-05", "seed 1234567, loss 0.25"),
        ("no run_4711 in tmp.aB3dEfGh1j", "no run_31337 in tmp.ZZ9kLmNo0p"),
        ("job 0f8fad5b-d9cb-469f-a165-70867728950e", "job 7c9e6679-7425-40de-944b-e07fc1f90ae7"),
        ("pid 12 at 0x7ffd", "pid 345 at 0x55aa"),
    ],
)
def test_times_and_random_numbers_make_no_other_failure_but_are_shown(then, now):
    _, lines = conclude(failed(then), failed(now))
    assert lines[-1] == "The same failure happened: a-cpu."
    assert lines[1] == f"  now:  a-cpu: {now}"


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (failed("exited with code 1"), failed("exited with code 2")),
        (failed("ops.c:12:3: error: oops"), failed("ops.c:40:3: error: oops")),
        (failed("0001-fix.patch: conflict"), failed("0002-fix.patch: conflict")),
        (failed("no code for sm_80"), failed("no code for sm_90")),
        (failed("12:00:01 no such file"), failed("12:00:02 permission denied")),
        (failed(test="test_a.py::test_it[1]"), failed(test="test_a.py::test_it[2]")),
    ],
)
def test_what_makes_another_failure(then, now):
    assert conclude(then, now)[1][-1] == "It failed, but in another way."
