"""The search, on seeded histories whose first bad commit is known."""

import math
import random

from pipeline.bisect import search
from pipeline.bisect.graph import History


def linear(size):
    return History("0", str(size), {str(n): [str(n - 1)] for n in range(1, size + 1)})


def with_merges(rng, size):
    parents, tips = {}, ["0"]
    for name in map(str, range(1, size)):
        parents[name] = rng.sample(tips, 2 if tips[1:] and rng.random() < 0.3 else 1)
        tips = [tip for tip in tips if tip not in parents[name] or rng.random() < 0.3] + [name]
    return History("0", str(size), parents | {str(size): tips})


def bisect(history, result_of, runs=1):
    seen = []
    while isinstance(step := search.advance(history, seen, runs), search.Probe):
        seen.append(search.Observation(step.commit, result_of(step.commit)))
        assert len(seen) < 1000
    return step, seen


def planted(history, culprit, untestable=()):
    def result_of(commit):
        contained = history.ancestors(commit, history.parents)
        return "skip" if commit in untestable else "bad" if culprit in contained else "good"

    return result_of


def test_the_answer_is_the_planted_commit_or_the_smallest_range_that_can_be_known():
    rng, kinds = random.Random(1), set()
    for _ in range(300):
        history = with_merges(rng, rng.randint(1, 30))
        culprit = rng.choice(list(history.parents))
        untestable = {commit for commit in history.parents if rng.random() < 0.2} - {history.bad}
        truth = planted(history, culprit, untestable)
        answer, _ = bisect(history, truth)
        testable = [commit for commit in history.parents if commit not in untestable]
        possible = {c for c in history.parents if all(planted(history, c)(each) == truth(each) for each in testable)}
        kinds.add(type(answer))
        if isinstance(answer, search.Found):
            assert possible == {answer.commit} == {culprit}
        else:
            assert possible <= set(answer.commits)
            assert set(answer.commits[:-1]) <= untestable
    assert kinds == {search.Found, search.Range}


def test_it_takes_about_as_many_probes_as_halving_does():
    history = linear(200)
    stretches = {str(n) for n in [*range(90, 115), *range(140, 160)]}
    for culprit in ("1", "77", "130", "200"):
        answer, seen = bisect(history, planted(history, culprit))
        assert (answer, len(seen) <= math.ceil(math.log2(200)) + 4) == (search.Found(culprit), True)
        answer, seen = bisect(history, planted(history, culprit, stretches))
        assert (answer, len(seen) <= 20) == (search.Found(culprit), True)


def test_a_long_stretch_beside_the_answer_is_not_walked_commit_by_commit():
    history, stretch = linear(200), {str(n) for n in range(60, 150)}
    for culprit in ("55", "58", "152", "160"):
        answer, seen = bisect(history, planted(history, culprit, stretch))
        assert (answer, len(seen) <= 25) == (search.Found(culprit), True), len(seen)


def test_a_coin_toss_is_almost_always_called_flaky():
    rng = random.Random(3)
    answers = [bisect(linear(40), lambda *_: rng.choice(["good", "bad"]), runs=3)[0] for _ in range(200)]
    assert sum(isinstance(answer, search.Found) for answer in answers) <= 4
    assert sum(isinstance(answer, search.Flaky) for answer in answers) >= 140


def test_a_good_end_on_a_branch_that_fixed_an_older_fault():
    history = History("release", "2", {"1": ["base"], "2": ["1"]})
    answer, _ = bisect(history, lambda commit: "good" if commit == "release" else "bad")
    assert answer == search.FixedInBetween("base", "release")
