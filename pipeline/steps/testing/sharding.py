"""Splitting tests into parts (shards or workers) of equal duration, with the same result on every machine.

Giving each test, longest first, to the emptiest part balances well, but every part then sets up every module's
fixtures. So that result only sets the goal: layouts that split more and more modules are tried until one meets it.
"""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from pipeline.steps.testing.cases import Case, Unit, into_units
from pipeline.steps.testing.durations import Durations, Estimates

_CLOSE_ENOUGH = 1.01
"""A layout is accepted if its slowest part takes at most this many times the lower bound."""
_SWAP_CANDIDATES = 100
"""How many units of each part are considered for swapping."""


def shards(cases: Sequence[Case], count: int, durations: Durations) -> list[list[Case]]:
    """The tests of each of `count` machines, in the order given. The order does not affect the split."""
    if count == 1:
        return [list(cases)]
    weights, setups = durations.weigh(cases)
    leaders = _leaders(cases)
    for member, leader in leaders.items():
        weights[leader] += weights[member]
    free = [index for index, case in enumerate(cases) if case.shard is None and index not in leaders]
    places = dict(zip(free, _place([cases[i] for i in free], [weights[i] for i in free], setups, count), strict=True))
    parts: list[list[Case]] = [[] for _ in range(count)]
    for index, case in enumerate(cases):
        parts[case.shard - 1 if case.shard else places[leaders.get(index, index)]].append(case)
    return parts


def _leaders(cases: Sequence[Case]) -> dict[int, int]:
    """A group is placed as one test, the one with the smallest id. Maps the other members' indexes to its index."""
    grouped = {case.id: index for index, case in enumerate(cases) if case.groups and case.shard is None}
    leaders: dict[int, int] = {}
    for unit in into_units([cases[index] for index in grouped.values()], lambda case: case.groups):
        first, *others = sorted(case.id for case in unit)
        leaders |= {grouped[other]: grouped[first] for other in others}
    return leaders


def split(units: Sequence[Unit], count: int, estimates: Estimates) -> list[list[Unit]]:
    """The units of each of `count` workers, in the order given."""
    parts: list[list[Unit]] = [[] for _ in range(count)]
    places = _place([unit[0] for unit in units], list(map(estimates.of, units)), estimates.modules, count)
    for unit, place in zip(units, places, strict=True):
        parts[place].append(unit)
    return parts


def _place(cases: Sequence[Case], weights: Sequence[int], setups: dict[str, int], count: int) -> list[int]:
    """The part of each case, from 0."""
    places = [0] * len(cases)
    if count == 1 or not cases:
        return places
    ids, modules = [case.id for case in cases], [case.module for case in cases]
    order = sorted(range(len(cases)), key=ids.__getitem__)
    order.sort(key=weights.__getitem__, reverse=True)
    # Numbers in place of names: comparing 100,000 strings again and again is most of the work.
    names = sorted(set(modules))
    numbers = list(map({name: number for number, name in enumerate(names)}.__getitem__, modules))
    load = _Load([weights[i] for i in order], [numbers[i] for i in order], [setups[name] for name in names], count)
    for index, place in zip(order, _best_layout(load).places(), strict=True):
        places[index] = place
    return places


