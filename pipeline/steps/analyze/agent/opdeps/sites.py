"""Finds the calls that register an operator or look one up, and the names in them.

A call whose arguments depend on its function's parameters is carried to each caller in turn, until nothing is open.
So a helper `call(name)` gives each operator only the names that this operator passes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from . import pytorch
from .facts import COMPUTED, LOOKED_UP, NAMESPACE, OPAQUE, PARAMETER, SPLICED, SYMBOL, TEXT, Fact
from .flow import Flows, is_library
from .program import Symbol


class Site(NamedTuple):
    """A call of a registering or looking-up function, as seen from `function`."""

    function: Symbol
    callee: Symbol
    library: frozenset[Fact]
    """What the torch::Library holds, where it is one of its methods."""
    arguments: tuple[frozenset[Fact], ...]
    written_in: Symbol
    """The innermost function on the way that is not PyTorch's."""

    @property
    def is_open(self) -> bool:
        return any(fact.kind == PARAMETER for facts in (self.library, *self.arguments) for fact in facts)


class Registrations:
    """The kernels of each operator."""

    def __init__(self, callees: Iterable[Symbol], flows: Flows) -> None:
        self.kernels: dict[str, set[Symbol | str]] = defaultdict(set)
        """Functions, and the operators whose handles a kernel was given."""
        failed = [site for site in _carry(set(callees), flows, lambda site: site.is_open) if not self._add(site)]
        known = {operator.partition("::")[2] for operator in self.kernels}
        self.unresolved = [site for site in failed if not _is_leftover(site, known)]

    def _add(self, site: Site) -> bool:
        namespaces = _namespaces(site.library)
        names = [parts for parts in map(pytorch.split_name, _name_texts(site, bool(namespaces))) if parts]
        operators = {f"{space}::{name}" for own, name in names for space in ([own] if own else namespaces)}
        for operator in operators:
            self.kernels[operator].update(link for facts in site.arguments for link in links(facts))
        return bool(operators)


class Lookups:
    """The operators that each function names to the dispatcher."""

    def __init__(self, callees: Iterable[Symbol], flows: Flows) -> None:
        self.operators: dict[Symbol, set[str]] = defaultdict(set)
        self.unresolved = [site for site in _carry(set(callees), flows, self._add) if not _name_texts(site, False)]

    def _add(self, site: Site) -> bool:
        """Note the names that are known here. Returns whether callers may know more."""
        for facts in site.arguments:
            plain = {fact for fact in facts if not fact.role}
            if operators := set(_qualified_operators(plain)):
                if _is_sure(site, plain - {fact for fact in plain if fact.kind == PARAMETER}):
                    self.operators[site.function] |= operators
                return any(fact.kind == PARAMETER for fact in plain)
        return site.is_open


def links(facts: Iterable[Fact]) -> Iterator[Symbol | str]:
    """The code that a value leads to, and the operators of which it is a handle."""
    for fact in facts:
        if fact.kind == SYMBOL and not fact.role:
            yield fact.value
        elif fact.kind == TEXT and fact.role == LOOKED_UP:
            yield from _qualified_operators([fact])


def _carry(callees: set[Symbol], flows: Flows, goes_on: Callable[[Site], bool]) -> Iterator[Site]:
    """Each call of `callees`, at the function where it ends: where it is complete, or where no caller is known."""
    pending = [site for callee in callees for site in _direct_sites(callee, callees, flows)]
    seen = set(pending)
    while pending:
        site = pending.pop()
        users = site.function.users if goes_on(site) else []
        carried = {user: list(_at_caller(site, user, flows)) for user in users if user is not site.function}
        if not carried or not all(carried.values()):  # A user without a call has taken the function's address.
            yield site
        if site.function in users:
            carried[site.function] = list(_at_caller(site, site.function, flows))
        new = {outer for sites in carried.values() for outer in sites} - seen
        seen |= new
        pending.extend(new)


def _direct_sites(callee: Symbol, callees: set[Symbol], flows: Flows) -> Iterator[Site]:
    for user in callee.users:
        if user.kind == "function" and user not in callees:
            flow = flows[user]
            for call in flow.calls.get(callee, ()):
                facts = tuple(map(flow.facts, call))
                if facts and pytorch.REGISTRY_METHOD.match(callee.name):
                    yield Site(user, callee, _about_library(facts[0]), facts[1:], user)
                else:
                    yield Site(user, callee, frozenset(), facts, user)


def _at_caller(site: Site, caller: Symbol, flows: Flows) -> Iterator[Site]:
    if caller.kind == "function":
        flow = flows[caller]
        written_in = caller if is_library(site.written_in) else site.written_in
        for call in flow.calls.get(site.function, ()):
            arguments = tuple(flow.substitute(facts, call) for facts in site.arguments)
            yield Site(caller, site.callee, _about_library(flow.substitute(site.library, call)), arguments, written_in)


def _about_library(facts: frozenset[Fact]) -> frozenset[Fact]:
    return frozenset(
        fact for fact in facts if fact.kind == PARAMETER or (fact.role == NAMESPACE and fact.kind != SYMBOL)
    )


def _namespaces(library: frozenset[Fact]) -> list[str]:
    facts = [fact for fact in library if fact.role == NAMESPACE]
    return [fact.value for fact in facts if fact.value.isidentifier()] if all(f.kind == TEXT for f in facts) else []


def _name_texts(site: Site, unqualified: bool) -> list[str]:
    """The operator names in the first argument that has any, unless that list may be incomplete."""
    for facts in site.arguments:
        plain = {fact for fact in facts if not fact.role}
        texts = [fact.value for fact in plain if fact.kind == TEXT]
        if names := [
            text for text in texts if (pytorch.split_name if unqualified else pytorch.qualified_operator)(text)
        ]:
            return names if _is_sure(site, plain) else []
        if unqualified:  # A library's methods take the name first: what follows is a kernel, with strings of its own.
            break
    return []


def _is_sure(site: Site, facts: set[Fact]) -> bool:
    kinds = {fact.kind for fact in facts}
    takes_pair = "OperatorName const&" in site.callee.signature
    if COMPUTED in kinds or (SPLICED in kinds and not takes_pair):
        return False
    # RegisterOperators keeps the schema in one object with the kernel, whose state may come from anywhere.
    has_schema = any(fact.kind == TEXT and "->" in fact.value for fact in facts)
    return has_schema or not kinds & {OPAQUE, PARAMETER}


def _qualified_operators(facts: Iterable[Fact]) -> Iterator[str]:
    return filter(None, (pytorch.qualified_operator(fact.value) for fact in facts if fact.kind == TEXT))


def _is_leftover(site: Site, known: set[str]) -> bool:
    """Whether this is the uncalled copy of a helper that was inlined where its namespace is known."""
    names = [parts[1] for parts in map(pytorch.split_name, _name_texts(site, True)) if parts]
    return not site.function.users and site.is_open and bool(names) and known.issuperset(names)
