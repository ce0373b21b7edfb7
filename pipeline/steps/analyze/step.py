"""The analyze step: get bitcode, analyse it in the container, write the results and compare them with `expected`."""

import os
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.trees import matches
from pipeline.steps.analyze import acceptance, analyser, commands, formats
from pipeline.steps.analyze.commands import Command
from pipeline.steps.analyze.graph import Graph, closure, operator_names
from pipeline.steps.analyze.settings import AnalyzeStep
from pipeline.steps.context import AGENT, StepContext
from pipeline.storage.files import open_inside, real_folder, walk, write_atomically

_ALL_OBJECTS = ("**/*.o", "**/*.bc")


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, AnalyzeStep)
    update = context.inputs.selection.update_expected
    # Read these first, so that a mistake shows before the build, which may take an hour.
    starts = operator_names(step.closure, "closure")
    base_ops = formats.parse_base_ops(_read(context, step.base_ops), step.base_ops) if step.base_ops else []
    expected = None
    if step.expected and not update:
        expected = formats.from_yaml(_read(context, step.expected, " Write it with --update-expected."), step.expected)

    answer = _analyse(context, step)
    graph = answer.depends
    context.findings.summary = acceptance.summary(graph)
    for warning in answer.warnings:
        context.log(f"warning: {warning}\n")
    _write_results(context, graph, starts, base_ops)
    if step.strict:
        acceptance.require_complete(answer)
    if starts and not step.partial_closure:
        acceptance.require_whole_closure(answer)
    if step.expected and expected is not None:
        acceptance.require_equal(graph, expected, step.expected)
    elif step.expected:
        context.write_back(step.expected, formats.to_yaml(graph, paths=False).encode())
        context.log(f"wrote {step.expected}\n")
    elif update:
        context.log("warning: --update-expected wrote nothing, since this step names no `expected` file\n")


def _analyse(context: StepContext, step: AnalyzeStep) -> analyser.Answer:
    if step.run:
        context.shell(step.run, env=_clang_environment(context, step))
    compiled = _commands(context, step) if step.compiles else []
    bitcode = [command.output for command in compiled] or _objects(context, step)
    request = analyser.AnalysisRequest(bitcode=bitcode, in_step=True, commands=compiled, jobs=context.cpus)
    folder = real_folder(context.root, _in_workspace(context, context.scratch / "opdeps"))
    analyser.write_request(folder, request, step)
    agent = context.root / Path(AGENT).name
    ended = context.run(["python", "-B", "-m", "opdeps", context.inside(folder)], workdir=agent)
    if ended.out_of_memory:
        raise WorkFailed("the analysis ran out of memory. Raise the step's `memory`, or select fewer files.")
    return analyser.read_answer(folder, step, ended.code)


def _clang_environment(context: StepContext, step: AnalyzeStep) -> dict[str, str]:
    """With -flto every object is bitcode, and the project's build can still link and run what it needs to."""
    compiling = shlex.join(["-flto", *step.flags])
    flags = {"CFLAGS": compiling, "CXXFLAGS": compiling, "LDFLAGS": f"-flto -fuse-ld=lld-{step.clang} -Wl,--lto-O0"}
    flags = {name: f"{context.inputs.env.get(name, '')} {value}".strip() for name, value in flags.items()}
    return {"CC": f"clang-{step.clang}", "CXX": f"clang++-{step.clang}", **flags}


def _commands(context: StepContext, step: AnalyzeStep) -> list[Command]:
    if step.compile_commands:
        found = commands.from_database(_database(context, step.compile_commands), step)
        found = [replace(command, source=_project_path(context, command.source)) for command in found]
    else:
        directory = _in_workspace(context, context.workdir)
        found = [commands.for_file(path, directory, step) for path in _files(context.workdir)]
    selected = [command for command in found if not step.files or matches(command.source, step.files)]
    others = [command.source for command in selected if not command.source.endswith(commands.SUFFIXES)]
    if others and step.compile_commands:
        context.log(f"not C or C++, so left out: {', '.join(others)}\n")
    selected = [command for command in selected if command.source.endswith(commands.SUFFIXES)]
    if step.files:
        _require_matches(step.files, [command.source for command in selected], "files", "C or C++ source")
    if not selected:
        raise ConfigError(f"{step.compile_commands or 'files'} leaves no C or C++ source to compile")
    folder = _in_workspace(context, context.build / "bitcode")
    return [
        replace(command, output=f"{folder}/{number}-{Path(command.source).name}.bc")
        for number, command in enumerate(selected, 1)
    ]


def _database(context: StepContext, name: str) -> bytes:
    for folder in _folders(context):
        if (folder / name).exists():
            with open_inside(folder, folder / name) as file:
                return file.read()
    raise ConfigError(f"there is no {name} in the step's workdir, in $PIPELINE_BUILD or in a needed step's results")


def _objects(context: StepContext, step: AnalyzeStep) -> list[str]:
    globs = step.objects or _ALL_OBJECTS
    if globs[0].startswith("!"):
        globs = (*_ALL_OBJECTS, *globs)
    found = [(folder, path) for folder in _folders(context) for path in _files(folder) if matches(path, globs)]
    _require_matches(step.objects, [path for _, path in found], "objects", "file")
    if not found:
        raise ConfigError("there is no .o or .bc file in the step's workdir, $PIPELINE_BUILD or needed results")
    return [f"{_in_workspace(context, folder)}/{path}" for folder, path in found]


def _require_matches(globs: Sequence[str], paths: Sequence[str], key: str, what: str) -> None:
    for glob in globs:
        if not glob.startswith("!") and not any(matches(path, [glob]) for path in paths):
            raise ConfigError(f"{glob!r} in {key} selects no {what}")


def _folders(context: StepContext) -> list[Path]:
    return [context.workdir, context.build, *context.needed.values()]


def _files(folder: Path) -> Iterator[str]:
    found = walk(folder, skip=lambda path: os.path.basename(path) == ".git")
    return iter(sorted(path for path, status in found if not stat.S_ISDIR(status.st_mode)))


def _in_workspace(context: StepContext, path: Path) -> str:
    return os.path.relpath(context.inside(path), context.inside(context.root))


def _project_path(context: StepContext, source: str) -> str:
    """A source's path as globs see it: relative to the workdir, where it lies below that."""
    for workdir in (context.inside(context.workdir), str(context.workdir)):
        source = source.removeprefix(f"{workdir}/")
    return source


def _read(context: StepContext, path: str, advice: str = "") -> bytes:
    try:
        with open_inside(context.src, context.src / path) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        raise ConfigError(f"the project has no {path}, or git ignores it.{advice}") from None


def _write_results(context: StepContext, graph: Graph, starts: Sequence[str], base_ops: Sequence[str]) -> None:
    def write(name: str, text: str) -> None:
        write_atomically(context.out / name, text.encode())

    write("deps.yaml", formats.to_yaml(graph))
    write("deps.bzl", formats.to_bazel(graph, base_ops))
    write("deps.dot", formats.to_dot(graph))
    if starts:
        write("closure.yaml", formats.closure_to_yaml(closure(graph, starts, base_ops)))
