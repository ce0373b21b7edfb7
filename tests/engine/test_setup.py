import hashlib
import json
import os
import signal
import subprocess
import sys

import docker
import pytest

from pipeline.runtimes.daemon import Daemon, listens
from pipeline.runtimes.debian import BOOTSTRAPPED, ensure_installed
from tests.engine.other_engines import ON_EACH_ENGINE
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, wait_for, write
from tests.support.users import as_user

STEP = '[steps.build]\nrun = "true"'


def test_doctor_shows_each_part_and_each_fault_with_its_fix(project, tmp_path):
    report = call(project, "doctor")
    for subject in ("engine", f"base image  {BOOTSTRAPPED}", "disk"):
        assert f"ok    {subject}" in report
    assert "cuda GPUs" in report
    assert "run `pipeline setup`" in call(project, "doctor", env={"DOCKER_HOST": f"unix://{tmp_path}/x"}, expect=3)


def test_a_docker_context_is_used_and_a_misspelt_one_is_an_error(project, engine, tmp_path):
    meta = {"Name": "mine", "Metadata": {}, "Endpoints": {"docker": {"Host": engine, "SkipTLSVerify": False}}}
    folder = f"contexts/meta/{hashlib.sha256(b'mine').hexdigest()}"
    write(tmp_path / "docker", {"config.json": '{"currentContext": "mine"}', f"{folder}/meta.json": json.dumps(meta)})
    env = {"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": "", "PIPELINE_ENGINE_DIR": str(tmp_path / "none")}
    assert project.pipeline("setup", env=env).output.splitlines()[-1].endswith(engine.removeprefix("unix://"))
    assert (
        "no Docker context 'mien'" in project.pipeline("setup", env=env | {"DOCKER_CONTEXT": "mien"}, expect=3).output
    )


def test_an_engine_on_another_machine_is_refused_before_any_connection(offline):
    output = call(
        offline.configure(STEP), "run", "build-cpu", env={"DOCKER_HOST": "tcp://engine.invalid:2375"}, expect=3
    )
    assert "is on another machine" in output


def test_without_root_it_says_what_to_run(engine):
    with as_user(4321, engine) as user:
        private = Daemon(user.root / "engine")
        env = {"PIPELINE_ENGINE_DIR": str(private.folder), "DOCKER_HOST": private.host}
        assert f"sudo {sys.executable} -m pipeline setup" in user.pipeline("setup", env=env, expect=3).output


@pytest.mark.slow
def test_the_private_engine_dies_in_a_step_comes_back_and_stops(project, private_engine):
    project.configure('[steps.build]\nrun = "echo began; sleep ${WAIT:-0}"\npass-env = ["WAIT"]\ncache = false')
    daemon = private_engine(project.run("image-cpu").step("image-cpu")["image"])
    project.env |= {"PIPELINE_ENGINE_DIR": str(daemon.folder), "DOCKER_HOST": daemon.host}
    for number in (signal.SIGKILL, signal.SIGTERM):
        process = project.start("run", "build-cpu", env={"WAIT": "600"})
        assert "began" in process.stdout.readline()
        os.kill(daemon.pid(), number)
        output = process.communicate()[0]
        assert (process.returncode, "stopped answering" in output) == (3, True), output
        wait_for(lambda: daemon.pid() is None)
        assert project.run("build-cpu").statuses["build-cpu"] == "passed"
        assert not project.containers(docker.APIClient(daemon.host, version="auto"))
    project.pipeline("setup", "--stop")
    assert "run `pipeline setup`" in project.run("build-cpu", expect=3).step("image-cpu")["reason"]
    assert project.pipeline("setup").output.splitlines()[-1] == f"DOCKER_HOST={daemon.host}"
    project.run("build-cpu")


@pytest.fixture
def empty_podman(tmp_path_factory):
    ensure_installed({"podman": "podman", "catatonit": "catatonit", "runc": "runc"})
    folder = tmp_path_factory.mktemp("podman")
    socket = folder / "s"
    settings = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\nlog_driver = "k8s-file"\n'
    write(folder, {"containers.conf": settings + '[engine]\nevents_logger = "file"\n'})
    runroot = f"/run/nox-pipeline/podman-{os.getpid()}"  # Podman takes no long path here.
    options = [
        f"--root={folder}/root",
        f"--runroot={runroot}",
        f"--tmpdir={folder}/tmp",
        "--runtime=runc",
        "--cgroup-manager=cgroupfs",
    ]
    env = os.environ | {"CONTAINERS_CONF": str(folder / "containers.conf")}
    command = ["podman", *options, "system", "service", "--time=0", f"unix://{socket}"]
    service = subprocess.Popen(command, env=env, cwd=folder)  # It leaves a file there after a kill for memory.
    try:
        wait_for(lambda: listens(str(socket)), service)
        socket.chmod(0o660)  # As Docker's is.
        yield f"unix://{socket}"
    finally:
        service.terminate()
        service.wait()
        subprocess.run(["podman", *options, "rmi", "--all", "--force"], env=env, capture_output=True)


@pytest.fixture
def podman(empty_podman, api):
    list(docker.APIClient(empty_podman, version="auto", timeout=600).load_image(api.get_image(BOOTSTRAPPED)))
    return empty_podman


ON_PODMAN = ("tests/engine", "tests/builds/test_steps.py", "tests/faults", "tests/replay/test_shell.py")
"""The tests in which engines differ most. `nox -s tests-engines` runs all on Podman."""


@pytest.mark.slow
def test_the_engine_tests_pass_on_podman(podman, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    command += ["-m", ON_EACH_ENGINE, *ON_PODMAN]
    done = subprocess.run(
        command, cwd=REPOSITORY, env=os.environ | {"DOCKER_HOST": podman}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-8000:]
