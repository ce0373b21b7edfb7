"""`pipeline run`: what `nox -s SESSION -- FLAGS` does, with exit codes that nox would flatten to 1."""

import argparse
from pathlib import Path

from pipeline.execution import runner
from pipeline.model.flags import Flags, add_run_flags
from pipeline.planning.loading import find


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="+", metavar="SESSION", help="such as build-cuda or ci-cpu")
    add_run_flags(parser)
    add = parser.add_argument
    add("--with", dest="more", action="append", default=[], metavar="SESSION", help="run this session in the same plan")
    add("--import", dest="imports", type=Path, metavar="FOLDER", help="take the needed steps from another run's export")
    add("--export", type=Path, metavar="FOLDER", help="leave the results and the record there, for another machine")
    parser.epilog = "Other arguments, such as `-k expr`, go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    found, flags = find(arguments.config), Flags.from_arguments(arguments)
    sessions = [*arguments.sessions, *arguments.more]
    if flags.dry_run:
        runner.dry_run(found, sessions, flags)
        return 0
    hooks = None
    if arguments.imports or arguments.export:
        from pipeline.execution.exchange import Exchange

        hooks = Exchange(arguments.imports, arguments.export)
    return runner.run(found, sessions, flags, hooks=hooks).exit_code
