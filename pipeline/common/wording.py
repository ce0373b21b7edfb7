"""Counts and lists in messages."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def first_few(items: Iterable[object], shown: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    names = list(map(str, items))
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


def first_lines(lines: list[str], shown: int) -> list[str]:
    return [*lines[:shown], f"and {len(lines) - shown} more"] if lines[shown:] else lines
