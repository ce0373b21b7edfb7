"""`pipeline develop`: a shell on the user's own checkout."""

import argparse

from pipeline.cli import shell
from pipeline.debugging.develop import develop
from pipeline.model.flags import Flags
from pipeline.planning.loading import find


def configure(parser: argparse.ArgumentParser) -> None:
    shell.configure(parser)
    parser.epilog = "SESSION is the step that builds, or a test step that installs it. The shell can edit your files."


def run(arguments: argparse.Namespace) -> int:
    project, flags = find(arguments.config), Flags.from_arguments(arguments)
    return develop(project, arguments.session, flags, network=arguments.network, gpu_count=arguments.gpus)
