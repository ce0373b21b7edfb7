"""The search, as a pure function from the results so far to the next probe or the conclusion.

It has no other state, so resuming is calling it with the stored results.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.bisect.graph import History, best_split

Result = Literal["good", "bad", "skip", "flaky"]


@dataclass(frozen=True)
class Observation:
    commit: str
    result: Result


@dataclass(frozen=True)
class Probe:
    commit: str
    purpose: Literal["end", "search", "confirm"]
    suspects: int


@dataclass(frozen=True)
class Found:
    commit: str


@dataclass(frozen=True)
class Range:
    """Any of these may be the first bad commit. The last is bad, and the others could not be tested."""

    commits: list[str]


@dataclass(frozen=True)
class Flaky:
    commit: str


@dataclass(frozen=True)
class WrongEnd:
    """The good end is not good, or the bad end is not bad."""

    commit: str
    result: Result


@dataclass(frozen=True)
class FixedInBetween:
    """A commit is bad although a later one is good, so there is no single first bad commit."""

    bad: str
    good: str


Conclusion = Found | Range | Flaky | WrongEnd | FixedInBetween


def advance(history: History, observations: Sequence[Observation], runs: int = 1) -> Probe | Conclusion:
    """A conclusion rests only on commits that gave the same result again, `runs` times."""
    relevant = {history.good, history.bad, *(parent for parents in history.parents.values() for parent in parents)}
    seen: dict[str, list[Result]] = {}
    for each in (each for each in observations if each.commit in relevant):
        seen.setdefault(each.commit, []).append(each.result)
        if each.result == "flaky" or each.result != seen[each.commit][0]:
            return Flaky(each.commit)
    return next(_Search(history, seen, runs).steps())


class _Search:
    def __init__(self, history: History, seen: Mapping[str, Sequence[Result]], runs: int) -> None:
        self._history, self._seen, self._runs = history, seen, runs
        self._results = {commit: results[0] for commit, results in seen.items()}
        self._suspects, self._newest = set(history.parents), history.bad
        self._cleared_by: dict[str, str] = {}
        for commit, result in self._results.items():
            if commit in self._suspects and result == "bad":
                self._suspects, self._newest = history.ancestors(commit, self._suspects), commit
            elif commit in self._suspects and result == "good" and commit != history.bad:
                cleared = history.ancestors(commit, self._suspects)
                self._suspects -= cleared
                self._cleared_by |= dict.fromkeys(cleared, commit)

    def steps(self) -> Iterator[Probe | Conclusion]:
        """What is still to be done, the most urgent first. Only the first item is valid."""
        history, results = self._history, self._results
        for end, expected in ((history.bad, "bad"), (history.good, "good")):
            if end not in results:
                yield Probe(end, "end", len(self._suspects))
            if results[end] != expected:
                yield from self._confirm(end)
                yield WrongEnd(end, results[end])
        if commit_to_test := best_split(history, self._suspects, results):
            yield Probe(commit_to_test, "search", len(self._suspects))
        yield from self._conclude(history.in_order(self._suspects))

    def _conclude(self, suspects: list[str]) -> Iterator[Probe | Conclusion]:
        history, results = self._history, self._results
        yield from self._confirm(self._newest)
        parents = dict.fromkeys(p for commit in suspects for p in history.parents[commit] if p not in self._suspects)
        for parent in parents:
            later_good = self._cleared_by.get(parent, history.good)
            if results.get(parent) != "skip":
                yield from self._confirm(parent)
            if results[parent] != "good":
                yield from self._confirm(later_good)
            if results[parent] == "bad":
                yield FixedInBetween(parent, later_good)
        yield Range(suspects) if suspects[1:] else Found(self._newest)

    def _confirm(self, commit: str) -> Iterator[Probe]:
        if len(self._seen.get(commit, ())) <= self._runs:
            yield Probe(commit, "confirm", len(self._suspects))