class _Load:
    """The work to split. Units and modules are indexes into these lists, and the longest unit comes first."""

    def __init__(self, weights: list[int], modules: list[int], setups: list[int], count: int) -> None:
        self.weights, self.modules, self.setups, self.count = weights, modules, setups, count
        self.members: list[list[int]] = [[] for _ in setups]
        self.totals = list(setups)
        for unit, (module, weight) in enumerate(zip(modules, weights, strict=True)):
            self.members[module].append(unit)
            self.totals[module] += weight
        self.total = sum(self.totals)
        longest = max(setup + weights[units[0]] for setup, units in zip(setups, self.members, strict=True))
        self.bound = max(-(-self.total // count), longest)


class _Layout:
    """One way to split a load."""

    def __init__(self, load: _Load) -> None:
        self.load = load
        self._whole: dict[int, int] = {}
        """For each module that is not split: its part."""
        self._places = [0] * len(load.weights)
        """For each unit of the modules that are split: its part."""
        self.sums = [0] * load.count
        self.homes: dict[int, set[int]] = defaultdict(set)

    def places(self) -> list[int]:
        return list(map(self._whole.get, self.load.modules, self._places))

    def cost(self) -> int:
        """The slowest part's time, plus a small penalty for repeated fixture setup, so a tiny gain splits no module."""
        return max(self.sums) + (sum(self.sums) - self.load.total) // (10 * self.load.count)

    def pour(self, module: int, level: float) -> None:
        """Fill the emptiest part up to `level` with the module's units, then the next, until all are placed."""
        if (least := min(self.sums)) + self.load.totals[module] <= level:
            self._whole[module] = part = self.sums.index(least)
            self.sums[part] += self.load.totals[module]
            return
        weights, waiting = self.load.weights, self.load.members[module]
        while waiting:
            part = self.sums.index(min(self.sums))
            filled = self.sums[part] + (0 if part in self.homes[module] else self.load.setups[module])
            left = []
            for unit in waiting:
                if filled + weights[unit] <= level:
                    filled += weights[unit]
                    self._places[unit] = part
                else:
                    left.append(unit)
            if len(left) == len(waiting):
                return self.deal(left)
            self.homes[module].add(part)
            self.sums[part], waiting = filled, left

    def deal(self, units: Iterable[int]) -> None:
        """Give each unit in turn to the emptiest part."""
        load = self.load
        heap = sorted((total, part) for part, total in enumerate(self.sums))
        for unit in units:
            total, part = heap[0]
            if part not in (homes := self.homes[load.modules[unit]]):
                homes.add(part)
                total += load.setups[load.modules[unit]]
            self._places[unit] = part
            self.sums[part] = total = total + load.weights[unit]
            heapq.heapreplace(heap, (total, part))

    def even_out(self, goal: int) -> None:
        """Swap units out of the slowest part. Only units of modules that are already split and have no setup move."""
        load = self.load
        loose = sorted(u for m, homes in self.homes.items() if len(homes) > 1 for u in load.members[m])
        offers: list[list[tuple[int, int]]] = [
            [(0, -1)] for _ in self.sums
        ]  # Swapping with this empty entry moves a unit.
        for unit in islice(
            (u for u in reversed(loose) if not load.setups[load.modules[u]]), _SWAP_CANDIDATES * load.count
        ):
            insort(offers[self._places[unit]], (load.weights[unit], unit))
        for _ in range(8 * load.count):
            slowest = self.sums.index(max(self.sums))
            others = sorted(range(load.count), key=self.sums.__getitem__)[:32]
            if self.sums[slowest] <= goal or not any(self._swap(offers, slowest, other) for other in others):
                return

    def _swap(self, offers: list[list[tuple[int, int]]], slow: int, fast: int) -> bool:
        gap = self.sums[slow] - self.sums[fast]
        best, pair = gap, None
        for given in offers[slow][1:]:
            near = bisect_left(offers[fast], (given[0] - gap // 2, -1))
            for taken in offers[fast][max(near - 1, 0) : near + 1]:
                if (remaining := abs(gap - 2 * (given[0] - taken[0]))) < best:
                    best, pair = remaining, (given, taken)
        if pair is None:
            return False
        for (weight, unit), source, target in ((pair[0], slow, fast), (pair[1], fast, slow)):
            if unit >= 0:
                offers[source].remove((weight, unit))
                insort(offers[target], (weight, unit))
                self._places[unit] = target
                self.sums[source] -= weight
                self.sums[target] += weight
        return True


def _best_layout(load: _Load) -> _Layout:
    scattered = _Layout(load)
    scattered.deal(range(len(load.weights)))
    goal = min(max(scattered.sums), int(load.bound * _CLOSE_ENOUGH))
    tried = []
    for layout in _layouts(load, scattered):
        layout.even_out(goal)
        if layout.cost() <= goal:
            return layout
        tried.append(layout)
    return min(tried, key=_Layout.cost)


def _layouts(load: _Load, scattered: _Layout) -> Iterator[_Layout]:
    """Candidate layouts, starting with those that split the fewest modules."""
    yield _layout(load, level=float("inf"))
    yield _layout(load, level=load.bound)
    if any(load.setups):  # Splitting a module repeats its setup, so the reachable level is above the bound.
        yield from (_layout(load, level=load.bound * slack) for slack in (1.008, 1.03, 1.08, 1.2, 1.5))
    yield from (_layout(load, level=load.bound, dealt=share) for share in (1 / 32, 1 / 8))
    yield scattered


def _layout(load: _Load, level: float, dealt: float = 0) -> _Layout:
    """Place whole modules, largest first. Then fill the gaps with the share `dealt` of tests with the least setup."""
    layout, loose = _Layout(load), list[int]()
    poured = sorted(range(len(load.members)), key=lambda module: (-load.setups[module], -load.totals[module], module))
    while poured and len(loose) < dealt * len(load.weights):
        loose += load.members[poured.pop()]
    for module in sorted(poured, key=load.totals.__getitem__, reverse=True):
        layout.pour(module, level)
    layout.deal(sorted(loose))
    return layout
