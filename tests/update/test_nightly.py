"""The workflow's `update` job, in a rehearsal with a real engine."""

import pytest

from tests.ci.actions import Rehearsal
from tests.support.diffs import diff
from tests.support.projects import commit, git


@pytest.mark.slow
def test_the_schedule_leaves_a_patch_file_and_a_summary(project, tmp_path):
    old, new = (commit(tmp_path / "up", {"a": f"{first}\n2\n3\n"}) for first in ("1", "one"))
    config = f"""
        [sources.up]
        url = "{tmp_path / "up"}"
        ref = "{old}"
        patches = "patches"
        [steps.build]
        run = "grep -q ours $PIPELINE_SOURCE_UP/a"
        [ci]
        nightly = {{ cron = "0 3 * * *", update = "ci-cpu" }}
    """
    files = {
        "noxfile.py": "import pipeline\npipeline.register()\n",
        "patches/1.patch": diff("a", "1\n2\n3\n", "1\n2\nours\n"),
    }
    commit(project.configure(config, files).root)
    project.pipeline("workflow")
    commit(project.root)
    github = Rehearsal(project.root, tmp_path / "github")
    assert github.start("main", "push").run("plan", "update") == "skipped"
    assert github.start("main", "schedule").run("plan", "update") == "success", github.logs()
    assert '"bootstrap":false' in github.needs["plan"]["outputs"]["build"]
    assert "up: updated" in (github.jobs["update"].folder / "summary").read_text()
    git(project.root, "apply", github.artifacts / "pipeline-update/update.patch")
    assert f"({new[:12]})\n  applies  patches/1.patch" in project.pipeline("patches", "check").output
