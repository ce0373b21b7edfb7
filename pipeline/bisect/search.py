"""The search, as a pure function from the results so far to the next probe or the conclusion.

It has no other state, so resuming is calling it with the stored results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

from pipeline.bisect.graph import History, best_split

Result = Literal["good", "bad", "skip", "flaky"]


@dataclass(frozen=True)
class Observation:
    commit: str
    result: Result
    clean: bool = True
    """The probe asked for a clean build."""
    incremental: bool = False
    """A step reused a build folder. Without that, a result does not depend on the probes before it."""


@dataclass(frozen=True)
class Probe:
    commit: str
    clean: bool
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
    """A conclusion rests only on commits that gave the same result `runs` times, starting with a clean build."""
    relevant = {history.good, history.bad, *(parent for parents in history.parents.values() for parent in parents)}
    known = Evidence([each for each in observations if each.commit in relevant])
    for commit, seen in known.trusted.items():
        if len({each.result for each in seen}) > 1 or any(each.result == "flaky" for each in seen):
            return Flaky(commit)
    search = _Search(history, known, runs)
    return next(search.steps())


class Evidence:
    """What is known of each commit. Once one incremental result has proved wrong, none of them counts."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        every: dict[str, list[Observation]] = {}
        for each in observations:
            every.setdefault(each.commit, []).append(each)
        self.trusted = {commit: list(dropwhile(lambda o: o.incremental, seen)) for commit, seen in every.items()}
        """Each commit's results from its first clean build on."""
        self.misled = [c for c, seen in self.trusted.items() if seen and seen[0].result != every[c][0].result]
        """The commits whose clean build contradicted their incremental one."""
        usable = {c: self.trusted[c] or ([] if self.misled else seen) for c, seen in every.items()}
        self.results = {commit: seen[0].result for commit, seen in usable.items() if seen}

    def clean_runs(self, commit: str) -> int:
        """The number of its runs since a clean build was asked for."""
        return len(list(dropwhile(lambda each: not each.clean, self.trusted.get(commit, []))))


class _Search:
    def __init__(self, history: History, known: Evidence, runs: int) -> None:
        self._history, self._known, self._runs = history, known, runs
        self._suspects, self._newest = set(history.parents), history.bad
        self._cleared_by: dict[str, str] = {}
        for commit, result in known.results.items():
            if commit in self._suspects and result == "bad":
                self._suspects, self._newest = history.ancestors(commit, self._suspects), commit
            elif commit in self._suspects and result == "good" and commit != history.bad:
                cleared = history.ancestors(commit, self._suspects)
                self._suspects -= cleared
                self._cleared_by |= dict.fromkeys(cleared, commit)

    def steps(self) -> Iterator[Probe | Conclusion]:
        """What is still to be done, the most urgent first. Only the first item is valid."""
        history, known, results = self._history, self._known, self._known.results
        for commit in (*known.misled, *(commit for commit in results if results[commit] == "flaky")):
            yield from self._confirm(commit)
        for end, expected in ((history.bad, "bad"), (history.good, "good")):
            if end not in results:
                yield Probe(end, bool(known.misled), "end", len(self._suspects))
            if results[end] != expected:
                yield from self._confirm(end)
                yield WrongEnd(end, results[end])
        if commit_to_test := best_split(history, self._suspects, results):
            yield Probe(commit_to_test, bool(known.misled), "search", len(self._suspects))
        yield from self._conclude(history.in_order(self._suspects))

    def _conclude(self, suspects: list[str]) -> Iterator[Probe | Conclusion]:
        history, known = self._history, self._known
        yield from self._confirm(self._newest)
        parents = dict.fromkeys(p for commit in suspects for p in history.parents[commit] if p not in self._suspects)
        for parent in parents:
            later_good = self._cleared_by.get(parent, history.good)
            if known.results.get(parent) != "skip":
                yield from self._confirm(parent)
            if known.results[parent] != "good":
                yield from self._confirm(later_good)
            if known.results[parent] == "bad":
                yield FixedInBetween(parent, later_good)
        # A damaged build folder could have failed them all. One clean build shows that.
        skipped = suspects[:-1]
        if not any(known.clean_runs(commit) for commit in skipped):
            yield from (Probe(c, True, "confirm", len(suspects)) for c in skipped if not known.trusted[c])
        yield Range(suspects) if skipped else Found(self._newest)

    def _confirm(self, commit: str) -> Iterator[Probe]:
        if (done := self._known.clean_runs(commit)) < self._runs:
            yield Probe(commit, done == 0 or bool(self._known.misled), "confirm", len(self._suspects))
