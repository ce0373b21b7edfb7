"""One test process of one worker. A runner takes tests from it, starts the process, and records the results."""

import os
import signal
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Protocol

from pipeline.devices.base import Gpu
from pipeline.model.verdicts import Attempt, Outcome, Process
from pipeline.runtimes.base import Exit
from pipeline.steps.context import Output, StepContext
from pipeline.steps.testing import native_stacks
from pipeline.steps.testing.cases import Case, Unit
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.queues import Queues
from pipeline.steps.testing.suite_recorder import SuiteRecorder
from pipeline.storage.files import open_inside, real_folder


class Shared(Protocol):
    """What the workers of a pool have in common."""

    context: StepContext
    recorder: SuiteRecorder
    environment: Environment
    worker_gpus: Sequence[Sequence[Gpu]]
    one_unit: bool

    def queues(self) -> Queues: ...


class Worker:
    def __init__(self, pool: Shared, slot: int) -> None:
        context, recorder, environment = pool.context, pool.recorder, pool.environment
        self.context, self.recorder = context, recorder
        self.gpus, self.peers = pool.worker_gpus[slot], len(pool.worker_gpus)
        self.process = Process(worker=slot + 1, seed=environment.seed, started=recorder.now())
        self.number = recorder.begin(self.process)
        self.folder = real_folder(context.root, context.scratch.name) / f"process-{self.number}"
        self.folder.mkdir()
        self.stop = Event()
        """Setting this kills the process."""
        self.pending: dict[str, Case] = {}
        """The tests that it has taken and that have no result yet."""
        self.finished = 0
        self._outcomes: set[Outcome] = set()
        self.repeat: set[str] = set()
        """Tests that have a result, but must run again in the next process if the rest of their unit does."""
        self._environment, self._queues, self._slot, self.one_unit = environment, pool.queues, slot, pool.one_unit
        self._units: list[Unit] = []
        self._tail = deque[str](maxlen=40)

    def take(self, share: float, at_least: float = 0) -> list[Case]:
        """More tests: a share of this worker's queue, the rest of which stays open to the other workers."""
        return [case for unit in self.take_units(share, at_least) for case in unit]

    def take_units(self, share: float, at_least: float = 0) -> list[Unit]:
        if self.recorder.halted.is_set() or (self.one_unit and self._units):
            return []
        if self.one_unit:
            share = at_least = 0
        elif self.peers == 1 and share:
            share = 1
        if not self._units:
            self._queues().started(self.recorder.now() - self.process.started)
        units = self._queues().take(self._slot, share, at_least)
        self._units += units
        self.pending |= {case.id: case for unit in units for case in unit}
        return units

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        workdir: Path | None = None,
        timeout: float | None = None,
        listen: Output | None = None,
        on_terminal: bool = False,
    ) -> Exit:
        def output(text: str) -> None:
            if listen:
                listen(text)
            lines = text.splitlines(keepends=True)
            self._tail.extend(lines[-40:])
            self.context.log(text if self.peers == 1 else "".join(f"[{self.process.worker}] {line}" for line in lines))

        told = {"PIPELINE_WORKER": str(self.process.worker), "PIPELINE_WORKERS": str(self.peers)}
        self.process.gpus = tuple(gpu.id for gpu in self.gpus)
        self.process.started = self.recorder.now()
        try:
            ended = self.context.run(
                native_stacks.watched(self.context, self._environment.command(argv), self.folder),
                env=self._environment.variables({**told, **env}),
                workdir=workdir,
                gpus=self.gpus,
                timeout=timeout,
                output=output,
                stop=self.stop,
                on_terminal=on_terminal,
            )
        finally:
            self.process.seconds = round(self.recorder.now() - self.process.started, 4)
        self.process.exit_code = ended.code
        return ended

    @property
    def all_passed(self) -> bool:
        return self.process.exit_code == 0 and self._outcomes <= {"passed"}

    def last_output(self) -> str:
        return "".join(self._tail)

    def read_end(self, name: str) -> str:
        """The end of a text file in the process's folder, or "" if the process did not write it."""
        if not (path := self.folder / name).exists():
            return ""
        with open_inside(self.context.root, path) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
            return file.read().decode(errors="replace")

    def start(self, test_id: str) -> None:
        self.process.tests.append(self.recorder.masked_id(test_id))

    def record(self, test_id: str, attempt: Attempt) -> None:
        attempt.process = self.number
        self._outcomes.add(attempt.outcome)
        self.recorder.record(test_id, attempt)
        if case := self.pending.pop(test_id, None):
            self.finished += 1
            self._queues().done(self._slot, case, attempt)

    def close(self) -> None:
        """Put the tests that the process did not run back in the queue."""
        unfinished = [unit for unit in self._units if any(case.id in self.pending for case in unit)]
        if self._units:
            rest = [[case for case in unit if case.id in self.pending or case.id in self.repeat] for unit in unfinished]
            self._queues().give_back(self._slot, rest)


def describe_exit(ended: Exit) -> tuple[Outcome, str]:
    """The outcome of a test whose process ended this way, and a phrase such as "was killed by SIGSEGV"."""
    if ended.timed_out:
        return "timeout", "ran past its timeout"
    if ended.out_of_memory:
        return "out-of-memory", "was killed for using more than the step's `memory`"
    if ended.code > 128:
        with suppress(ValueError):
            return "crashed", f"was killed by {signal.Signals(ended.code - 128).name}"
    return "crashed", f"exited with code {ended.code}"
