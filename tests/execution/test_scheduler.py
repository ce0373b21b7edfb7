"""The scheduler, with tasks that only note when they run."""

import random
import time
from threading import Event, Lock

import pytest

from pipeline.common import machine
from pipeline.common.errors import MachineError, WorkFailed
from pipeline.common.masking import Masker
from pipeline.execution.scheduler import Scheduler, Task
from pipeline.execution.state import Outputs
from pipeline.model.ids import StepId
from pipeline.reports.base import Reporter

GIB = 1 << 30


@pytest.fixture
def schedule(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "usable_cpus", lambda: 4)
    monkeypatch.setattr(machine, "usable_memory_bytes", lambda: 16 * GIB)

    def run(tasks, keep_going=False, cancelled=None):
        records = Scheduler(tasks, tmp_path, Masker(), cancelled or Event(), Reporter(), keep_going, Outputs()).run()
        return {record.name: record for record in records}

    return run


def task(name, work=lambda task: None, needs=(), **more):
    return Task(StepId(name, "cpu"), work, tuple(StepId(need, "cpu") for need in needs), **more)


def raising(error):
    def work(task):
        raise error

    return work


@pytest.mark.parametrize("seed", range(20))
def test_a_task_runs_once_after_its_needs_passed_and_within_the_machine(schedule, seed):
    chance, lock, running, ended, tasks, doomed = random.Random(seed), Lock(), {}, [], [], set()

    def work(needs, memory, fails):
        def perform(task):
            with lock:
                assert set(needs) <= set(ended)
                running[task.record.name] = task.cpus, memory
                assert sum(cpus for cpus, _ in running.values()) <= 4
                assert sum(memory for _, memory in running.values()) <= 16 * GIB
            time.sleep(0.002)
            with lock:
                del running[task.record.name]
                ended.append(task.record.name)
            if fails:
                raise WorkFailed("planned")

        return perform

    expected = {}
    for name in map(str, range(15)):
        needs = chance.sample(sorted(expected), min(len(expected), chance.randrange(3)))
        memory, fails = chance.choice([0, 6, 12]) * GIB, chance.random() < 0.15
        expected[name] = "skipped" if doomed & set(needs) else "failed" if fails else "passed"
        doomed |= {name} if expected[name] != "passed" else set()
        tasks.append(task(name, work(needs, memory, fails), needs, cpus=chance.choice([None, 1, 3, 9]), memory=memory))
    assert {name: record.status for name, record in schedule(tasks, keep_going=True).items()} == expected
    assert sorted(ended) == sorted(name for name, status in expected.items() if status != "skipped")


def test_steps_that_start_together_split_the_free_cores(schedule):
    shares = {}
    schedule(
        [task(name, lambda t: shares.update({t.record.name: t.cpus}), cpus=n) for name, n in [("a", None), ("b", 1)]]
    )
    assert shares == {"a": 3, "b": 1}


def test_after_a_failure_nothing_new_starts(schedule):
    records = schedule([task("a", raising(WorkFailed("no")), cpus=4), task("b", cpus=4)])
    assert (records["b"].status, records["b"].exit_code) == ("cancelled", 0)
    assert "a-cpu failed" in records["b"].reason


def test_each_kind_of_error_has_its_status_and_exit_code(schedule):
    errors = {"work": WorkFailed("x"), "machine": MachineError("x"), "disk": OSError("x"), "bug": KeyError("x")}
    records = schedule([task(name, raising(error)) for name, error in errors.items()], keep_going=True)
    assert [(r.status, r.exit_code) for r in records.values()] == [("failed", 1), *[("error", 3)] * 2, ("error", 70)]


@pytest.mark.parametrize("error", [SystemExit(1), SystemExit(0), KeyboardInterrupt(), pytest.fail.Exception("x")])
def test_a_task_that_raises_anything_has_not_passed(schedule, error):
    (record,) = schedule([task("work", raising(error))]).values()
    assert (record.status, record.exit_code) == ("error", 70)


def test_a_cancelled_run_starts_nothing_more(schedule):
    cancelled = Event()
    records = schedule([task("a", lambda task: cancelled.set()), task("b", needs=["a"])], cancelled=cancelled)
    assert [record.status for record in records.values()] == ["passed", "cancelled"]


def test_a_step_without_a_target_has_no_suffix():
    assert [(str(s), s.folder) for s in (StepId("a", "cpu"), StepId("a", None))] == [("a-cpu", "cpu/a"), ("a", "a")]
