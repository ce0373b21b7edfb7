"""The whole analysis: from bitcode files to each operator's direct dependencies."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from . import Refused, pytorch
from .flow import Flows, is_library
from .program import Symbol, link
from .sites import Lookups, Registrations, Site, links
from .walk import Walk

ROOT = "__ROOT__"


def analyze(paths: Iterable[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Returns {"depends": {operator: {dependency: path}}, "unresolved": [...], "guessed": [...]}."""
    aten = pytorch.AtenOperators(_overloads(settings["torch_include"]))
    symbols = link(paths)
    lookup_functions = set(_matching(symbols, settings["invocations"]))
    flows = Flows(lookup_functions.__contains__)
    registrations = Registrations(_matching(symbols, settings["registrations"]), flows)
    lookups = Lookups(lookup_functions, flows)

    def counts(operator: str) -> bool:
        return not settings["namespaces"] or operator.partition("::")[0] in settings["namespaces"]

    def edges(symbol: Symbol) -> Iterable[Symbol | str]:
        if operator := aten.called_by(symbol.name):
            return [operator]
        held = links(flows.held_by(symbol)) if symbol.kind == "variable" else ()
        return [*symbol.mentions, *lookups.operators.get(symbol, ()), *held]

    starts = {operator: kernels for operator, kernels in registrations.kernels.items() if counts(operator)}
    starts[ROOT] = {symbol for symbol in _matching(symbols, settings["roots"]) if symbol.exported}
    walk = Walk((start for kernels in starts.values() for start in kernels), edges)
    depends = {}
    for operator, kernels in starts.items():
        found = walk.paths(kernels) if settings["debug_paths"] else {name: [] for name in walk.operators(kernels)}
        depends[operator] = {name: path for name, path in found.items() if counts(name)}
    unresolved = {_describe("registration", site) for site in registrations.unresolved}
    unresolved |= {_describe("call", site) for site in lookups.unresolved if _is_reached(site, walk)}
    unresolved |= {
        f"the bitcode lacks the body of {kernel.signature}, a kernel of {operator}"
        for operator, kernels in starts.items()
        for kernel in kernels
        if isinstance(kernel, Symbol) and _lacks_body(kernel) and not aten.called_by(kernel.name)
    }
    return {"depends": depends, "unresolved": sorted(unresolved), "guessed": aten.guessed}


def _overloads(include: str | None) -> dict[str, list[str]]:
    overloads = pytorch.read_overloads(Path(include)) if include else pytorch.shipped_overloads()
    if not overloads:
        raise Refused(f"{include} is not PyTorch's include folder: it declares no operator in ATen/ops")
    return overloads


def _matching(symbols: list[Symbol], patterns: Sequence[str]) -> list[Symbol]:
    functions = [symbol for symbol in symbols if symbol.kind in ("function", "undefined")]
    names = {function.name for function in functions}  # Far fewer: a template's instances share one.
    matched = {name for pattern in patterns for name in filter(re.compile(pattern).search, names)}
    return [function for function in functions if function.name in matched]


def _is_reached(site: Site, walk: Walk) -> bool:
    """Whether an operator runs this lookup, or may use an operator handle that the lookup stores in a global."""
    variables = [symbol for symbol in site.function.mentions if symbol.kind == "variable" and not site.is_open]
    return any(symbol in walk for symbol in (site.function, *variables))


def _lacks_body(symbol: Symbol) -> bool:
    return symbol.kind == "undefined" and not is_library(symbol) and symbol.signature.endswith(")")


def _describe(what: str, site: Site) -> str:
    def place(function: Symbol) -> str:
        return f"{function.signature} ({function.file.source})" if function.file else function.signature

    caller = "" if site.function is site.written_in else f", reached from {place(site.function)}"
    return f"cannot resolve the operator name of a {what} in {place(site.written_in)}{caller}"
