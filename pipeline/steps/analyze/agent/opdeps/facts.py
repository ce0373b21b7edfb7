"""The facts that the data-flow analysis tracks: the strings, symbols and parameters that a value may hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .program import Symbol


class Fact(NamedTuple):
    """One thing that a value can hold."""

    kind: str
    value: Any = None
    role: str = ""
    """NAMESPACE or LOOKED_UP, for what came by way of a library's constructor or of the dispatcher."""


TEXT, SYMBOL, PARAMETER = "text", "symbol", "parameter"
OPAQUE = "opaque"
"""The result of a function whose body is not in the bitcode."""
COMPUTED = "computed"
"""A string that is put together at run time."""
SPLICED = "spliced"
"""Several strings were copied into one object: the parts of one name, or a name and its overload."""
NAMESPACE, LOOKED_UP = "namespace", "looked up"


def in_role(facts: Iterable[Fact], role: str) -> Iterable[Fact]:
    return [Fact(fact.kind, fact.value, role) for fact in facts] if role else facts


def initial_facts(variable: Symbol) -> Iterator[Fact]:
    """The strings and symbols in a global's initialiser, and in those of the globals that it points to."""
    pending, seen = [variable], {variable}
    while pending:
        symbol = pending.pop()
        is_type_data = symbol.mangled.startswith("_ZT")  # The name in a typeinfo is no operator's.
        if symbol.text is not None and not is_type_data:
            yield Fact(TEXT, symbol.text)
            continue
        yield Fact(SYMBOL, symbol)
        if symbol.kind != "function" and not is_type_data:
            pending.extend(set(symbol.mentions) - seen)
            seen.update(symbol.mentions)
