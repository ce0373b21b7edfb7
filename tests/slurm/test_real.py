"""`--on slurm` on a real Slurm, whose nodes have Apptainer and no engine."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.release.support import FILES
from tests.slurm.cluster import two_nodes
from tests.support.projects import Project, commit, wait_for
from tests.support.tools import conda_program

pytestmark = pytest.mark.schedulers

CONFIG = """
[targets.cpu]
runtime = "apptainer"
[steps.build]
kind = "wheel"
[steps.test]
kind = "pytest"
install = ["build"]
shards = {shards}
workers = 1
runs-on = "gpu"
pass-env = ["SLURMD_NODENAME"]
mounts.signals = "../signals"
cache = false
[steps.publish]
kind = "publish"
needs = ["build", "test"]
[slurm]
options.gpu = ["--partition=gpu", "--gres=gpu:1"]
"""
TESTS = """
import os, time, demo, pytest

@pytest.mark.parametrize("number", range(8))
def test_answer(number):
    while os.path.exists("/pipeline/mounts/signals/wait"):
        time.sleep(0.1)
    assert os.environ.get("SLURMD_NODENAME", "gpu1") == "gpu1"
    assert demo.ANSWER == 42 or number
"""


@pytest.fixture(scope="module")
def cluster(engine, tmp_path_factory):
    """The variables of a login node. A machine with Docker has left the image in the cache that all nodes see."""
    folder = tmp_path_factory.mktemp("cluster")
    path = {"PATH": f"{os.environ['PATH']}:{conda_program('apptainer').parent}"}
    builder = Project(folder / "builder", folder / "cache", path).configure("")
    builder.run("image-cpu", "--runtime=apptainer")
    with two_nodes() as slurm:
        yield builder.env | slurm | {"DOCKER_HOST": f"unix://{folder}/no-engine"}


@pytest.fixture
def login(cluster, tmp_path):
    (tmp_path / "signals").mkdir()
    return Project(tmp_path / "project", cluster["PIPELINE_CACHE_DIR"], cluster)


def release(project, shards=4, files=None):
    commit(project.configure(CONFIG.format(shards=shards), FILES | {"tests/test_a.py": TESTS} | (files or {})).root)
    return project


def slurm(project, *argv):
    return subprocess.check_output(argv, env=os.environ | project.env, text=True)


def running_shards(project):
    time.sleep(0.5)
    return slurm(project, "squeue", "--noheader", "--partition=gpu", "--states=running", "--format=%i").split()


def test_a_release_passes_although_a_job_is_killed_and_another_is_preempted(login, tmp_path):
    (tmp_path / "signals/wait").touch()
    process = release(login).start("run", "publish", "--on", "slurm")
    wait_for(lambda: len(list(login.root.glob(".pipeline/slurm/*/tries/test-*/export"))) == 2, process, 900)
    killed, preempted = running_shards(login)
    slurm(login, "scancel", killed)
    slurm(login, "scontrol", "requeue", preempted)
    wait_for(lambda: not {killed, preempted} & {*running_shards(login)}, process)
    (tmp_path / "signals/wait").unlink()
    output = process.communicate()[0]
    print(output)
    assert process.returncode == 0
    assert re.search(r"test: test-cpu-\dof4 ended without a verdict. Try 2 of 3", output)
    assert "test-cpu: passed (8 passed; 4 shards)" in output
    assert len(list(login.root.glob(".pipeline/slurm/*/tries/test-*"))) == 6
    assert [file.name for file in login.root.glob(".pipeline/out/publish/**/*.whl")] == ["demo-1.0-py3-none-any.whl"]
    assert re.findall(r"Partition=(\w+)", slurm(login, "scontrol", "show", "jobs")).count("cpu") == 1


def test_a_failure_replays_under_docker(login, tmp_path):
    output = release(login, 2, {"demo.py": "ANSWER = 41\n"}).run("publish", "--on=slurm", expect=1).output
    print(output)
    assert not list(login.root.glob(".pipeline/out/publish/**/*.whl"))
    [bundle] = re.findall(r"to replay: pipeline repro (\S+)", output)
    subprocess.run(["git", "clone", "--quiet", login.root, tmp_path / "laptop"], check=True)
    laptop = Project(tmp_path / "laptop", tmp_path / "laptop-cache")
    replayed = laptop.pipeline("repro", login.root / bundle, f"--mount=signals={tmp_path}/signals", expect=1).output
    print(replayed)
    assert "test_answer[0]" in replayed
    [record] = laptop.root.glob(".pipeline/replay/*/runs/latest/run.json")
    assert {step["runtime"] for step in json.loads(record.read_text())["steps"] if step["name"] == "test"} == {"docker"}


def test_500_jobs_are_one_call_and_ctrl_c_cancels_them_all(login, tmp_path):
    (tmp_path / "signals/wait").touch()
    login.write({tmp_path / "bin/sbatch": f'#!/bin/sh\necho >>{tmp_path}/calls\nexec /usr/bin/sbatch "$@"\n'})
    Path(tmp_path / "bin/sbatch").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{login.env['PATH']}"}
    process = release(login, 500).start("run", "publish", "--on=slurm", env=env)
    wait_for(lambda: running_shards(login), process, 900)
    assert len(slurm(login, "squeue", "--noheader", "--array", "--partition=gpu").splitlines()) > 490
    assert (tmp_path / "calls").read_text().count("\n") == 2  # The build, and the shards.
    process.send_signal(signal.SIGINT)
    assert "all jobs are cancelled" in process.communicate()[0]
    assert process.returncode == 130
    wait_for(lambda: time.sleep(0.5) or not slurm(login, "squeue", "--noheader"), seconds=90)
