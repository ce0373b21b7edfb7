"""One process of one worker, as a runner sees it: where it gets its tests, and reports on them."""

import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from pipeline.devices.base import Gpu
from pipeline.model.verdicts import Attempt, Outcome, Process
from pipeline.runtimes.base import Exit
from pipeline.steps.context import Output, StepContext
from pipeline.steps.testing.cases import Case, Unit
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.ledger import Ledger
from pipeline.steps.testing.queues import Queues
from pipeline.storage.files import open_inside, real_folder


class Worker:
    def __init__(
        self,
        context: StepContext,
        ledger: Ledger,
        environment: Environment,
        *,
        queues: Callable[[], Queues],
        slot: int,
        peers: int,
        gpus: Sequence[Gpu],
        one_unit: bool,
    ) -> None:
        self.context, self.ledger, self.gpus, self.peers = context, ledger, gpus, peers
        self.process = Process(worker=slot + 1, seed=environment.seed, gpus=tuple(gpu.id for gpu in gpus))
        self.number = len(ledger.suite.processes)
        ledger.suite.processes.append(self.process)
        self.folder = real_folder(context.root, context.scratch.name) / f"process-{self.number}"
        self.folder.mkdir()
        self.stop = Event()
        """Kills the process."""
        self.pending: dict[str, Case] = {}
        """Taken, and still without an outcome."""
        self.finished = 0
        self._environment, self._queues, self._slot, self.one_unit = environment, queues, slot, one_unit
        self._units: list[Unit] = []
        self._tail = deque[str](maxlen=40)

    def take(self, share: float, at_least: float = 0) -> list[Case]:
        """More tests: a share of this worker's queue, the rest of which stays open to the other workers."""
        if self.ledger.halted.is_set() or (self.one_unit and self._units):
            return []
        if self.one_unit:
            share = at_least = 0
        elif self.peers == 1 and share:
            share = 1
        units = self._queues().take(self._slot, share, at_least)
        self._units += units
        cases = [case for unit in units for case in unit]
        self.pending |= {case.id: case for case in cases}
        return cases

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        workdir: Path | None = None,
        timeout: float | None = None,
        listen: Output | None = None,
    ) -> Exit:
        def output(text: str) -> None:
            if listen:
                listen(text)
            lines = text.splitlines(keepends=True)
            self._tail.extend(lines[-40:])
            self.context.log(text if self.peers == 1 else "".join(f"[{self.process.worker}] {line}" for line in lines))

        told = {"PIPELINE_WORKER": str(self.process.worker), "PIPELINE_WORKERS": str(self.peers)}
        self.process.gpus = tuple(gpu.id for gpu in self.gpus)
        self.process.started = self.ledger.now()
        try:
            ended = self.context.run(
                self._environment.command(argv),
                env=self._environment.variables({**told, **env}),
                workdir=workdir,
                gpus=self.gpus,
                timeout=timeout,
                output=output,
                stop=self.stop,
            )
        finally:
            self.process.seconds = round(self.ledger.now() - self.process.started, 4)
        self.process.exit_code = ended.code
        return ended

    def last_output(self) -> str:
        return "".join(self._tail)

    def read_end(self, path: Path) -> str:
        """The end of a text that the process may have written."""
        if not path.exists():
            return ""
        with open_inside(self.context.root, path) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
            return file.read().decode(errors="replace")

    def start(self, test_id: str) -> None:
        self.process.tests.append(self.ledger.public(test_id))

    def record(self, test_id: str, attempt: Attempt) -> None:
        attempt.process = self.number
        self.ledger.record(test_id, attempt)
        if case := self.pending.pop(test_id, None):
            self.finished += 1
            self._queues().done(self._slot, case, attempt)

    def close(self) -> None:
        """Return what the process never reached, for the next one."""
        rest = [[case for case in unit if case.id in self.pending] for unit in self._units]
        if any(rest):
            self._queues().give_back(self._slot, [unit for unit in rest if unit])


def ending(ended: Exit) -> tuple[Outcome, str]:
    """What it means for a test that its process ended so, and the words for it."""
    if ended.timed_out:
        return "timeout", "ran past its timeout"
    if ended.out_of_memory:
        return "out-of-memory", "was killed for using more than the step's `memory`"
    if ended.code > 128:
        with suppress(ValueError):
            return "crashed", f"was killed by {signal.Signals(ended.code - 128).name}"
    return "crashed", f"exited with code {ended.code}"
