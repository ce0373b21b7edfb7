"""The commits between a good and a bad one, and which of them tells the most when it is tested."""

from bisect import bisect
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import log


@dataclass(frozen=True)
class History:
    good: str
    bad: str
    parents: Mapping[str, Sequence[str]]
    """Of each commit that `bad` contains and `good` does not. A commit comes after its parents."""

    def ancestors(self, commit: str, within: Collection[str]) -> set[str]:
        """The commit and its ancestors, as far as they are reached through `within`."""
        found, pending = set(), [commit]
        while pending:
            if (each := pending.pop()) in within and each not in found:
                found.add(each)
                pending += self.parents[each]
        return found

    def in_order(self, commits: Collection[str]) -> list[str]:
        """Oldest first."""
        return [commit for commit in self.parents if commit in commits]


def best_split(history: History, suspects: Collection[str], tested: Collection[str]) -> str | None:
    """The untested suspect whose result is expected to tell the most, or None if all were tested.

    A commit tells the most if it halves the suspects, and nothing if it has to be skipped. Skipped commits come in
    stretches, short ones more often than long ones. So the chance that a commit can be tested is taken to grow with the
    logarithm of its distance from the next skipped commit on each side. That chance is squared, because otherwise the
    search spends many probes inside a long stretch.
    """
    sizes = _count_ancestors(history, suspects)
    total = len(sizes)
    # A suspect that was tested is the newest one, which is bad, or was skipped.
    skipped = sorted(size for commit, size in sizes.items() if commit in tested and size < total)

    def worth(commit: str) -> float:
        size = sizes[commit]
        information = sum(part * log(total / part) for part in (size, total - size) if part)
        place = bisect(skipped, size)
        below = size - skipped[place - 1] if place else total
        above = skipped[place] - size if place < len(skipped) else total
        return information * (log(1 + below) * log(1 + above)) ** 2

    return max((commit for commit in sizes if commit not in tested), key=worth, default=None)


def _count_ancestors(history: History, commits: Collection[str]) -> dict[str, int]:
    """For each commit, how many of `commits` it contains. A set is the bits of a number, kept until its last use."""
    ordered = history.in_order(commits)
    children = Counter(parent for commit in ordered for parent in history.parents[commit])
    contained: dict[str, int] = {}
    sizes = {}
    for position, commit in enumerate(ordered):
        bits = 1 << position
        for parent in history.parents[commit]:
            children[parent] -= 1
            bits |= contained.get(parent, 0) if children[parent] else contained.pop(parent, 0)
        contained[commit], sizes[commit] = bits, bits.bit_count()
    return sizes
