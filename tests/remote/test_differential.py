"""The comparison of cached runs with clean ones, with a remote cache in play."""

import random
from collections import Counter

import pytest

from tests.support.differential import SHAPES, WITHOUT_FIX, compare


def totals(*arguments):
    results = list(compare(*arguments))
    return sum((counts for counts, _ in results), Counter()), [fault for _, faults in results for fault in faults]


@pytest.mark.slow
def test_builds_from_the_remote_equal_clean_ones(run, team):
    edits = ["header", "module", "hiding_header", "option"]
    counts, faults = totals(team.folder, run, "build", 1, edits, team.env)
    assert not faults
    assert counts["cached, clean, remote: fetched"] >= 3


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "count"), [("project", 6), ("source", 6), ("whole", 4)])
def test_random_edits(run, team, shape, count):
    counts, faults = totals(team.folder, run, shape, 2, random.Random(2).sample(SHAPES[shape].edits, count), team.env)
    assert not faults
    assert counts["cached, clean, remote: fetched"]


@pytest.mark.slow
def test_it_finds_a_stale_result_that_came_from_the_remote(run, team):
    with WITHOUT_FIX["ignore-rules"]():
        results = compare(team.folder, run, "project", 1, ["ignore_rules"] * 20, team.env)
        assert any(", second, " in fault for _, faults in results for fault in faults)
