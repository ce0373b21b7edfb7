"""The script of the guide to GitLab CI, with a stand-in for GitLab."""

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


@pytest.fixture
def origin(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(project.cache))
    scripts = {f"ci/{file.name}": file.read_bytes() for file in EXAMPLES.glob("*.py")}
    return release_project(project, cells="a", test="runs-on = ['self-hosted', 'gpu']", files=scripts).root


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
