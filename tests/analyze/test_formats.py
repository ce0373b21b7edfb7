"""Formats, the closure, compile commands and settings: all that needs no bitcode."""

import ast
import json
import random

import msgspec
import pytest

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.steps.analyze import acceptance, commands, formats
from pipeline.steps.analyze.graph import closure
from pipeline.steps.analyze.settings import AnalyzeStep


def graph_of(edges):
    return {"__ROOT__": {}} | {name: {target: [] for target in targets} for name, targets in edges.items()}


def random_graph(seed):
    chance = random.Random(seed)
    names = [f"a::op{number}" for number in range(12)]
    return graph_of({name: chance.sample(names, chance.randint(0, 2)) for name in names})


@pytest.mark.parametrize("seed", range(20))
def test_yaml_reads_back_and_any_added_edge_is_the_whole_diff(seed):
    graph = random_graph(seed)
    assert formats.from_yaml(formats.to_yaml(graph).encode(), "file") == graph
    operator = random.Random(seed).choice(sorted(graph))
    with pytest.raises(WorkFailed) as failure:
        acceptance.require_equal({**graph, operator: {**graph[operator], "b::new": []}}, graph, "file")
    lines = str(failure.value).splitlines()[3:]
    assert lines[0].endswith(f"@@ {operator}")
    assert [line for line in lines if line[0] in "+-" and "depends" not in line] == ["+  - name: b::new"]


@pytest.mark.parametrize("seed", range(20))
def test_the_closure_is_the_least_set_that_calls_nothing_outside(seed):
    graph, expected = random_graph(seed), {"a::op0"}
    for _ in graph:
        expected = expected.union(*(graph[name] for name in expected))
    assert closure(graph, ["a::op0"]) == sorted(expected)


def test_the_closure_holds_the_root_the_base_and_foreign_operators():
    graph = graph_of({"__ROOT__": ["a::r"], "a::r": ["aten::x"], "a::base": ["aten::y"], "a::unused": []})
    assert closure(graph, ["vision::nms"], ["a::base"]) == ["a::base", "a::r", "aten::x", "aten::y", "vision::nms"]


def test_bazel_has_base_ops_first_and_no_self_edge_or_empty_list():
    graph = graph_of({"A::a": ["A::a", "a::b", "aten::base"], "a::b": ["aten::base"], "a::self": ["a::self"]})
    (assignment,) = ast.parse(formats.to_bazel(graph, ["aten::base"])).body
    assert assignment.targets[0].id == "TORCH_DEPS"
    assert list(ast.literal_eval(assignment.value).items()) == [("__BASE__", ["aten::base"]), ("A::a", ["a::b"])]
    assert "__BASE__" not in formats.to_bazel(graph, [])


def test_an_expected_file_may_be_typed_freely():
    typed = b"\xef\xbb\xbf- name: a::z\r\n# why\r\n- {name: 'a::b', depends: [{name: a::z}, {name: a::c}]}\r\n"
    assert formats.from_yaml(typed, "file") == graph_of({"a::z": [], "a::b": ["a::c", "a::z"]})


@pytest.mark.parametrize(
    "text", ["- name: [", "name: a::b", "- {name: a::b, depend: []}", "# nox-pipeline operator dependencies, format 2"]
)
def test_an_unreadable_expected_file_is_named(text):
    with pytest.raises(ConfigError, match=r"^the\.yaml "):
        formats.from_yaml(text.encode(), "the.yaml")


def test_a_base_op_needs_its_namespace():
    with pytest.raises(ConfigError, match=r"'add' in base\.txt"):
        formats.parse_base_ops(b"aten::mul\nadd\n", "base.txt")


def test_compile_commands_keep_their_meaning_under_clang():
    entries = [
        {
            "directory": "/p/build",
            "file": "../a b.cpp",
            "command": """ccache g++ -MD -MT a.o -MF a.d -DS='"x y"' -fipa-pta -flto=auto -O3 -o a.o -c '../a b.cpp'""",
        },
        {"directory": "/p", "file": "/p/c.c", "arguments": ["cc", "-I.", "-c", "/p/c.c"]},
    ]
    step = AnalyzeStep(compile_commands="db.json", flags=("-O0",), remove_flags=("-fipa-*",), clang=16)
    first, second = commands.from_database(json.dumps(entries * 2).encode(), step)
    assert (first.source, first.directory) == ("/p/a b.cpp", "/p/build")
    assert first.argv == ("clang++-16", '-DS="x y"', "-O3", "../a b.cpp", "-w", "-O0")
    assert second.argv == ("clang-16", "-I.", "/p/c.c", "-w", "-O0")
    with pytest.raises(ConfigError, match=r"db\.json is not a compilation database"):
        commands.from_database(b"{}", step)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "where the bitcode comes from"),
        ({"files": ["a.cpp"], "objects": ["a.o"]}, "Use files to select sources"),
        ({"run": "make", "remove-flags": ["-x"]}, "compile-commands"),
        ({"run": "make", "clang": 13}, ">= 14"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(table, AnalyzeStep)


def test_narrowed_inputs_still_cover_the_files_that_the_step_reads():
    step = AnalyzeStep(run="make", inputs=("src",), expected="deps.yaml", base_ops="base.txt")
    assert step.inputs == ("src", "deps.yaml", "base.txt")
