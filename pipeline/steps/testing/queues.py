"""Distributing tests to the workers of one machine. A worker with an empty queue steals work from the busiest."""

from collections import deque
from collections.abc import Sequence
from threading import Lock

from pipeline.model.verdicts import Attempt
from pipeline.steps.testing.cases import Case, Unit
from pipeline.steps.testing.durations import SECOND, Estimates
from pipeline.steps.testing.sharding import split


class Queues:
    """Workers are numbered from 0. Every test that `take` gives out comes back through `done` or `give_back`."""

    def __init__(self, units: Sequence[Unit], workers: int, estimates: Estimates) -> None:
        self._estimates = estimates
        self._queues = [deque(part) for part in split(units, workers, estimates)]
        self._queued = [sum(map(estimates.of, queue)) for queue in self._queues]
        self._in_hand = [0] * workers
        self._restart_cost = 0
        self._lock = Lock()

    def started(self, seconds: float) -> None:
        """Note how long a process took to ask for its first tests."""

    def has_work(self, worker: int) -> bool:
        with self._lock:
            return bool(self._queues[worker] or self._steal(worker))

    def take(self, worker: int, share: float, at_least: float = 0) -> list[Unit]:
        """The worker's next units: `share` of its queue or `at_least` seconds, whichever is more, and at least one."""
        with self._lock:
            queue = self._queues[worker]
            if not queue and not self._steal(worker):
                return []
            wanted = max(self._queued[worker] * share, at_least * SECOND)
            units, taken = list[Unit](), 0
            while queue and self._may_run(worker, queue[0]):
                if taken + (more := self._estimates.of(queue[0])) > wanted and units:
                    break
                units.append(self._hand_out(worker, queue.popleft()))
                taken += more
            self._queued[worker] -= taken
            self._in_hand[worker] += taken
            return units

    def done(self, worker: int, case: Case, attempt: Attempt | None) -> None:
        with self._lock:
            self._in_hand[worker] -= self._estimates.tests[case.id]
            if attempt and (attempt.module_setup or attempt.session_setup):
                modules = self._estimates.modules
                modules[case.module] = max(modules[case.module], round(attempt.module_setup * SECOND))
                self._restart_cost = max(self._restart_cost, round(attempt.session_setup * SECOND))

    def give_back(self, worker: int, units: Sequence[Unit]) -> None:
        """Put tests that a process never reached at the front of its worker's queue."""
        with self._lock:
            returned = sum(map(self._estimates.of, units))
            self._queues[worker].extendleft(reversed(units))
            self._queued[worker] += returned
            self._in_hand[worker] -= returned

    def _may_run(self, worker: int, unit: Unit) -> bool:
        """Whether the worker's present process can run this unit."""
        return True

    def _hand_out(self, worker: int, unit: Unit) -> Unit:
        return unit

    def _delay(self, thief: int) -> int:
        """The time until it could begin other tests. One that ran out of tests has torn down its session's fixtures."""
        return self._in_hand[thief] or self._restart_cost

    def _steal(self, thief: int) -> bool:
        """Take from the end of the busiest worker's queue, as long as that lets the two finish sooner."""
        busy = [worker for worker, queue in enumerate(self._queues) if queue and self._may_run(thief, queue[-1])]
        if not busy:
            return False
        victim = max(busy, key=lambda worker: self._queued[worker] + self._in_hand[worker])
        source, modules = self._queues[victim], set[str]()
        finish = self._delay(thief)
        while source and self._may_run(thief, source[-1]):
            weight, module = self._estimates.of(source[-1]), source[-1][0].module
            finish += weight + (0 if module in modules else self._estimates.modules[module])
            if finish >= self._queued[victim] + self._in_hand[victim]:
                break
            modules.add(module)
            self._queues[thief].appendleft(source.pop())
            self._queued[victim] -= weight
            self._queued[thief] += weight
        return bool(modules)
