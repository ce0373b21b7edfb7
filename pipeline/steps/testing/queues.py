"""Distributing tests to the workers of one machine. A worker with an empty queue steals work from the busiest.

Where tests share a process, one can change the outcome of the next. So every process gets its units in the order of
collection, and to go back to an earlier one takes a new process.
"""

from collections import Counter, deque
from collections.abc import Sequence
from itertools import groupby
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
        self._reached = [-1] * workers
        """The position of the last unit that each worker's process took."""
        self._restart_cost = self._estimated = 0
        self._startup = self._spent = 0.0
        self._lock = Lock()
        runs = [(module, list(run)) for module, run in groupby(units, lambda unit: unit[0].module)]
        counts = Counter(module for module, _ in runs)
        self._alike = {
            module: deque(run) for module, run in runs if counts[module] == 1 and len(set(map(estimates.of, run))) == 1
        }
        """The modules whose units have equal estimates, as they do without a durations file.

        Whichever of them a worker has queued, it gets the earliest that is left. So the workers that share a module
        move through it together, and one that is faster can take more of it without going back.
        """

    def started(self, seconds: float) -> None:
        """Note how long a process took to ask for its first tests."""
        self._startup = max(self._startup, seconds)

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
            self._estimated += self._estimates.tests[case.id]
            self._spent += attempt.seconds if attempt else 0
            if attempt and (attempt.module_setup or attempt.session_setup):
                modules = self._estimates.modules
                modules[case.module] = max(modules[case.module], round(attempt.module_setup * SECOND))
                self._restart_cost = max(self._restart_cost, round(attempt.session_setup * SECOND))

    def give_back(self, worker: int, units: Sequence[Unit]) -> None:
        """The worker's process has ended. Put the tests that it never reached back in the queue."""
        with self._lock:
            self._reached[worker] = -1
            for module in {unit[0].module for unit in units} & self._alike.keys():
                returned = [unit for unit in units if unit[0].module == module]
                self._alike[module] = deque(sorted([*returned, *self._alike[module]], key=_position))
            self._queues[worker] = deque(sorted([*units, *self._queues[worker]], key=_position))
            self._queued[worker] += sum(map(self._estimates.of, units))
            self._in_hand[worker] = 0

    def _may_run(self, worker: int, unit: Unit) -> bool:
        """Whether the worker's present process can run this unit."""
        alike = self._alike.get(unit[0].module)
        return _position(alike[0] if alike else unit) > self._reached[worker]

    def _hand_out(self, worker: int, unit: Unit) -> Unit:
        if alike := self._alike.get(unit[0].module):
            unit = alike.popleft()
        self._reached[worker] = _position(unit)
        return unit

    def _delay(self, thief: int) -> int:
        """The time until it could begin other tests. One that ran out of tests has torn down its session's fixtures."""
        delay = self._in_hand[thief] or self._restart_cost
        if self._reached[thief] < 0:  # It must start a process. The estimates may be far from the true durations.
            delay += round(self._startup * (self._estimated / self._spent if self._spent else SECOND))
        return delay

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


def _position(unit: Unit) -> int:
    return unit[0].position
