"""`pipeline analyze`: which operator calls which, in bitcode that the user already has."""

import argparse
import os
import sys
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.model.flags import comma_list
from pipeline.steps.analyze import acceptance, analyser, formats
from pipeline.steps.analyze.graph import closure, operator_names
from pipeline.steps.analyze.settings import AnalyzeStep
from pipeline.storage.ownership import write_file

_OUTPUTS = ("output", "closure_output", "bazel", "dot")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bitcode", nargs="+", metavar="BITCODE", help="from clang 14 to 22: -c -emit-llvm, or -flto")
    add = parser.add_argument_group("what to analyze").add_argument
    for name, what in (
        ("registration", "functions that register an operator"),
        ("invocation", "functions that look an operator up by name"),
        ("root", "exported functions whose calls are listed under __ROOT__"),
    ):
        add(f"--{name}", action="append", metavar="REGEX", help=f"the {what}, in place of PyTorch's; may be repeated")
    add("--namespace", action="extend", type=comma_list, metavar="NAME,...", help="keep only these namespaces")
    add("--torch-include", metavar="FOLDER", help="take the names of built-in operators from this PyTorch's headers")
    add("--strict", action="store_true", help="fail when a name cannot be resolved")
    add("--partial-closure", action="store_true", help="accept a closure although a name cannot be resolved")
    add = parser.add_argument_group("results").add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="the direct dependencies as YAML (default: print them)")
    add("--debug-paths", action="store_true", help="list the functions between two operators")
    add(
        "--closure",
        action="extend",
        type=comma_list,
        metavar="OPERATOR,...",
        help="list every operator that these need",
    )
    add("--closure-output", type=Path, metavar="FILE", help="the --closure list as YAML (default: print it)")
    add("--bazel", type=Path, metavar="FILE", help="the dependencies as TORCH_DEPS")
    add("--base-ops", type=Path, metavar="FILE", help="operators that every build has, for --bazel and --closure")
    add("--dot", type=Path, metavar="FILE", help="the dependencies for Graphviz")
    add("--expected", type=Path, metavar="FILE", help="fail with a diff unless the dependencies equal these")
    add("--update-expected", action="store_true", help="write the --expected file in place of comparing")


def run(arguments: argparse.Namespace) -> int:
    _check_flags(arguments)
    step = _settings(arguments)
    starts = operator_names(arguments.closure or (), "--closure")
    base_ops = formats.parse_base_ops(_read(arguments.base_ops), str(arguments.base_ops)) if arguments.base_ops else []
    compare = arguments.expected and not arguments.update_expected
    expected = formats.from_yaml(_read(arguments.expected), str(arguments.expected)) if compare else None

    bitcode = list(dict.fromkeys(arguments.bitcode))
    answer = analyser.run_on_host(
        analyser.AnalysisRequest(bitcode=bitcode, torch_include=arguments.torch_include), step
    )
    graph = answer.depends
    if not step.strict:
        for warning in answer.warnings:
            print(f"pipeline: warning: {warning}", file=sys.stderr)
    if starts:
        _write(arguments.closure_output, formats.closure_to_yaml(closure(graph, starts, base_ops)))
    if arguments.output or not (starts or arguments.expected or arguments.bazel or arguments.dot):
        _write(arguments.output, formats.to_yaml(graph))
    if arguments.bazel:
        _write(arguments.bazel, formats.to_bazel(graph, base_ops))
    if arguments.dot:
        _write(arguments.dot, formats.to_dot(graph))
    if step.strict:
        acceptance.require_complete(answer)
    if starts and not arguments.partial_closure:
        acceptance.require_whole_closure(answer)
    if expected is not None:
        acceptance.require_equal(graph, expected, str(arguments.expected))
    elif arguments.expected:
        _write(arguments.expected, formats.to_yaml(graph, paths=False))
    print(acceptance.summary(graph), file=sys.stderr)
    return 0


def _check_flags(arguments: argparse.Namespace) -> None:
    for flag, needed in (("update_expected", "expected"), ("closure_output", "closure")):
        if getattr(arguments, flag) and not getattr(arguments, needed):
            raise ConfigError(f"{_flag(flag)} needs {_flag(needed)}")
    if arguments.base_ops and not (arguments.bazel or arguments.closure):
        raise ConfigError("--base-ops needs --bazel or --closure")
    taken = {os.path.realpath(path): "the bitcode" for path in arguments.bitcode}
    for flag in ("base_ops", "expected", *_OUTPUTS):
        if path := getattr(arguments, flag):
            if (other := taken.setdefault(os.path.realpath(path), _flag(flag))) != _flag(flag):
                raise ConfigError(f"{_flag(flag)} and {other} name the same file, {path}")
            if path.is_dir():
                raise ConfigError(f"{_flag(flag)} takes a file, and {path} is a folder")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _settings(arguments: argparse.Namespace) -> AnalyzeStep:
    lists = {f"{name}s": getattr(arguments, name) for name in ("registration", "invocation", "root", "namespace")}
    given = {key: tuple(values) for key, values in lists.items() if values}
    try:
        return AnalyzeStep(objects=("*",), strict=arguments.strict, debug_paths=arguments.debug_paths, **given)  # type: ignore[arg-type]
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def _write(path: Path | None, text: str) -> None:
    if path is None or str(path) == "-":
        sys.stdout.write(text)
    else:
        write_file(path, text.encode())
