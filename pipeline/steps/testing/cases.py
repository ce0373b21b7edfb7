"""A collected test before it runs: what it needs, and which other tests it must run with."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import msgspec

from pipeline.common.masking import mask_urls
from pipeline.model.trees import digest_of
from pipeline.steps.testing.settings import TestStep

ALL_GPUS = -1


class Case(msgspec.Struct, kw_only=True, gc=False):
    id: str
    file: str | None = None
    line: int | None = None
    module: str = ""
    """Tests in one module share fixtures. Empty if this test shares none."""
    position: int = 0
    """Its place in the order in which this shard's tests run."""
    gpus: int | None = None
    """None means the step's `gpus`."""
    timeout: float | None = None
    alone: bool = False
    quarantined: bool = False
    skip: str | None = None
    """Why it is skipped without being started."""
    shard: int | None = None
    """The shard that it must run on. None lets the sharding choose."""
    groups: tuple[str, ...] = ()
    """Tests with a group in common run on one shard, in one worker."""
    locks: tuple[str, ...] = ()
    """Tests with a lock in common never overlap on one machine."""
    needs: set[str] | None = None
    """The tests that must run again when this one is retried. None means all tests in its groups."""


Unit = Sequence[Case]
"""Tests that always run together, on one shard and in one worker. Most units are a single test."""


def into_units(cases: Sequence[Case], ties: Callable[[Case], Sequence[str]]) -> list[Unit]:
    """Put tests that share a tie (a group or a lock), directly or through other tests, in one unit. Order is kept."""
    parents: dict[str, str] = {}

    def root(tie: str) -> str:
        while (parent := parents.setdefault(tie, tie)) != tie:
            parents[tie] = tie = parents[parent]
        return tie

    own_ties = [ties(case) for case in cases]
    for own in own_ties:
        for tie in own[1:]:
            parents[root(tie)] = root(own[0])
    units: list[Unit] = []
    joined: dict[str, list[Case]] = {}
    for case, own in zip(cases, own_ties, strict=True):
        if not own:
            units.append((case,))
        elif (key := root(own[0])) in joined:
            joined[key].append(case)
        else:
            joined[key] = [case]
            units.append(joined[key])
    return units


def digest_of_ids(ids: Iterable[str]) -> str:
    """Credentials in URLs are left out, because the ids in a run's record have them masked."""
    return digest_of(sorted(map(mask_urls, ids)))


def distinct(ids: Iterable[str]) -> list[str]:
    """Make the ids unique, by appending " #2", " #3" and so on to repeats."""
    taken: dict[str, None] = {}
    counts: dict[str, int] = {}
    for given in ids:
        unique = given
        while unique in taken:
            counts[given] = counts.get(given, 1) + 1
            unique = f"{given} #{counts[given]}"
        taken[unique] = None
    return list(taken)


@cache
def _pattern(text: str) -> re.Pattern[str]:
    body = ".*".join(map(re.escape, text.strip().removeprefix("./").removesuffix("/").split("*")))
    return re.compile(body + r"(?:\Z|::|/|\[)", re.DOTALL)


def selects(pattern: str, test_id: str) -> bool:
    """Whether a pattern matches a test, or its folder, file, class or function. `*` is the only wildcard."""
    return _pattern(pattern).match(test_id) is not None


def apply_settings(cases: Sequence[Case], step: TestStep) -> list[str]:
    """Apply `together`, `alone`, `quarantine` and the like to the tests. Returns the patterns that matched none."""
    unused = []

    def named(pattern: str) -> list[Case]:
        if not (found := [case for case in cases if selects(pattern, case.id)]):
            unused.append(pattern)
        return found

    for pattern in step.together:
        for case in named(pattern):
            case.groups += (f"together:{pattern}",)
    for pattern in step.alone:
        for case in named(pattern):
            case.alone = True
    for pattern in step.quarantine:
        for case in named(pattern):
            case.quarantined = True
    for pattern, gpus in step.test_gpus.items():
        for case in named(pattern):
            case.gpus = gpus
    for case in cases:
        case.timeout = case.timeout or step.test_timeout
    return unused
