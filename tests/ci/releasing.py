"""A small project that releases: an sdist, a wheel from it for each cell, two shards of tests, and a publish step."""

from tests.release.support import FILES
from tests.support.inprocess import call
from tests.support.projects import commit

TESTS = """
import demo

def test_answer():
    assert demo.ANSWER == 42

def test_name():
    assert demo.__name__ == "demo"
"""


def release_project(project, ci="", *, cells=("a", "b"), test="", publish="", files=None):
    """`ci`, `test` and `publish` are more keys for those tables. It is committed with its workflow."""
    config = f"""
        [targets.cpu]
        matrix.flavor = {list(cells)}
        [steps.sdist]
        kind = "sdist"
        [steps.build]
        kind = "wheel"
        from-sdist = "sdist"
        env.LABEL = "+{{{{ matrix.flavor }}}}"
        [steps.test]
        kind = "pytest"
        install = ["build"]
        shards = 2
        workers = 1
        {test}
        [steps.publish]
        kind = "publish"
        needs = ["build", "sdist", "test"]
        {publish}
        [ci]
        release = {{ tags = ["v*"], sessions = ["publish"] }}
        {ci}
    """
    own = {"noxfile.py": "import pipeline\npipeline.register()\n", ".gitignore": "__pycache__\n.nox\n"}
    commit(project.configure(config, FILES | own | {"tests/test_demo.py": TESTS} | (files or {})).root)
    call(project, "workflow")
    commit(project.root)
    return project
