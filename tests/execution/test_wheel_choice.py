"""Several wheels of one package among a step's results."""

import sys

import pytest

from pipeline.execution.jobs import steps
from tests.support.packages import make_wheel

HERE = "py{}{}".format(*sys.version_info)
CONFIG = """
[steps.build]
run = 'cp -r dist/* "$PIPELINE_OUT"'
[steps.use]
install = ["build"]
run = "true"
"""


@pytest.fixture
def chosen(run, offline, monkeypatch):
    """The wheels that the step would install, or else why it fails."""

    def choose(*paths):
        for path in paths:
            wheel = offline.root / "dist" / path
            make_wheel(wheel.parent, "scratch", code=f"# {path}").rename(wheel)
        found, resolve = [], steps.wheelhouse.resolve
        monkeypatch.setattr(steps.wheelhouse, "resolve", lambda *given: found.extend(given[3]) or resolve(*given))
        run(offline.configure(CONFIG), "build-cpu")
        step = run(offline, "use-cpu", mode="explain")["use"]
        return step.reason if step.status == "failed" else [path.removeprefix("steps/build/") for path in found]

    return choose


def test_the_tag_that_pip_prefers_wins(chosen):
    best = f"np_a-1.0-{HERE}-none-any.whl"
    others = ["NP.A-1.0-cp27-cp27m-win32.whl", "np_a-1.0-py3-none-any.whl", "z/np_a-1.0-py3-none-win_amd64.whl"]
    assert chosen(best, *others) == [best]


@pytest.mark.parametrize(
    ("paths", "problem"),
    [
        (["np_a-1.0-py3-none-any.whl", "np_a-2.0-py3-none-any.whl"], "of different versions"),
        (["x/np_a-1.0-py3-none-any.whl", "y/np_a-1.0-py3-none-any.whl"], "more than one has the tag py3-none-any"),
        (["np_a-1.0-py3-none-win32.whl", "np_a-1.0-py2-none-any.whl"], "none has a tag"),
    ],
)
def test_where_the_tag_does_not_decide_the_step_fails(chosen, paths, problem):
    reason = chosen(*paths)
    assert all(text in reason for text in (problem, *paths))
