"""The conditions under which a finished analysis fails: `strict` and `expected`."""

import difflib

from pipeline.common.errors import WorkFailed
from pipeline.common.wording import counted
from pipeline.steps.analyze import formats
from pipeline.steps.analyze.analyser import Answer
from pipeline.steps.analyze.graph import Graph


def summary(graph: Graph) -> str:
    operators, edges = len(graph) - 1, sum(map(len, graph.values()))
    return f"{counted(operators, 'operator')}, {counted(edges, 'dependency')}"


def require_complete(answer: Answer) -> None:
    if answer.warnings:
        raise WorkFailed("\n".join(["the graph may be incomplete, which `strict` does not allow:", *answer.warnings]))


def require_whole_closure(answer: Answer) -> None:
    """A build is cut down to its closure, and fails only at run time on an operator that is not in it."""
    if answer.warnings:
        raise WorkFailed("the closure may lack operators, as the warnings show. To accept that, set `partial-closure`.")


def require_equal(found: Graph, expected: Graph, name: str) -> None:
    """Fail with a unified diff, in which each hunk's heading names the operator."""
    if _edges(found) != _edges(expected):
        before, after = (formats.to_yaml(graph, paths=False).splitlines() for graph in (expected, found))
        diff = _diff(before, after, name)
        raise WorkFailed(
            "\n".join([f"the dependencies differ from {name}. To accept them, pass --update-expected.", *diff])
        )


def _edges(graph: Graph) -> dict[str, set[str]]:
    return {operator: set(dependencies) for operator, dependencies in graph.items()}


def _diff(before: list[str], after: list[str], name: str) -> list[str]:
    # Tag each line with its operator, so that the diff never pairs up dependencies of different operators.
    lines = list(difflib.unified_diff(_tagged(before), _tagged(after), name, "found", lineterm=""))
    for position, line in enumerate(lines):
        if line.startswith("@@"):
            changed = next(later for later in lines[position + 1 :] if later[0] in "+-")
            lines[position] = f"{line} {changed.partition(chr(0))[2]}"
    return [line.partition("\0")[0] for line in lines]


def _tagged(lines: list[str]) -> list[str]:
    operator, tagged = "", []
    for line in lines:
        operator = line.removeprefix("- name: ") if line.startswith("- ") else operator
        tagged.append(f"{line}\0{operator}")
    return tagged
