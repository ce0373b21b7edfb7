"""The scripts of the guide to GitLab CI and Slurm, with stand-ins for both."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.ci.releasing import release_project
from tests.support.projects import REPOSITORY, git

pytestmark = pytest.mark.schedulers

EXAMPLES = REPOSITORY / "examples/other-ci"
WHEEL = b"demo-1.0+a-py3-none-any.whl"
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do
  case $1 in --chdir=*) cd "${1#*=}";; --output=*) exec >"${1#*=}" 2>&1;; --gpus=*) echo "$1";; esac
  shift
done
exec "$@"
"""


@pytest.fixture
def origin(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(project.cache))
    scripts = {f"ci/{file.name}": file.read_bytes() for file in EXAMPLES.glob("*.py")}
    return release_project(project, cells="a", test="runs-on = ['self-hosted', 'gpu']", files=scripts).root


def test_slurm(origin, tmp_path, monkeypatch):
    (srun := tmp_path / "bin/srun").parent.mkdir()
    srun.write_text(SRUN)
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{srun.parent}:{os.environ['PATH']}")
    subprocess.run([sys.executable, "ci/slurm_jobs.py", "--event", "release"], cwd=origin, check=True)
    (work,) = origin.glob(".pipeline/slurm-*")
    with_gpu = sorted(log.stem for log in work.glob("clones/*.log") if "--gpus=1" in log.read_text())
    assert with_gpu == ["test-cpu-a-1of2", "test-cpu-a-2of2"]
    assert WHEEL in (work / "jobs/publish/results.tar").read_bytes()


def test_gitlab(origin, tmp_path):
    artifacts = {}

    def run(name, job, fetched):
        git(tmp_path, "clone", origin, clone := tmp_path / name)
        for folder, path in (each for other in fetched for each in artifacts[other]):
            shutil.copytree(folder / path, clone / path, dirs_exist_ok=True)
        env = os.environ | {"EVENT": "release"}
        subprocess.run(["bash", "-ec", "\n".join(job["script"])], cwd=clone, env=env, check=True)
        artifacts[name] = [(clone, path) for path in job["artifacts"]["paths"]]

    parent = yaml.load((EXAMPLES / "gitlab-ci.yml").read_text(), yaml.BaseLoader)
    run("plan", parent["plan"], [])
    child = yaml.safe_load((tmp_path / "plan" / parent["jobs"]["trigger"]["include"][0]["artifact"]).read_text())
    for stage in child["stages"]:
        earlier = list(artifacts)[1:]
        for name, job in child.items():
            if isinstance(job, dict) and job.get("stage") == stage:
                run(name, job, [need["job"] for need in job.get("needs", ())] or job.get("dependencies", earlier))
    assert list(artifacts)[-2:] == ["gate", "job publish"]
    assert child["job test-cpu-a-2of2"]["tags"] == ["gpu"]
    assert "tags" not in child["job cpu-a"]
    assert WHEEL in (tmp_path / "job publish/.pipeline/ci/published/publish/results.tar").read_bytes()
