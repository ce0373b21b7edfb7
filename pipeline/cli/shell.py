"""`pipeline shell`: a shell in the place of a step."""

import argparse

from pipeline.debugging.step_shell import open_step_shell
from pipeline.model.flags import Flags, add_plan_flags, add_select_flag
from pipeline.planning.loading import find


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="a step on a target, such as test-cuda")
    add_plan_flags(parser)
    add_select_flag(parser)
    parser.add_argument("--network", action="store_true", help="give the shell the host's network")
    parser.add_argument("--gpus", type=_count, metavar="N", help="give it this many GPUs (default: the step's)")


def run(arguments: argparse.Namespace) -> int:
    project, flags = find(arguments.config), Flags.from_arguments(arguments)
    return open_step_shell(project, arguments.session, flags, network=arguments.network, gpu_count=arguments.gpus)
