"""Putting things after those that they need."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def needs_first(wanted: Iterable[T], needs_of: Callable[[T], Iterable[T]]) -> list[T]:
    """They and all that they need, each after its needs and otherwise in the order given."""
    ordered: dict[T, None] = {}

    def visit(each: T) -> None:
        if each not in ordered:
            for need in needs_of(each):
                visit(need)
            ordered[each] = None

    for each in wanted:
        visit(each)
    return list(ordered)
