"""The test workers of one machine. Each is a thread that starts test processes until no test is left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock, Thread

from pipeline.common.errors import MachineError
from pipeline.devices.base import Gpu
from pipeline.steps.context import StepContext
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.queues import Queues
from pipeline.steps.testing.suite_recorder import SuiteRecorder
from pipeline.steps.testing.worker import Worker

Launch = Callable[[Worker], None]
"""Runs one process: takes tests from the worker, and records their results."""


@contextmanager
def reserve_gpus(context: StepContext, gpus: int, workers: int, per_gpu: int = 1) -> Iterator[list[Sequence[Gpu]]]:
    """Reserves GPUs, and yields those of each worker. If too few are free, they are shared, up to `per_gpu`."""
    if not gpus:
        yield [()] * workers
        return
    with context.gpus(gpus, gpus * workers) as held:
        yield ([held[first : first + gpus] for first in range(0, len(held) - gpus + 1, gpus)] * per_gpu)[:workers]


@dataclass
class Pool:
    context: StepContext
    recorder: SuiteRecorder
    environment: Environment
    worker_gpus: Sequence[Sequence[Gpu]]
    make_queues: Callable[[], Queues]
    """Called once, when the tests are known."""
    one_unit: bool
    """Each unit gets a process of its own."""

    lost_gpu: bool = False
    """Whether a worker has left because its GPU went bad. Tests may then be left over."""

    _queues: Queues | None = None
    _workers: list[Worker] = field(default_factory=list)
    _errors: list[BaseException] = field(default_factory=list)
    _lock: Lock = field(default_factory=Lock)

    def run(self, launch: Launch) -> None:
        collecting = not self.recorder.suite.collected_digest
        threads = [Thread(target=self._work, args=(launch, slot, collecting)) for slot in range(len(self.worker_gpus))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def queues(self) -> Queues:
        with self._lock:
            self._queues = self._queues or self.make_queues()
            return self._queues

    def _work(self, launch: Launch, slot: int, collecting: bool) -> None:
        try:
            while not self.recorder.halted.is_set() and (collecting or self.queues().has_work(slot)):
                collecting = False
                with self._lock:
                    self._workers.append(worker := Worker(self, slot))
                try:
                    launch(worker)
                except MachineError:
                    if self._withdraw_if_gpu_is_bad(worker):
                        return
                    raise
                # Another worker that shares the GPU may have found it bad.
                set_aside = any(gpu in self.context.gpu_health.set_aside for gpu in worker.gpus)
                if worker.gpus and (set_aside or not worker.all_passed) and self._withdraw_if_gpu_is_bad(worker):
                    return
                worker.close()
                if worker.pending and not worker.finished and not self.recorder.halted.is_set():
                    # A new process would fail in the same way, endlessly.
                    self.recorder.problem(f"a worker ran none of its tests\n{worker.last_output()}", halt=True)
        except BaseException as error:
            self._errors.append(error)
            self.recorder.halted.set()
            for other in self._workers:
                other.stop.set()

    def _withdraw_if_gpu_is_bad(self, worker: Worker) -> bool:
        """Nothing counts that a process saw on a bad GPU, where a test can also skip itself for lack of one."""
        if self.context.gpu_health.are_good(worker.gpus, again=True):
            return False
        self.context.log(f"the tests of worker {worker.process.worker}'s last process run again on other GPUs\n")
        self.recorder.withdraw(worker.number)
        self.lost_gpu = True
        return True
