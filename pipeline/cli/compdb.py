"""`pipeline compdb`: write a compilation database for clangd."""

import argparse

from pipeline.debugging.compdb import write_database
from pipeline.model.flags import Flags, add_plan_flags, add_select_flag
from pipeline.planning.loading import find


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the step that compiles, such as build-cuda")
    add_plan_flags(parser)
    add_select_flag(parser)
    parser.epilog = "It runs that step's build, and writes .pipeline/compile_commands.json."


def run(arguments: argparse.Namespace) -> int:
    return write_database(find(arguments.config), arguments.session, Flags.from_arguments(arguments))
