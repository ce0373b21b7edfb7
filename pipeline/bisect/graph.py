"""The commits between a good and a bad one, and which of them tells the most when it is tested."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

_BETWEEN_SKIPPED = 0.25
"""A guess at the chance that a commit can be tested if it lies between two that could not."""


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
    """The untested suspect that comes nearest to halving them, or None if all were tested.

    A suspect that was tested is the newest one, which is bad, or was skipped. Skipped commits come in stretches, so
    they cut the suspects into gaps, and the middle of the most promising gap is taken.
    """
    sizes = _count_ancestors(history, suspects)
    gaps: list[tuple[float, float, list[str]]] = []
    start, members = 0, list[str]()
    for commit in sorted(sizes, key=sizes.__getitem__):
        if commit not in tested:
            members.append(commit)
            continue
        is_outer = start == 0 or sizes[commit] == len(sizes)
        gaps.append((len(members) * (1 if is_outer else _BETWEEN_SKIPPED), (start + sizes[commit]) / 2, members))
        start, members = sizes[commit], []
    _, middle, members = max(gaps, key=lambda gap: gap[0])
    return min(members, key=lambda commit: abs(sizes[commit] - middle), default=None)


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
