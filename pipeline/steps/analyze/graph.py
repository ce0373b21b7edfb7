"""The operator dependency graph, and the closure of a set of operators in it."""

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
    """Every operator that a build needs: `operators`, `base_ops`, what ROOT calls, and all that those call."""
    _refuse_misspelt(graph, operators)
    pending = [ROOT, *operators, *base_ops]
    needed = set(pending)
    while pending:
        new = graph.get(pending.pop(), {}).keys() - needed
        needed |= new
        pending.extend(new)
    return sorted(needed - {ROOT})


def _refuse_misspelt(graph: Graph, operators: Sequence[str]) -> None:
    """Only analysed namespaces are checked, since a model also uses operators of other libraries."""
    known = set(graph).union(*graph.values()) - {ROOT}
    own = {operator.partition("::")[0] for operator in graph} - {"aten"}
    for operator in operators:
        if operator not in known and operator.partition("::")[0] in own:
            raise ConfigError(f"the closure starts at {operator}, which is not registered. {suggest(operator, known)}")
