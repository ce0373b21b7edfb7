"""Running tasks in the order of their needs, in parallel within the machine's CPU and memory."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from pipeline.common import machine
from pipeline.common.errors import Cancelled, PipelineError, WorkFailed, as_failure
from pipeline.common.masking import Masker
from pipeline.execution.logs import Log
from pipeline.execution.state import Outputs, RunningTask
from pipeline.model.ids import StepId
from pipeline.model.record import Status, StepRecord
from pipeline.reports.base import Reporter


@dataclass(frozen=True)
class Task:
    id: StepId
    work: Callable[[RunningTask], Outputs | None]
    """Returns what it made if it succeeded, having set the record's status if that is not `passed`."""
    needs: tuple[StepId, ...] = ()
    cpus: int | None = 0
    """None takes an even share of what is free. The built-in stages mostly wait, and take none."""
    memory: int = 0
    skip: str | None = None


class _Demand(NamedTuple):
    cpus: int | None
    memory: int


class Scheduler:
    def __init__(
        self,
        tasks: Sequence[Task],
        folder: Path,
        masker: Masker,
        cancelled: Event,
        reporter: Reporter,
        keep_going: bool,
        outputs: Outputs,
    ) -> None:
        """Each task comes after those that it needs. `folder` is the run's. What a task returns goes to `outputs`."""
        self._outputs = outputs
        self._tasks, self._folder, self._masker = tasks, folder, masker
        self._cancelled, self._reporter, self._keep_going = cancelled, reporter, keep_going
        self._began = time.monotonic()
        self._memory = machine.usable_memory_bytes()
        self._cpus = machine.usable_cpus()
        self._records: dict[StepId, StepRecord] = {}
        self._running: dict[StepId, tuple[int, int]] = {}
        self._ended: SimpleQueue[tuple[StepRecord, Outputs]] = SimpleQueue()
        self._newly_finished: list[StepId] = []
        self._failed: StepId | None = None
        self._positions = {task.id: position for position, task in enumerate(tasks)}
        self._order = TopologicalSorter({task.id: () if task.skip else task.needs for task in tasks})
        self._ready: dict[_Demand, list[int]] = defaultdict(list)
        """Heaps of positions. Tasks that ask for the same share a heap, so that only the first is looked at."""

    def run(self) -> list[StepRecord]:
        self._order.prepare()
        while self._queue_ready():
            self._start()
            self._wait_for_one()
        not_started = f"not started, because {self._failed} failed. --keep-going would run it"
        for task in self._tasks:
            if task.id not in self._records and task.id not in self._running:
                self._finish(self._new_record(task, *(self._obstacle(task) or ("cancelled", not_started))))
        while self._running:
            self._wait_for_one()
        return [self._records[task.id] for task in self._tasks]

    def _new_record(self, task: Task, status: Status, reason: str | None = None) -> StepRecord:
        started = time.monotonic() - self._began
        return StepRecord(name=task.id.name, target=task.id.target or "", status=status, reason=reason, started=started)

    def _wait_for_one(self) -> None:
        record, outputs = self._ended.get()
        self._outputs.add(outputs)
        self._finish(record)

    def _finish(self, record: StepRecord) -> None:
        self._running.pop(record.id, None)
        self._records[record.id] = record
        self._newly_finished.append(record.id)
        self._failed = self._failed or (record.id if record.exit_code else None)
        self._reporter.finished(record)

    def _queue_ready(self) -> bool:
        """Queue the tasks whose needs have ended. Returns whether the run goes on."""
        # Steps that are under way are left to finish: hours of compiling are worth more than a quick exit.
        while not (self._cancelled.is_set() or (self._failed and not self._keep_going)):
            self._order.done(*self._newly_finished)
            self._newly_finished.clear()
            if not (positions := sorted(self._positions[each] for each in self._order.get_ready())):
                return self._order.is_active()
            for position in positions:
                if obstacle := self._obstacle(task := self._tasks[position]):
                    self._finish(self._new_record(task, *obstacle))
                else:
                    heappush(self._ready[_Demand(task.cpus, task.memory)], position)
        return False

    def _obstacle(self, task: Task) -> tuple[Status, str] | None:
        if task.skip:
            return "skipped", task.skip
        if self._cancelled.is_set():
            return "cancelled", "the run was cancelled"
        for need in task.needs:
            if need in self._records and not self._records[need].succeeded:
                how = {"skipped": "was skipped", "cancelled": "was cancelled"}.get(self._records[need].status, "failed")
                return "skipped", f"it needs {need}, which {how}"
        return None

    def _start(self) -> None:
        """Start, in their order, the queued tasks for which there is room."""
        while True:
            free = self._cpus - sum(cpus for cpus, _ in self._running.values())
            taken = sum(memory for _, memory in self._running.values())
            fitting = {
                demand: queue
                for demand, queue in self._ready.items()
                if queue and self._least(demand) <= free and (not taken or taken + demand.memory <= self._memory)
            }
            if not fitting:
                return
            demand = min(fitting, key=lambda each: fitting[each][0])
            task, cpus = self._tasks[heappop(fitting[demand])], self._least(demand)
            if demand.cpus is None:
                others = sum(self._least(each) * len(queue) for each, queue in fitting.items())
                sharers = 1 + sum(len(queue) for each, queue in fitting.items() if each.cpus is None)
                cpus = max(1, (free - others - 1) // sharers + 1)
            self._running[task.id] = cpus, task.memory
            Thread(target=self._perform, args=(task, max(cpus, 1)), daemon=True).start()

    def _least(self, demand: _Demand) -> int:
        return 1 if demand.cpus is None else min(demand.cpus, self._cpus)

    def _perform(self, task: Task, cpus: int) -> None:
        record = self._new_record(task, "passed")
        log = Log(self._folder / "logs" / f"{task.id}.log", self._masker, partial(self._reporter.output, str(task.id)))
        running, outputs = RunningTask(record, log, self._cancelled, cpus), None
        try:
            try:
                self._reporter.started(str(task.id))
                outputs = task.work(running)
            finally:
                log.close()
        except BaseException as error:  # Or `sys.exit` in a plug-in would pass. No signal reaches this thread.
            failure = as_failure(error)
            record.status, record.reason, record.exit_code = status_of(failure), str(failure), failure.exit_code
        finally:
            record.reason = record.reason and self._masker(record.reason)
            record.seconds = time.monotonic() - self._began - record.started
            record.log = f"logs/{log.path.name}" if log.path.exists() else None
            self._ended.put((record, replace(outputs or Outputs(), used={task.id: running.used})))


def status_of(failure: PipelineError) -> Status:
    return "cancelled" if isinstance(failure, Cancelled) else "failed" if isinstance(failure, WorkFailed) else "error"
