"""The dependency graph, and the questions that are asked of it."""

from collections.abc import Sequence

from pipeline.common.errors import ConfigError, suggest
from pipeline.steps.analyze.agent.opdeps import pytorch

ROOT = "__ROOT__"

Graph = dict[str, dict[str, list[str]]]
"""For each registered operator and ROOT: the operators that it calls, each with its debug path, which may be empty."""


def operator_names(words: Sequence[str], origin: str) -> list[str]:
    """Names as users write them, without their overloads and each once."""
    for word in words:
        if not pytorch.qualified_operator(word):
            raise ConfigError(f"{word!r} in {origin} is not an operator name such as aten::add")
    return list(dict.fromkeys(filter(None, map(pytorch.qualified_operator, words))))


def closure(graph: Graph, operators: Sequence[str], base_ops: Sequence[str] = ()) -> list[str]:
    """All that a build needs for `operators`: they, the base ops, what ROOT needs, and all that those call."""
    _refuse_misspelt(graph, operators)
    pending = [ROOT, *operators, *base_ops]
    needed = set(pending)
    while pending:
        new = graph.get(pending.pop(), {}).keys() - needed
        needed |= new
        pending.extend(new)
    return sorted(needed - {ROOT})


def _refuse_misspelt(graph: Graph, operators: Sequence[str]) -> None:
    """A model also lists operators of libraries that were not analysed, so only our own namespaces are judged."""
    known = set(graph).union(*graph.values()) - {ROOT}
    own = {operator.partition("::")[0] for operator in graph} - {"aten"}
    for operator in operators:
        if operator not in known and operator.partition("::")[0] in own:
            raise ConfigError(f"the closure starts at {operator}, which is not registered. {suggest(operator, known)}")
