"""Queues for a runner whose tests share a process, where one test can change the outcome of the next."""

from collections import Counter, deque
from collections.abc import Sequence
from itertools import groupby

from pipeline.model.verdicts import Attempt
from pipeline.steps.testing.cases import Case, Unit
from pipeline.steps.testing.durations import SECOND, Estimates
from pipeline.steps.testing.queues import Queues


class OrderedQueues(Queues):
    """Every process gets its units in the order of collection. To go back to an earlier one takes a new process."""

    def __init__(self, units: Sequence[Unit], workers: int, estimates: Estimates) -> None:
        super().__init__(units, workers, estimates)
        self._reached = [-1] * workers
        """The position of the last unit that each worker's process took."""
        self._startup = self._spent = 0.0
        self._estimated = 0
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
        self._startup = max(self._startup, seconds)

    def done(self, worker: int, case: Case, attempt: Attempt | None) -> None:
        super().done(worker, case, attempt)
        with self._lock:
            self._estimated += self._estimates.tests[case.id]
            self._spent += attempt.seconds if attempt else 0

    def give_back(self, worker: int, units: Sequence[Unit]) -> None:
        with self._lock:
            self._reached[worker] = -1
            for module in {unit[0].module for unit in units} & self._alike.keys():
                returned = [unit for unit in units if unit[0].module == module]
                self._alike[module] = deque(sorted([*returned, *self._alike[module]], key=_position))
            self._queues[worker] = deque(sorted([*units, *self._queues[worker]], key=_position))
            self._queued[worker] += sum(map(self._estimates.of, units))
            self._in_hand[worker] = 0

    def _may_run(self, worker: int, unit: Unit) -> bool:
        alike = self._alike.get(unit[0].module)
        return _position(alike[0] if alike else unit) > self._reached[worker]

    def _hand_out(self, worker: int, unit: Unit) -> Unit:
        if alike := self._alike.get(unit[0].module):
            unit = alike.popleft()
        self._reached[worker] = _position(unit)
        return unit

    def _delay(self, thief: int) -> int:
        """Starting a process is converted to the estimates' scale, since they may be far from the true durations."""
        if self._reached[thief] >= 0:
            return super()._delay(thief)
        scale = self._estimated / self._spent if self._spent else SECOND
        return super()._delay(thief) + round(self._startup * scale)


def _position(unit: Unit) -> int:
    return unit[0].position
