"""Run the shorter engine tests on engines that the machine does not have. It needs root, on Debian 12.

python -m tests.engine.other_engines [--engine NAME]... [PYTEST ARGUMENTS]

Each engine has its own data folder and socket, and adds no network interface, route or firewall rule.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import docker

from pipeline.runtimes.daemon import SYSTEM_PATH, Daemon, listens
from pipeline.runtimes.debian import BOOTSTRAPPED, ensure_installed
from tests.support.projects import REPOSITORY, wait_for, write

ON_EACH_ENGINE = "engine and (each_engine or not slow) and not schedulers and not torch and not images"
_UNSTABLE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} sid main\n"
_USER = 4322
_LIMIT_MEMORY = (
    "tests/builds/test_steps.py::test_each_failure_is_reported_as_what_it_is",
    "tests/testing/test_pytest_faults.py::test_each_fault_is_pinned_on_its_test_and_the_rest_continue",
)


@dataclass(frozen=True)
class Started:
    host: str
    prefix: list[str] = field(default_factory=list)
    """What runs the tests as the engine's user."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The tests that cannot run on it, each with the reason."""


def _unpack_from_unstable(folder, *packages):
    """Fetch packages of Debian's unstable suite with an apt that has its own lists. Nothing is installed."""
    mirrors = subprocess.check_output(["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"], text=True)
    write(folder, {"sources.list": _UNSTABLE.format(mirror=mirrors.split()[0])})
    (folder / "lists/partial").mkdir(parents=True)
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    apt = [
        "apt-get",
        "-qq",
        "-oAcquire::Languages=none",
        *(f"-oDir::{key}={folder / to}" for key, to in places.items()),
    ]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "-oAPT::Sandbox::User=root", "download", *packages], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


@contextmanager
def current_docker(folder):
    """Docker 28 or newer with the containerd image store, and with the low soft limit on open files of Docker 29."""
    ensure_installed({"dockerd": "docker.io"})  # For runc and docker-init.
    _unpack_from_unstable(programs := folder / "programs", "docker.io", "containerd")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    settings = {
        "features": {"containerd-snapshotter": True},
        "default-ulimits": {"nofile": {"Name": "nofile", "Soft": 1024, "Hard": hard}},
    }
    write(folder, {"engine/daemon.json": json.dumps(settings)})
    daemon = Daemon(folder / "engine")
    daemon.start(env={"PATH": f"{programs}/usr/sbin:{programs}/usr/bin:{SYSTEM_PATH}"})
    try:
        info = docker.APIClient(daemon.host, version="auto").info()
        assert int(info["ServerVersion"].split(".")[0]) >= 28, info
        assert "io.containerd.snapshotter.v1" in str(info["DriverStatus"]), info
        yield Started(daemon.host)
    finally:
        daemon.stop()


def _as_new_user(folder):
    """A command prefix. The user and its subordinate ids exist only in the command's own mount namespace."""
    entries = {
        "passwd": Path("/etc/passwd").read_text() + f"rootless:x:{_USER}:{_USER}::{folder}/home:/bin/bash\n",
        "subuid": "rootless:1000000:65536\n",
        "subgid": "rootless:1000000:65536\n",
    }
    write(folder / "etc", entries)
    mounts = "".join(f'mount --bind "$0/{name}" /etc/{name}; ' for name in entries)
    variables = [f"HOME={folder}/home", f"XDG_RUNTIME_DIR={folder}/run", "USER=rootless", "LOGNAME=rootless"]
    private = ["unshare", "--mount", "--propagation=slave", "sh", "-ec", f'{mounts}exec "$@"', str(folder / "etc")]
    return [*private, "env", *variables, "setpriv", f"--reuid={_USER}", f"--regid={_USER}", "--clear-groups"]


@contextmanager
def rootless_podman(folder):
    """The distribution's Podman, run by a user who is not root. The tests run as that user too."""
    ensure_installed({"podman": "podman", "catatonit": "catatonit", "runc": "runc", "newuidmap": "uidmap"})
    settings = """
        [containers]
        default_ulimits = []
        log_driver = "k8s-file"
        [engine]
        events_logger = "file"
        cgroup_manager = "cgroupfs"
        runtime = "runc"
    """
    write(folder / "home", {".config/containers/containers.conf": settings, ".gitconfig": "[safe]\ndirectory = *\n"})
    (folder / "run").mkdir(mode=0o700)
    subprocess.run(["chown", "-R", f"{_USER}:{_USER}", folder], check=True)
    user, socket = _as_new_user(folder), folder / "run/podman.sock"
    command = [*user, "podman", "--storage-driver=overlay", "system", "service", "--time=0", f"unix://{socket}"]
    service = subprocess.Popen(command, cwd=folder, env=os.environ | {"PATH": SYSTEM_PATH})
    try:
        wait_for(lambda: listens(socket), service)
        info = docker.APIClient(f"unix://{socket}", version="auto").info()
        assert info["Rootless"], info
        left_out = dict.fromkeys(_LIMIT_MEMORY, "this engine has no cgroup with which to limit a container's memory")
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]  # Our Python may lie under /root.
        yield Started(f"unix://{socket}", [*user, *reading], left_out)
    finally:
        service.terminate()
        service.wait()
        with suppress(OSError):  # This process keeps the user namespace alive.
            os.kill(int((folder / "run/libpod/tmp/pause.pid").read_text()), signal.SIGTERM)


ENGINES = {"current-docker": current_docker, "rootless-podman": rootless_podman}


def _passes_on(name, usual, arguments):
    folder = Path(tempfile.mkdtemp(prefix="engine-"))
    folder.chmod(0o755)
    try:
        with ENGINES[name](folder) as engine:
            api = docker.APIClient(engine.host, version="auto", timeout=600)
            list(api.load_image(usual.get_image(BOOTSTRAPPED)))
            print(f"{name}: version {api.info()['ServerVersion']} at {engine.host}", flush=True)
            env = os.environ | {"DOCKER_HOST": engine.host}
            pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
            for test, reason in engine.left_out.items():
                print(f"left out, because {reason}: {test}", flush=True)
                pytest.append(f"--deselect={test}")
            command = [*engine.prefix, *pytest, "-m", ON_EACH_ENGINE, *arguments]
            return subprocess.run(command, cwd=REPOSITORY, env=env).returncode == 0
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--engine", action="append", choices=ENGINES, help="default: all of them")
    chosen, arguments = parser.parse_known_args()
    if os.geteuid() != 0:
        parser.error("starting the engines needs root")
    setup = subprocess.check_output([sys.executable, "-m", "pipeline", "setup", "--bootstrap"], text=True)
    usual = docker.APIClient(setup.splitlines()[-1].removeprefix("DOCKER_HOST="), version="auto", timeout=600)
    results = {name: _passes_on(name, usual, arguments) for name in chosen.engine or ENGINES}
    for name, passed in results.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
