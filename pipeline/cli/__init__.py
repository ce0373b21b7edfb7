"""The `pipeline` command. Each subcommand is a module here with `configure(parser)` and `run(arguments) -> int`."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from itertools import takewhile

from pipeline.common.commands import naming_project

gc.set_threshold(200_000)  # Imports make many objects and little garbage.

COMMANDS = {
    "run": "run sessions, as nox does, with exact exit codes",
    "init": "write a pipeline.toml and a noxfile for an existing project",
    "setup": "find or start a container engine",
    "doctor": "show the engine, base image, GPUs and disk",
    "why": "explain why a session's steps would run instead of being cached",
    "cells": "list the cells of each matrix, with their values",
    "shell": "open a shell in the place of a step, with its files, wheels and GPUs",
    "develop": "open a shell on your own checkout, with an editable build",
    "compdb": "write a compilation database for clangd",
    "devcontainer": "write a devcontainer.json for a target's image",
    "lock": "write pipeline.lock",
    "patches": "check, edit and save a patch series",
    "update": "move a source to a newer commit with its patches, or find the commit that is in the way",
    "bisect": "find the first commit of an upstream, or of the project, that fails a session",
    "check": "check a wheel, archive, folder or library",
    "analyze": "find which operator calls which, from LLVM bitcode",
    "report": "merge the results of all shards, and fail if any failed or is missing",
    "history": "show since which commit a test or step fails, how often it is flaky, and how its time moved",
    "matrix": "print the CI jobs",
    "workflow": "write the GitHub Actions workflow",
    "repro": "replay a recorded failure",
    "du": "show what takes the disk, by project",
    "clean": "remove results, build folders, images or the cache",
    "schema": "print the JSON Schema of pipeline.toml",
}


class _Version(argparse.Action):
    """argparse's `version` action needs the text up front, which would make every command call git."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from pipeline.cli import version

        print(f"nox-pipeline {version.describe()}")
        parser.exit()


def build_parser(only: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """The parser, with the flags of the commands in `only`: the others' modules are not imported."""
    parser = argparse.ArgumentParser(prog="pipeline", description="Container pipelines for native ML packages.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and commit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in only:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Python's last garbage collection would take a tenth of a cached run.
    words = list(sys.argv[1:] if argv is None else argv)
    after_dashes: list[str] = []
    if (
        words[:1] in (["run"], ["why"], ["bisect"]) and "--" in words
    ):  # `--` is allowed, as in `nox -s SESSION -- FLAGS`.
        after_dashes = list(takewhile(lambda word: not word.startswith("-"), words[words.index("--") + 1 :]))
        words.remove("--")
    try:
        parser = build_parser(words[:1])
    except Exception as error:  # A command that uses GitPython cannot be imported without git.
        return fail(error)
    arguments, unknown = parser.parse_known_args(words)
    if after_dashes and arguments.sessions[1:][-len(after_dashes) :] == after_dashes:
        del arguments.sessions[-len(after_dashes) :]
        unknown = [*after_dashes, *unknown]
    if "passed_on" in arguments:  # The command hands the rest to a test runner.
        arguments.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        with naming_project(getattr(arguments, "config", None)):
            return int(arguments.handler(arguments))
    except Exception as error:
        return fail(error)
    except KeyboardInterrupt:
        return 130


def fail(error: Exception) -> int:
    from pipeline.common.errors import as_failure
    from pipeline.common.masking import mask_urls

    failure = as_failure(error)
    print(f"pipeline: error: {mask_urls(str(failure))}", file=sys.stderr)
    return failure.exit_code
