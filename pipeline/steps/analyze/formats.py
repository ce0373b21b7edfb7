"""The graph as YAML, Bazel and Graphviz, and the files that users give."""

import json
import re
from collections.abc import Sequence

import msgspec
import yaml

from pipeline.common.errors import ConfigError
from pipeline.steps.analyze.graph import ROOT, Graph, operator_names

VERSION = 1
_STAMP = "nox-pipeline operator {}, format " + str(VERSION)
_STAMPED = re.compile(r"# nox-pipeline operator \w+, format (\d+)")


class _Dependency(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    path: list[str] = []


class _Operator(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    depends: list[_Dependency] | None = None


def to_yaml(graph: Graph, *, paths: bool = True) -> str:
    def dependency(name: str, path: list[str]) -> dict[str, object]:
        return {"name": name, "path": path} if paths and path else {"name": name}

    entries = [
        {"name": operator, "depends": [dependency(*edge) for edge in sorted(graph[operator].items())]}
        for operator in sorted(graph)
    ]
    return _dump("dependencies", entries)


def from_yaml(data: bytes, name: str) -> Graph:
    """Order, comments and layout in the file do not matter."""
    text = data.decode("utf-8-sig", errors="replace")
    if (stamp := _STAMPED.match(text)) and int(stamp[1]) > VERSION:
        raise ConfigError(f"{name} has format version {stamp[1]}. Upgrade nox-pipeline to read it.")
    try:
        entries = msgspec.convert(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or [], list[_Operator])
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ConfigError(f"{name} is not a list of operators with `name` and `depends`: {error}") from None
    graph: Graph = {ROOT: {}}
    for entry in entries:
        graph.setdefault(entry.name, {}).update({edge.name: edge.path for edge in entry.depends or ()})
    return graph


def closure_to_yaml(operators: Sequence[str]) -> str:
    return _dump("closure", list(operators))


def to_bazel(graph: Graph, base_ops: Sequence[str]) -> str:
    base = set(base_ops)
    lists = {"__BASE__": sorted(base)} | {op: sorted(graph[op].keys() - base - {op}) for op in sorted(graph)}
    lines = [f"# {_STAMP.format('dependencies')}", "TORCH_DEPS = {"]
    for operator, needed in lists.items():
        if needed:
            lines += [f"    {json.dumps(operator)}: [", *(f"        {json.dumps(name)}," for name in needed), "    ],"]
    return "\n".join([*lines, "}", ""])


def to_dot(graph: Graph) -> str:
    """Registered operators are boxes, and those that are only called are dashed."""
    lines = [f"// {_STAMP.format('dependencies')}", "digraph operators {", "  rankdir=LR;", "  node [shape=box];"]
    lines += [f"  {json.dumps(operator)};" for operator in sorted(graph)]
    lines += [f"  {json.dumps(name)} [style=dashed];" for name in sorted(set().union(*graph.values()) - set(graph))]
    lines += [f"  {json.dumps(op)} -> {json.dumps(name)};" for op in sorted(graph) for name in sorted(graph[op])]
    return "\n".join([*lines, "}", ""])


def parse_base_ops(data: bytes, name: str) -> list[str]:
    """Names between white space. `#` starts a comment."""
    return operator_names(re.sub(r"#.*", "", data.decode("utf-8-sig", errors="replace")).split(), name)


def _dump(what: str, data: object) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return f"# {_STAMP.format(what)}\n" + yaml.dump(data, Dumper=dumper, sort_keys=False, width=1 << 20)
