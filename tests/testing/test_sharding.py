"""Seeded properties of the split across machines and of the queues within one."""

import heapq
import random

import pytest

from pipeline.steps.testing.cases import Case, distinct, into_units, selects
from pipeline.steps.testing.durations import SECOND, Durations
from pipeline.steps.testing.queues import Queues
from pipeline.steps.testing.sharding import shards

ODD_NAMES = ["a b", "x::y", "[1-2]", "#", "é", "\n", "*", "", "\\", "'\""]


def random_suite(rng, groups=True):
    modules = [f"m{number}.py" for number in range(rng.randint(1, 12))] + [""]
    cases, durations = [], Durations()
    for number in range(rng.choice([0, 1, 2, 5, 40, 300])):
        module = rng.choice(modules)
        ties = tuple(rng.sample("abcdefgh", rng.randint(1, 2))) if groups and rng.random() < 0.1 else ()
        cases.append(Case(id=f"{module}::{rng.choice(ODD_NAMES)}{number}", module=module, groups=ties))
        if rng.random() < 0.8:
            durations.tests[cases[-1].id] = rng.choice([0, 1, 1e-9, 1e6 * (rng.random() < 0.02), rng.paretovariate(1)])
    durations.modules = {module: rng.choice([0, 0.01, 5, 500]) for module in modules if rng.random() < 0.5}
    durations.tests["gone.py::test"] = 1000
    return cases, durations


def ids(parts):
    return [{case.id for case in part} for part in parts]


def slowest(parts, durations):
    return max(
        sum(durations.tests[case.id] for case in part)
        + sum(durations.modules.get(module, 0) for module in {case.module for case in part})
        for part in parts
    )


def modules_of(sizes, seconds=None, setup=0):
    cases = [Case(id=f"m{m}::t{t}", module=f"m{m}") for m, size in enumerate(sizes) for t in range(size)]
    if seconds is None:
        return cases, Durations()
    return cases, Durations({case.id: seconds for case in cases}, {case.module: setup for case in cases})


@pytest.mark.parametrize("seed", range(150))
def test_shards_are_disjoint_complete_and_blind_to_order(seed):
    rng = random.Random(seed)
    cases, durations = random_suite(rng)
    count = rng.choice([1, 2, 3, 7, 32, 100])
    parts = shards(cases, count, durations)
    assert len(parts) == count
    assert sorted(case.id for part in parts for case in part) == sorted(case.id for case in cases)
    for group in "abcdefgh":
        assert sum(any(group in case.groups for case in part) for part in parts) <= 1
    for part in parts:
        assert part == [case for case in cases if case in part]
    shuffled = Durations(dict(rng.sample(sorted(durations.tests.items()), len(durations.tests))), durations.modules)
    assert ids(shards(rng.sample(cases, len(cases)), count, shuffled)) == ids(parts)


@pytest.mark.parametrize("seed", range(40))
def test_no_shard_is_slower_than_with_longest_first(seed):
    rng = random.Random(seed)
    cases, durations = modules_of([rng.randint(1, 60) for _ in range(rng.randint(1, 30))], 0)
    durations.tests = {case.id: round(rng.lognormvariate(0, 1.5) + 0.001, 3) for case in cases}
    sums = [0.0] * rng.randint(2, 32)
    for seconds in sorted(durations.tests.values(), reverse=True):
        heapq.heapreplace(sums, sums[0] + seconds)
    assert slowest(shards(cases, len(sums), durations), durations) <= max(sums) + 1e-6


@pytest.mark.parametrize(
    ("suite", "count", "pieces", "sizes"),
    [
        (modules_of([10] * 8), 4, 8, [20] * 4),
        (modules_of([11, 9]), 2, 2, [9, 11]),
        (modules_of([10] * 8, 1, setup=30), 4, 8, [20] * 4),
        (modules_of([10], 0.01, setup=60), 2, 1, [0, 10]),
        (modules_of([100], 1, setup=5), 2, 2, [50, 50]),
        (modules_of([90, 10], 1), 2, 3, [50, 50]),
        (modules_of([4]), 4, 4, [1] * 4),
    ],
)
def test_a_module_is_parted_only_for_a_gain(suite, count, pieces, sizes):
    parts = shards(suite[0], count, suite[1])
    assert sum(len({case.module for case in part}) for part in parts) == pieces
    assert sorted(map(len, parts)) == sizes


def test_a_new_test_counts_as_its_modules_mean_or_the_suites():
    cases, _ = modules_of([3, 1, 1])
    estimates = Durations({"m0::t0": 2, "m0::t1": 4, "m1::t0": 12, "gone": 99}).estimate(cases)
    assert (estimates.tests["m0::t2"], estimates.tests["m2::t0"]) == (3 * SECOND, 6 * SECOND)


@pytest.mark.parametrize("seed", range(60))
def test_each_test_is_given_out_once_and_each_process_gets_its_own_in_the_order_of_collection(seed):
    rng = random.Random(seed)
    cases, durations = random_suite(rng)
    if seed % 2:
        cases, durations = modules_of([rng.randint(1, 40) for _ in range(4)])[0], Durations()
    for position, case in enumerate(cases):
        case.position = position
    workers = rng.randint(1, 6)
    queues = Queues(into_units(cases, lambda case: case.groups), workers, durations.estimate(cases))
    ran, processes = [], {worker: [] for worker in range(workers)}
    while processes:
        worker = rng.choice(list(processes))
        units = queues.take(worker, rng.random() / 2)
        processes[worker] += [unit[0].position for unit in units]
        assert processes[worker] == sorted(processes[worker])
        crash = rng.randint(0, 5 * len(units))
        for case in (case for unit in units[:crash] for case in unit):
            ran.append(case.id)
            queues.done(worker, case, None)
        if not units or units[crash:]:
            queues.give_back(worker, units[crash:])
            processes[worker] = []
            if not queues.has_work(worker):
                del processes[worker]
    assert sorted(ran) == sorted(case.id for case in cases)


def test_an_idle_worker_takes_half_of_what_a_stuck_one_has_left():
    cases, durations = modules_of([20, 20], 1)
    for position, case in enumerate(cases):
        case.position = position
    queues = Queues([[case] for case in cases], 2, durations.estimate(cases))
    queues.take(0, 0)
    for (case,) in queues.take(1, 1):
        queues.done(1, case, None)
    queues.give_back(1, [])
    assert [case.id for (case,) in queues.take(1, 1)] == [f"m0::t{number}" for number in range(1, 11)]


def test_bundles_join_through_shared_ties():
    ties = {"a": "x", "b": "y", "c": "", "d": "zx", "e": "yz"}
    units = into_units([Case(id=name) for name in ties], lambda case: ties[case.id])
    assert ["".join(case.id for case in unit) for unit in units] == ["abde", "c"]


def test_equal_names_get_distinct_ids():
    assert distinct(["a", "a #2", "a", "b", "a"]) == ["a", "a #2", "a #3", "b", "a #4"]


@pytest.mark.parametrize(
    ("pattern", "selected"),
    [
        ("tests", True),
        ("./tests/", True),
        ("tests/test_a.py::test_x", True),
        ("tests/test_a.py::test_x[1-2]", True),
        ("*::test_x", True),
        ("tests/test_a.py::test", False),
        ("tests/test_a.py::test_x[1]", False),
        ("test", False),
    ],
)
def test_patterns(pattern, selected):
    assert selects(pattern, "tests/test_a.py::test_x[1-2]") is selected
