"""`pipeline devcontainer`: write a devcontainer.json for a target's image."""

import argparse
from pathlib import Path

from pipeline.debugging.devcontainer import DEFAULT_FILE, write_devcontainer
from pipeline.model.flags import Flags, add_plan_flags, add_select_flag
from pipeline.planning.loading import find


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="TARGET", help="a target or cell (default: the only one)")
    parser.add_argument("--output", type=Path, metavar="FILE", help=f"the file to write (default: {DEFAULT_FILE})")
    add_plan_flags(parser)
    add_select_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    flags = Flags.from_arguments(arguments)
    return write_devcontainer(find(arguments.config), arguments.target, flags, arguments.output)
