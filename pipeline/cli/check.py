"""`pipeline check ARTIFACT`: the checks of a `check` step, run on any file without a pipeline.toml."""

import argparse
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.registry import RUNTIMES
from pipeline.model.flags import add_runtime_flag, comma_list
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.inspection import Inspection
from pipeline.steps.check.packages import open_package
from pipeline.steps.check.settings import CheckStep


def configure(parser: argparse.ArgumentParser) -> None:
    def many(flag: str, key: str, metavar: str, summary: str, commas: bool = False) -> None:
        kind = comma_list if commas else lambda text: [text]
        parser.add_argument(flag, dest=key, metavar=metavar, action="extend", type=kind, help=summary)

    add = parser.add_argument
    add("artifact", nargs="?", type=Path, metavar="ARTIFACT", help="a wheel, conda package, archive, folder or library")
    add("--static", action="store_true", help="only the checks that run none of the artifact's code")
    add("--profile", choices=["pytorch"], help="use the settings and extra checks for PyTorch itself")
    many("--only", "only", "NAME,...", "run just these checks", commas=True)
    many("--skip", "skip", "NAME,...", "turn these checks off", commas=True)
    add("--json", action="store_true", help="print the results, with all their facts, as JSON")
    add("--list", action="store_true", help="also print what each library needs, and its rpath")

    add("--abi", choices=["cxx11", "pre-cxx11"], help="the libstdc++ ABI that it must use")
    many("--namespace", "namespaces", "NAME,...", "the package's own C++ namespaces", commas=True)
    add("--min-symbols", type=int, metavar="N", help="the fewest symbols that must use that ABI")
    many("--archs", "archs", "80,90", "the GPU architectures that it must contain", commas=True)
    many("--partial-archs", "partial_archs", "80,90", "architectures that some kernels may lack", commas=True)
    add("--python", type=_python, metavar="X.Y", help="the Python that it must be for")
    add("--platform-tag", metavar="TAG", help="check against this platform tag instead of its own")
    many("--dependency", "dependencies", "ARTIFACT", "a package that supplies some of its libraries")
    many("--allow-library", "allow_libraries", "GLOB", "a system library that it may depend on")
    many("--forbid-library", "forbid_libraries", "GLOB", "a library that it must neither depend on nor contain")
    many("--forbid-symbol", "forbid_symbols", "GLOB", "a symbol that it must neither use nor define")
    many("--allow-rpath", "allow_rpaths", "GLOB", "an rpath entry to accept")
    many("--require-file", "require_files", "GLOB", "a file that it must contain")
    add("--max-size", type=_size, metavar="SIZE", help="the artifact's size limit, such as 200m")
    add("--max-unpacked-size", type=_size, metavar="SIZE", help="its size limit when unpacked")

    many("--import", "imports", "MODULE,...", "what to import (default: its top-level modules)", commas=True)
    many("--assert", "assertions", "CODE", "Python code that must not raise or evaluate to false")
    add("--script", dest="script_files", action="append", type=Path, default=[], metavar="FILE", help="a Python script")
    add("--consumer", dest="consumer_file", type=Path, metavar="FILE", help="a C++ program to build against it")
    add("--timeout", dest="check_timeout", type=float, metavar="SECONDS", help="for each run-time check (default: 300)")
    add("--gpus", type=int, metavar="N", help="GPUs for the run-time checks (default: one, if it has GPU code)")
    add_runtime_flag(parser, "where the run-time checks run")


def run(arguments: argparse.Namespace) -> int:
    inspection = Inspection(_settings(arguments), os.environ, arguments.python)
    artifact = arguments.artifact or _default_artifact(inspection)
    with tempfile.TemporaryDirectory(prefix="pipeline-check-") as scratch:
        paths = (artifact, *map(Path, inspection.settings.dependencies))
        packages = [open_package(path, Path(scratch, str(index))) for index, path in enumerate(paths)]
        inspection.add_packages(packages[:1], packages[1:])
        found = inspection.static_results()
        _show(found, arguments)
        start_error = None
        if not inspection.is_static:
            from pipeline.cli import check_runtime

            files = list(filter(None, (*arguments.script_files, arguments.consumer_file)))
            more, start_error = check_runtime.run(
                inspection, files, Path(scratch, "project"), arguments.runtime or RUNTIMES.default, arguments.gpus
            )
            _show(more, arguments)
            found += more
    failure_reason = results.failure_reason(found)
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode({"version": 1, "checks": found})).decode())
    else:
        all_skipped = all(result.status == "skipped" for result in found)
        print(f"\n{results.summary(found)}" + (f": {failure_reason}" if all_skipped else ""))
    if start_error:
        raise start_error
    return 1 if failure_reason else 0


def _settings(arguments: argparse.Namespace) -> CheckStep:
    keys = {field.name: field.encode_name for field in msgspec.structs.fields(CheckStep)}
    table: dict[str, Any] = {keys[name]: v for name, v in vars(arguments).items() if name in keys and v is not None}
    for file in filter(None, (*arguments.script_files, arguments.consumer_file)):
        if not file.is_file():
            raise ConfigError(f"{file} is not a file")
    table["scripts"] = [file.name for file in arguments.script_files]
    if arguments.consumer_file:
        table["consumer"] = {"source": arguments.consumer_file.name}
    try:
        return msgspec.convert(table, CheckStep)
    except msgspec.ValidationError as error:
        raise ConfigError(f"wrong argument: {error}") from None


def _default_artifact(inspection: Inspection) -> Path:
    """Like PyTorch's release jobs, check the libtorch in the current folder, or the active Python's torch."""
    import shutil
    import subprocess

    if not inspection.settings.profile:
        raise ConfigError("name the ARTIFACT to check")
    if inspection.desired.package == "libtorch":
        return Path.cwd()
    code = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    python = shutil.which("python") or shutil.which("python3")
    answer = subprocess.run([python, "-c", code], cwd="/", capture_output=True, text=True) if python else None
    if answer is None or answer.returncode:
        raise ConfigError("the active Python has no torch: install it, or name the ARTIFACT to check")
    return Path(answer.stdout.splitlines()[-1])


def _show(found: Sequence[CheckResult], arguments: argparse.Namespace) -> None:
    if arguments.json:
        return
    for result in found:
        print(results.line(result), flush=True)
        if arguments.list:
            print(results.listing(result), end="")


def _python(text: str) -> str:
    if not re.fullmatch(r"\d\.\d+(\.\d+)?t?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.11")
    return text


def _size(text: str) -> int:
    from pipeline.model.config.decode import parse_size

    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
