"""The rehearsal of a tag, a fork's pull request and a nightly run, with a real engine and a real package index."""

import json
import os

import pytest

from tests.ci.actions import Rehearsal
from tests.ci.releasing import release_project
from tests.release.support import LOGIN, RELEASED, package_index
from tests.support.projects import commit, git

pytestmark = pytest.mark.slow

SHARDS = [f"test-cpu-{cell}-{index}of2" for cell in "ab" for index in (1, 2)]
FAILS_ON_DEMAND = """
import os

def test_it():
    assert os.environ["PIPELINE_MATRIX_FLAVOR"] == "a" or not os.listdir(os.environ["PIPELINE_MOUNT_LAB"])
"""


def test_a_tag_publishes_every_cell_but_not_after_one_failed_shard(project, tmp_path):
    (tmp_path / "lab").mkdir()
    (fault := tmp_path / "lab/down").touch()
    with package_index(index := tmp_path / "index") as url:
        release_project(
            project,
            test=f"cache = false\nmounts.lab = '{fault.parent}'",  # Shards must agree on a cached step's mounts.
            publish=f"url = '{url}'",
            files={"tests/test_lab.py": FAILS_ON_DEMAND},
        )
        git(project.root, "tag", "v1.0")
        github = Rehearsal(project.root, tmp_path / "github", LOGIN)
        results = github.start("v1.0").run_all()
        assert list(github.jobs) == ["plan", "sdist", "cpu-a", "cpu-b", *SHARDS, "gate"], github.logs()
        (failed,) = (shard for shard in SHARDS if not github.jobs[shard].passed)
        assert (results["gate"], results["publish"]) == ("failure", "skipped")

        github.needs["gate"]["result"] = "success"  # The step refuses too, should someone loosen the workflow.
        assert github.run("publish") == "failure"
        assert "did not pass, or its export is missing" in github.jobs["publish"].log, github.logs()
        assert os.listdir(index) == []

        fault.unlink()
        assert github.run("test", "gate", "publish", only=failed) == "success", github.logs()
        assert sorted(os.listdir(index)) == RELEASED
    privileged = {name for name, job in github.jobs.items() if job.environment or "id-token" in job.permissions}
    assert (privileged, github.jobs["publish"].environment) == ({"publish"}, "release")
    assert not list((tmp_path / "github").glob("caches/pipeline-build*"))


def test_a_forks_pull_request_waits_for_approval_and_the_night_runs_every_cell(project, tmp_path):
    config = """
        [targets.cpu]
        matrix.flavor = ["a", "b"]
        [steps.build]
        run = "true"
        [steps.bench]
        needs = ["build"]
        runs-on = ["self-hosted", "gpu"]
        when = "matrix.flavor == 'b'"
        run = "true"
        [ci]
        paths-ignore = ["docs/**"]
        pull-request.select.flavor = "b"
        nightly = { cron = "0 3 * * *", flags = ["--no-cache"] }
    """
    (remote := tmp_path / "remote").mkdir()
    config += f"    [cache]\n        remote = '{remote.as_uri()}'"
    commit(project.configure(config, {"noxfile.py": "import pipeline\npipeline.register()\n"}).root)
    project.pipeline("workflow")
    commit(project.root)
    for branch, file in (("code", "a.py"), ("docs", "docs/a.md")):
        git(project.root, "checkout", "-b", branch, "main")
        commit(project.root, {file: ""})
    github = Rehearsal(project.root, tmp_path / "github")

    def gate(*arguments, **details):
        return github.start(*arguments, **details).run_all()["gate"], list(github.jobs)

    assert gate("docs", "pull_request", base="main", fork=True) == ("success", ["plan", "gate"]), github.logs()
    assert gate("code", "pull_request", base="main", fork=True) == ("failure", ["plan", "cpu-b", "gate"])
    assert "own runners: bench-cpu-b" in (github.jobs["gate"].folder / "summary").read_text(), github.logs()
    approved = gate("code", "pull_request", base="main", fork=True, added=f"approved-{github.github['sha']}")
    assert approved == ("success", ["plan", "cpu-b", "bench-cpu-b", "gate"]), github.logs()
    assert github.jobs["bench-cpu-b"].runner == ["self-hosted", "gpu"]
    assert os.listdir(remote) == []

    assert gate("main", "schedule") == ("success", ["plan", "cpu-a", "cpu-b", "bench-cpu-b", "gate"]), github.logs()
    record = json.loads((github.artifacts / "pipeline-run-cpu-b/run.json").read_text())
    assert next(step["status"] for step in record["steps"] if step["name"] == "build") == "passed"
    assert os.listdir(remote)


def test_a_change_to_one_of_two_packages_starts_no_job_for_the_other(project, tmp_path):
    config = """
        ci.pull-request.only-affected = true
        steps.build-a = { inputs = ["a"], run = "true" }
        steps.build-b = { inputs = ["b"], run = "true" }
        steps.test-a = { kind = "pytest", inputs = ["a"], needs = ["build-a"], workers = 1 }
        steps.test-b = { kind = "pytest", inputs = ["b"], needs = ["build-b"], workers = 1, mounts.lab = "LAB" }
    """
    tests = (
        "import os\ndef test_first(): pass\ndef test_lab(): assert not os.listdir(os.environ['PIPELINE_MOUNT_LAB'])\n"
    )
    files = {"noxfile.py": "import pipeline\npipeline.register()\n", "a/test_a.py": "", "b/test_b.py": tests}
    (tmp_path / "lab").mkdir()
    (fault := tmp_path / "lab/down").touch()
    commit(project.configure(config.replace("LAB", str(fault.parent)), files).root)
    project.pipeline("workflow")
    commit(project.root)
    git(project.root, "checkout", "-b", "topic")
    commit(project.root, {"b/new.py": ""})
    github = Rehearsal(project.root, tmp_path / "github")

    assert github.start("topic", "pull_request", base="main").run_all()["gate"] == "failure"
    assert list(github.jobs) == ["plan", "cpu", "test-b-cpu", "gate"], github.logs()
    assert "build-a" not in github.jobs["cpu"].log
    assert "test-a-cpu: skipped (the pull request changes none of its inputs)" in github.jobs["gate"].log, github.logs()
    (saved,) = github.folder.glob("caches/pipeline-durations-*/test-durations.json")
    assert json.loads(saved.read_text())["steps"]["test-b"]["cpu"]["failed"] == ["b/test_b.py::test_lab"]

    fault.unlink()  # As "Re-run failed jobs" does, this leaves the plan and the build as they are.
    assert github.run("test", "gate", only="test-b-cpu") == "success", github.logs()
    assert not list(github.folder.glob("caches/pipeline-history-*"))
    assert github.start("topic", "pull_request", base="main", added="bug").run_all()["gate"] == "success", github.logs()
    assert list(github.jobs) == ["plan", "gate"]

    fault.touch()  # The same commit fails later, as after reopening. A label must not bring the old pass back.
    for added in (None, "bug"):
        assert github.start("topic", "pull_request", base="main", added=added).run_all()["gate"] == "failure"
        assert not github.jobs["test-b-cpu"].passed
