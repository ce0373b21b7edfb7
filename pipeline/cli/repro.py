"""`pipeline repro`: replay a recorded failure, and say whether it happened again."""

import argparse
from pathlib import Path

from pipeline.common.registry import RUNTIMES
from pipeline.model.flags import add_project_flag, assignment
from pipeline.model.runtime_type import runtime_type
from pipeline.replay.options import ReplayOptions
from pipeline.replay.replayer import replay


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "bundle",
        nargs="?",
        default="latest",
        metavar="BUNDLE",
        help="repro.tar.gz, a zip or folder that holds it, or the id of a run here or on GitHub (default: latest)",
    )
    add_project_flag(parser)
    add("--job", metavar="NAME", help="which CI job, where several failed")
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        type=Path,
        metavar="EXPORT",
        help="look here for the wheels and other results that the recorded run tested",
    )
    add("--only-failed", action="store_true", help="run only the tests that failed, not the whole shard in order")
    add("--edits", action="store_true", help="apply your current edits to the recorded project")
    add("--shell", "--shell-on-failure", action="store_true", help="then open a shell in the step's container")

    add = parser.add_argument_group("permissions (a bundle has none unless you give them)").add_argument
    add("--allow-network", action="store_true", help="allow the network for the image build and steps that had it")
    add("--allow-credentials", action="store_true", help="pass on your package index and proxy credentials")
    add("--secret", action="append", default=[], metavar="NAME", help="pass on this secret or `pass-env` variable")
    add("--mount", action="append", default=[], type=assignment, metavar="NAME=PATH", help="a step's mount")
    add("--source", action="append", default=[], type=assignment, metavar="NAME=URL", help="where to fetch an upstream")
    add("--base", metavar="IMAGE", help="the base image to build on")
    runtimes = [name for name in RUNTIMES.built_in if not runtime_type(name).builder]
    add("--runtime", choices=runtimes, default=RUNTIMES.default, help="host runs its code without a container")


def run(arguments: argparse.Namespace) -> int:
    options = ReplayOptions(
        only_failed=arguments.only_failed,
        edits=arguments.edits,
        shell=arguments.shell,
        runtime=arguments.runtime,
        imports=arguments.imports,
        allow_network=arguments.allow_network,
        allow_credentials=arguments.allow_credentials,
        secrets=arguments.secret,
        mounts={name: Path(path).expanduser().resolve() for name, path in arguments.mount},
        sources=dict(arguments.source),
        base=arguments.base,
    )
    return replay(arguments.bundle, arguments.job, arguments.config, options)
