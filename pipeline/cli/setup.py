"""`pipeline setup`: find an engine, or install and start a private one."""

import argparse
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pipeline.runtimes import debian
from pipeline.runtimes.daemon import Daemon
from pipeline.runtimes.docker.engine import Engine, NoEngine, connect, named_engine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bootstrap", action="store_true", help="also make the base image for an existing engine")
    parser.add_argument("--mirror", metavar="URL", help="the Debian mirror to bootstrap from")
    parser.add_argument("--stop", action="store_true", help="stop the private engine")


def run(arguments: argparse.Namespace) -> int:
    private = Daemon.default()
    if arguments.stop:
        if private.enabled or private.running:
            debian.require_root("Stopping the private engine", "--stop")
        print("The private engine is stopped." if private.stop() else "The private engine is not running.")
        return 0
    engine = _find_or_start(private)
    if (arguments.bootstrap or engine.host == private.host) and not engine.find_image(debian.BOOTSTRAPPED):
        debian.require_root("Bootstrapping a base image", "--bootstrap")
        with tempfile.TemporaryDirectory() as folder:
            debian.bootstrap(archive := Path(folder, "base.tar"), arguments.mirror)
            engine.import_image(archive, debian.BOOTSTRAPPED)
    print(f"DOCKER_HOST={engine.host}")
    return 0


def _find_or_start(private: Daemon) -> Engine:
    named = named_engine()
    if named and named[0] != private.host:
        return connect()
    if not (named or private.enabled):
        with suppress(NoEngine):
            return connect()
    if not private.running:
        debian.require_root("No container engine answers, and starting one")
        debian.ensure_installed({"dockerd": "docker.io"})
        print(f"Starting a private engine in {private.folder}", flush=True)
    if os.geteuid() == 0:
        private.start()
    return Engine(private.host)
