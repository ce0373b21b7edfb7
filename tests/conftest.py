import os
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
import jinja2
import pytest

from pipeline.storage.locks import locked
from tests.support.projects import REPOSITORY, Project

LONG = (
    "tests/analyze/test_cuda_image.py",
    "tests/builds/test_example.py::test_installed_elsewhere",
    "tests/builds/test_rocm_example.py",
    "tests/check/test_gpu_archs.py",
    "tests/check/test_real_packages.py::test_the_torch_wheel_goes_through_the_profile",
    "tests/ci/test_rehearsal.py",
    "tests/engine/test_building.py",
    "tests/engine/test_setup.py::test_the_engine_tests_pass_on_podman",
    "tests/migrations/test_backend.py::test_the_musa_target_on_a_stand_in_base",
    "tests/migrations/test_plugin.py",
    "tests/release/test_end_to_end.py",
    "tests/testing/test_real_suite.py",
    "tests/wheel/test_portable.py",
)
"""Their slow tests need large images, downloads or engines of their own, and would take `.ci/run` past an hour."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(LONG) and item.get_closest_marker("slow"):
            item.add_marker("long")
        if "engine" in item.fixturenames:
            item.add_marker("engine")


@pytest.fixture(scope="session", autouse=True)
def _clean_environment():
    """The tests behave the same on a laptop and in CI, and each process reuses the last one's bytecode."""
    with pytest.MonkeyPatch.context() as patch:
        event = ("GITHUB_REF", "GITHUB_EVENT_PATH", "CI_COMMIT_TAG")
        for name in ("GITHUB_ACTIONS", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "PYTHONDONTWRITEBYTECODE", *event):
            patch.delenv(name, raising=False)
        for name in list(os.environ):  # No test may reach the developer's own remote cache, or use their cloud keys.
            if name.startswith(("PIPELINE_REMOTE_CACHE", "AWS_", "AZURE_", "GOOGLE_", "GCE_")):
                patch.delenv(name)
        patch.setenv("PIPELINE_RETRY_SECONDS", "0")  # Four attempts, without a pause.
        patch.setenv("PIPELINE_COMPILE_POOL", f"tests {os.getpid()}")  # Other builds must not hold these up.
        yield


@pytest.fixture(scope="session", autouse=True)
def _templates_compiled_once():
    """Each test has an empty cache, and compiling our templates again would take longer than most tests do."""
    compiled, compile_template = {}, jinja2.Environment.compile

    def compile_once(environment, source, name=None, filename=None):
        if filename is None or Path(filename).parent != REPOSITORY / "templates":
            return compile_template(environment, source, name, filename)
        if (name, source) not in compiled:
            compiled[name, source] = compile_template(environment, source, name, filename)
        return compiled[name, source]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jinja2.Environment, "compile", compile_once)
        yield


@pytest.fixture(scope="session")
def engine(_clean_environment, tmp_path_factory):
    """The address of a real engine that has the shared image. Without one, tests fail: they do not skip."""
    with locked(Path(tempfile.gettempdir(), f"nox-pipeline-engine-{os.getuid()}.lock")):  # One worker builds the image.
        setup = subprocess.run(
            [sys.executable, "-m", "pipeline", "setup", "--bootstrap"], capture_output=True, text=True
        )
        assert setup.returncode == 0, setup.stdout + setup.stderr
        folder = tmp_path_factory.mktemp("shared-image")
        Project(folder / "project", folder / "cache").configure("").run("image-cpu")
    return setup.stdout.splitlines()[-1].removeprefix("DOCKER_HOST=")


@pytest.fixture(scope="session")
def api(engine):
    return docker.APIClient(engine, version="auto")


@pytest.fixture
def offline(tmp_path):
    """An empty project with its own cache, for what needs no engine: none can be reached from it."""
    return Project(tmp_path / "project", tmp_path / "cache", {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"})


@pytest.fixture
def project(engine, tmp_path):
    """An empty project with its own cache, on the real engine."""
    return Project(tmp_path / "project", tmp_path / "cache")


@pytest.fixture
def private_engine(engine, tmp_path_factory):
    """Starts engines that a test may reconfigure or kill. Each is given the named images of the usual one."""
    from pipeline.runtimes.daemon import Daemon
    from pipeline.runtimes.debian import BOOTSTRAPPED, ensure_installed
    from pipeline.storage.files import remove
    from tests.support.disks import unmount_engine_data

    started = []

    def start(*images, flags=(), env=None):
        ensure_installed({"dockerd": "docker.io"})
        started.append(daemon := Daemon(tmp_path_factory.mktemp("engine")))
        daemon.start(flags, env)
        source, target = (docker.APIClient(host, version="auto", timeout=600) for host in (engine, daemon.host))
        for image in (BOOTSTRAPPED, *images):
            list(target.load_image(source.get_image(image)))
        return daemon

    yield start
    for daemon in started:
        daemon.stop()
        if os.geteuid() == 0:
            unmount_engine_data(daemon)
            remove(daemon.folder / "data")
