"""Which test results make a commit good or bad, from the run's record to the answer of the search."""

import random
from collections import Counter

import pytest

from pipeline.bisect import search
from pipeline.bisect.judging import Judge
from pipeline.bisect.trials import from_record
from pipeline.model.record import Findings, Record, StepRecord
from pipeline.model.verdicts import Attempt, Suite
from pipeline.model.verdicts import TestResult as Result
from tests.bisect.test_search import linear, with_merges

OURS, OTHER = "a.py::ours", "b.py::other"
NO_IMPORT = "collection error in {}: ImportError\nThe details."


def trial(commit, outcomes, problem=None, *, builds=True, expected=None, miscounted=False):
    """Each test's attempts are words. A problem halts the tests, as a collection error does."""
    tests = [Result(id=name, attempts=[Attempt(outcome=o) for o in each.split()]) for name, each in outcomes.items()]
    for test in tests if expected is not None else ():
        test.expected = expected.get(test.id, "passed")
    suite = Suite(problems=[problem]) if problem else Suite(tests=tests)
    status = "failed" if problem or miscounted or any(test.fails_step for test in tests) else "passed"
    steps = [StepRecord(name="build", target="cpu", status="passed" if builds else "failed")]
    steps.append(
        StepRecord(name="test", target="cpu", status=status, findings=Findings(tests=suite))
        if builds
        else StepRecord(name="test", target="cpu", status="skipped")
    )
    return from_record(commit, Record(id="", status=status, steps=steps), {"test"}, "")


def judge(at_bad_end):
    return Judge([at_bad_end, trial("0", {OURS: "passed", OTHER: "passed"})], linear(9))


@pytest.mark.parametrize(
    ("ours", "other", "result"),
    [
        ("passed", "passed", "good"),
        ("passed", "failed", "good"),
        ("passed", "failed passed", "good"),
        ("crashed", "passed", "bad"),
        ("failed", "failed", "bad"),
        ("failed passed", "passed", "flaky"),
        *(
            (ours, other, "skip")
            for ours in (None, "", "skipped", "xfailed", "error")
            for other in ("passed", "failed")
        ),
    ],
)
def test_only_the_tests_count_that_fail_at_the_bad_end(ours, other, result):
    outcomes = {OTHER: other} if ours is None else {OURS: ours, OTHER: other}
    assert judge(trial("9", {OURS: "failed", OTHER: "passed"}))(trial("5", outcomes))[0] == result


def test_any_failure_counts_if_the_bad_end_fails_before_its_tests():
    at_bad_end = trial("9", {}, "pytest could not start")
    trials = (at_bad_end, trial("5", {OTHER: "failed"}), trial("5", {OTHER: "passed"}), trial("5", {OTHER: "skipped"}))
    assert [judge(at_bad_end)(each)[0] for each in trials] == ["bad", "bad", "good", "skip"]


def test_a_failing_test_that_the_good_end_lacks_is_left_out_unless_it_is_the_only_one():
    good = trial("5", {OURS: "passed"})
    assert judge(trial("9", {OURS: "failed", "new": "failed"}))(good)[0] == "good"
    assert judge(trial("9", {OURS: "passed", "new": "failed"}))(good)[0] == "skip"


@pytest.mark.parametrize(
    ("listed", "before", "after"),
    [
        ("failed", "failed", "passed"),
        ("skipped", "skipped", "passed"),
        ("passed", "passed", "skipped"),
        ("passed", None, "skipped"),
    ],
)
def test_a_commit_that_adds_a_test_is_not_blamed_for_a_later_unexpected_verdict(listed, before, after):
    def run(commit):
        ours, added = after if int(commit) >= 7 else before, int(commit) >= 2
        outcomes = {OTHER: "passed", OURS: ours, "added": "passed" if added else None}
        present = {test: outcome for test, outcome in outcomes.items() if outcome}
        return trial(commit, present, expected={OURS: listed}, miscounted=added)

    history, trials = linear(9), []
    while isinstance(answer := search.advance(history, Judge(trials, history).observations()), search.Probe):
        trials.append(run(answer.commit))
    assert answer == search.Found("7")


class Story:
    """A history in which one commit breaks a test or its file, and stretches of other commits hide that."""

    KINDS = ("skipped", "missing", "renamed", "unbuildable", "xfailed", "fixture", "import", "other test")

    def __init__(self, rng):
        size = rng.randint(2, 40)
        self.history = history = rng.choice([linear(size), with_merges(rng, size)])
        inner = list(history.parents)[:-1]
        self.culprit, self.breaks_import = rng.choice(list(history.parents)), rng.random() < 0.25
        self.stretches = {}
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(inner))
            self.stretches |= dict.fromkeys(inner[start : start + rng.randint(1, 8)], rng.choice(self.KINDS))

    def run(self, commit):
        broken, kind = self.culprit in self.history.ancestors(commit, self.history.parents), self.stretches.get(commit)
        outcome = {"skipped": "skipped", "xfailed": "xfailed", "fixture": "error"}.get(kind)
        outcomes = {OTHER: "failed" if kind == "other test" else "passed"}
        if kind != "missing":
            outcomes["c.py::renamed" if kind == "renamed" else OURS] = outcome or ("failed" if broken else "passed")
        problem = NO_IMPORT.format("b.py") if kind == "import" else None
        if broken and self.breaks_import and kind not in ("missing", "skipped"):
            problem = problem or NO_IMPORT.format("c.py" if kind == "renamed" else "a.py")
        return trial(commit, outcomes, problem, builds=kind != "unbuildable")


def test_no_wrong_commit_is_named_in_1000_histories():
    answers = Counter()
    for seed in range(1000):
        story, trials = Story(random.Random(seed)), []
        history = story.history
        while isinstance(answer := search.advance(history, Judge(trials, history).observations()), search.Probe):
            trials.append(story.run(answer.commit))
        answers[type(answer)] += 1
        if isinstance(answer, search.Found):
            assert answer.commit == story.culprit, seed
        else:
            assert story.culprit in answer.commits, seed
            assert set(answer.commits[:-1]) <= story.stretches.keys(), seed
    assert min(answers[search.Found], answers[search.Range]) > 300, answers
