"""`pipeline run`: what `nox -s SESSION -- FLAGS` does, with exit codes that nox would flatten to 1."""

import argparse

from pipeline import project, runner
from pipeline.flags import Flags, add_run_flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="+", metavar="SESSION", help="such as build-cuda or ci-cpu")
    add_run_flags(parser)
    parser.epilog = "Other arguments, such as `-k expr`, go to the test runner."


def run(arguments: argparse.Namespace) -> int:
    found, flags = project.find(arguments.config), Flags.from_arguments(arguments)
    if flags.dry_run:
        runner.dry_run(found, arguments.sessions, flags)
        return 0
    return runner.run(found, arguments.sessions, flags).exit_code
