"""Running tasks in the order of their needs, in parallel within the machine's CPU and memory."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

from pipeline.common import machine
from pipeline.common.errors import Cancelled, PipelineError, WorkFailed, as_failure
from pipeline.common.masking import Masker
from pipeline.execution.logs import Log
from pipeline.execution.state import RunningTask
from pipeline.model.ids import StepId
from pipeline.model.record import Status, StepRecord
from pipeline.reports.base import Reporter

_MEMORY_PER_CPU = 2 << 30
"""What one compiler process takes on PyTorch's headers."""


@dataclass(frozen=True)
class Task:
    id: StepId
    work: Callable[[RunningTask], None]
    """Returns when the task succeeded, having set the record's status if that is not `passed`."""
    needs: tuple[StepId, ...] = ()
    cpus: int | None = 0
    """None takes an even share of what is free. The built-in stages mostly wait, and take none."""
    memory: int = 0
    skip: str | None = None


class Scheduler:
    def __init__(
        self,
        tasks: Sequence[Task],
        folder: Path,
        masker: Masker,
        cancelled: Event,
        reporter: Reporter,
        keep_going: bool,
    ) -> None:
        """Each task comes after those that it needs. `folder` is the run's."""
        self._tasks, self._folder, self._masker = tasks, folder, masker
        self._cancelled, self._reporter, self._keep_going = cancelled, reporter, keep_going
        self._began = time.monotonic()
        self._memory = machine.memory()
        self._cpus = max(1, min(machine.cpus(), self._memory // _MEMORY_PER_CPU))
        self._records: dict[StepId, StepRecord] = {}
        self._running: dict[StepId, tuple[int, int]] = {}
        self._ended: SimpleQueue[StepRecord] = SimpleQueue()

    def run(self) -> list[StepRecord]:
        while True:
            self._start(self._ready())
            if not self._running:
                return [self._records[task.id] for task in self._tasks]
            record = self._ended.get()
            del self._running[record.id]
            self._finish(record)

    def _new_record(self, task: Task, status: Status, reason: str | None = None) -> StepRecord:
        started = time.monotonic() - self._began
        return StepRecord(name=task.id.name, target=task.id.target or "", status=status, reason=reason, started=started)

    def _finish(self, record: StepRecord) -> None:
        self._records[record.id] = record
        self._reporter.finished(record)

    def _ready(self) -> list[Task]:
        ready = []
        for task in self._tasks:
            if task.id in self._records or task.id in self._running:
                continue
            if obstacle := self._obstacle(task):
                self._finish(self._new_record(task, *obstacle))
            elif all(need in self._records for need in task.needs):
                ready.append(task)
        return ready

    def _obstacle(self, task: Task) -> tuple[Status, str] | None:
        if task.skip:
            return "skipped", task.skip
        if self._cancelled.is_set():
            return "cancelled", "the run was cancelled"
        for need in task.needs:
            if need in self._records and not self._records[need].succeeded:
                how = {"skipped": "was skipped", "cancelled": "was cancelled"}.get(self._records[need].status, "failed")
                return "skipped", f"it needs {need}, which {how}"
        # Steps that are under way are left to finish: hours of compiling are worth more than a quick exit.
        failed = next((record.id for record in self._records.values() if record.exit_code), None)
        if failed and not self._keep_going:
            return "cancelled", f"not started, because {failed} failed. --keep-going would run it"
        return None

    def _start(self, ready: list[Task]) -> None:
        for position, task in enumerate(ready):
            free = self._cpus - sum(cpus for cpus, _ in self._running.values())
            others = sum(1 if other.cpus is None else other.cpus for other in ready[position + 1 :])
            sharers = 1 + sum(other.cpus is None for other in ready[position + 1 :])
            cpus = max(1, (free - others - 1) // sharers + 1) if task.cpus is None else min(task.cpus, self._cpus)
            taken = sum(memory for _, memory in self._running.values())
            if cpus <= free and (not taken or taken + task.memory <= self._memory):
                self._running[task.id] = cpus, task.memory
                Thread(target=self._perform, args=(task, max(cpus, 1)), daemon=True).start()

    def _perform(self, task: Task, cpus: int) -> None:
        record = self._new_record(task, "passed")
        log = Log(self._folder / "logs" / f"{task.id}.log", self._masker, partial(self._reporter.output, str(task.id)))
        try:
            try:
                self._reporter.started(str(task.id))
                task.work(RunningTask(record, log, self._cancelled, cpus))
            finally:
                log.close()
        except Exception as error:
            failure = as_failure(error)
            record.status, record.reason, record.exit_code = status_of(failure), str(failure), failure.exit_code
        finally:
            record.reason = record.reason and self._masker(record.reason)
            record.seconds = time.monotonic() - self._began - record.started
            record.log = f"logs/{log.path.name}" if log.path.exists() else None
            self._ended.put(record)


def status_of(failure: PipelineError) -> Status:
    return "cancelled" if isinstance(failure, Cancelled) else "failed" if isinstance(failure, WorkFailed) else "error"
