"""The Debian parts of `pipeline setup`: installing the engine, and making a base image without a registry."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.model.trees import digest_of
from pipeline.runtimes.daemon import SYSTEM_PATH
from pipeline.storage.locks import locked

_RECIPE = ("--variant=minbase", "--include=ca-certificates", "--dpkgopt=force-unsafe-io", "bookworm")

BOOTSTRAPPED_REPOSITORY = "nox-pipeline-base"
BOOTSTRAPPED = f"{BOOTSTRAPPED_REPOSITORY}:bookworm-{digest_of([_RECIPE, platform.machine()])[:12]}"
"""The tag is the hash of the recipe, which is how a lock file pins this base."""
DEFAULT_BASE = "debian:bookworm-slim"


def require_root(purpose: str, *flags: str) -> None:
    if os.geteuid() != 0:
        command = shlex.join(["sudo", sys.executable, "-m", "pipeline", "setup", *flags])
        raise MachineError(f"{purpose} needs root. Run this, then try again:\n  {command}")


def ensure_installed(packages: Mapping[str, str]) -> None:
    """`packages` maps a program or file to the package that provides it. Installs those that are missing."""
    # `apt-get update` does not wait for another one, and a package that is being unpacked looks installed.
    with locked(Path("/run/nox-pipeline/apt.lock")) if os.geteuid() == 0 else nullcontext():
        _install_missing(packages)


def _install_missing(packages: Mapping[str, str]) -> None:
    missing = [
        name for file, name in packages.items() if not (os.path.exists(file) or shutil.which(file, path=SYSTEM_PATH))
    ]
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise MachineError(f"this machine has no apt-get. Install {', '.join(missing)}, then run `pipeline setup`.")
    print(f"Installing the distribution's packages: {' '.join(missing)}", flush=True)
    # These variables keep the package from starting the system's engine, which would rewrite the firewall.
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "SYSTEMD_OFFLINE": "1", "RUNLEVEL": "1"}
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Acquire::Retries=3"]
    _run([*apt, "update"], env, check=False)  # One broken third-party list need not stop the installation.
    _run([*apt, "install", "-y", "--no-install-recommends", *missing], env)


def bootstrap(archive: Path, mirror: str | None) -> None:
    """Write a minimal Debian as a tar file."""
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    ensure_installed({"mmdebstrap": "mmdebstrap", keyring: "debian-archive-keyring"})
    print("Bootstrapping a Debian base image", flush=True)
    options = ["--quiet", '--aptopt=Acquire::Retries "3"']
    _run(["mmdebstrap", *options, *_RECIPE, str(archive), *([mirror] if mirror else [])], os.environ)


def _run(command: list[str], env: Mapping[str, str], *, check: bool = True) -> None:
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    if check and done.returncode:
        raise MachineError(f"{command[0]} failed:\n" + "\n".join(done.stdout.splitlines()[-15:]))
