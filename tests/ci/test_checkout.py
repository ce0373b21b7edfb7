"""What a job's git can reach. A server on loopback that wants a token stands in for GitHub."""

import os
import subprocess

import pytest
import yaml

from pipeline.common.progress import Progress
from pipeline.sources.rebase import rebase
from tests.ci.expressions import expand, github
from tests.ci.test_workflow import FILE, step
from tests.support.inprocess import call
from tests.support.projects import commit, git
from tests.support.servers import serving
from tests.support.tools import conda_program

TOKEN = "made-up-token-7f3a"


@pytest.fixture
def server(tmp_path):
    """It has the repository `private.git`."""
    commit(tmp_path / "served/private.git", {"private.h": ""})
    with serving(tmp_path / "served", login=f"x-access-token:{TOKEN}") as running:
        yield running


def environment_of_plan(project, server, temp, run):
    """Writes the workflow, runs its step that sets up git, and returns the variables of the step that plans."""
    call(project, "workflow")
    job = yaml.safe_load((project.root / FILE).read_text())["jobs"]["plan"]
    env = {"RUNNER_TEMP": str(temp), "HOME": str(temp), "GITHUB_SERVER_URL": server.url, "GIT_SSH_COMMAND": "false"}
    subprocess.run(["bash", "-ec", step(job, "Let git")["run"]], cwd=project.root, env=os.environ | env, check=True)
    return env | expand(step(job, "Resolve")["env"], run | {"runner": {"temp": temp}})


def test_a_pull_request_gets_a_submodule_with_an_ssh_url(offline, server, tmp_path):
    url = f"ssh://git@127.0.0.1:{server.server_port}/private.git"
    files = {"noxfile.py": "", ".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {url}\n'}
    git(offline.configure("steps.a.run = ''", files).root, "clone", tmp_path / "served/private.git", "lib")
    commit(offline.root)
    flags, run = ("matrix", "--rebase-onto", "main"), {"github": github("pull_request") | {"token": TOKEN}}
    call(offline, *flags, env={"GIT_SSH_COMMAND": "false"}, expect=3)
    assert "is empty" not in call(offline, *flags, env=environment_of_plan(offline, server, tmp_path, run))
    assert server.requests


def test_a_private_upstream_is_fetched_with_the_token_which_is_stored_nowhere(offline, server, tmp_path):
    config = f"ci.git-token = 'UPSTREAM'\nsources.lib.url = '{server.url}/private.git'\nsteps.a.run = ''"
    commit(offline.configure(config, {"noxfile.py": ""}).root)
    run = {"github": github("push")}
    call(offline, "matrix", env=environment_of_plan(offline, server, tmp_path, run), expect=3)
    env = environment_of_plan(offline, server, tmp_path, run | {"secrets": {"UPSTREAM": TOKEN}})
    assert git(tmp_path / "served/private.git", "rev-parse", "HEAD") in call(offline, "matrix", env=env)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []


def test_a_pull_request_has_the_content_of_lfs_files_also_of_those_that_the_base_changed(
    offline, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{conda_program('git-lfs').parent}:{os.environ['PATH']}")
    commit(origin := offline.configure("steps.a.run = ''", {"noxfile.py": ""}).root)
    git(origin, "lfs", "install", "--local")
    commit(origin, {".gitattributes": "*.bin filter=lfs -text\n", "same.bin": "same", "changed.bin": "old"})
    call(offline, "workflow")
    assert yaml.safe_load((origin / FILE).read_text())["jobs"]["build"]["steps"][0]["with"]["lfs"] is True

    git(tmp_path, "clone", origin.as_uri(), clone := tmp_path / "clone")
    git(clone, "lfs", "install", "--local")  # As actions/checkout does.
    git(clone, "lfs", "pull")
    commit(origin, {"changed.bin": "new"})
    git(clone, "fetch")
    copy, _ = rebase(clone, "origin/main", tmp_path / "copy", Progress())
    assert [(copy / name).read_text() for name in ("same.bin", "changed.bin")] == ["same", "new"]
