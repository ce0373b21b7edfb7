"""What `targets`, labels and a manual run make of a workflow run."""

import pytest

from pipeline.ci.matrix import STAGES
from tests.ci.test_matrix import matrix
from tests.support.inprocess import call

CONFIG = """
[targets.cpu]
matrix.python = ["3.11", "3.12"]
[targets.cuda]
device = "cuda"
matrix.python = ["3.11", "3.12"]
[options]
debug = false
[steps]
build.run = "true"
soak = { run = "true", default = false }
publish = { kind = "publish", needs = ["build"] }
[ci]
"""
LABELS = """
pull-request = { select = { target = "cpu", python = "3.12" }, flags = ["--without-gpu"] }
labels."ci/gpu" = { sessions = "ci-cuda", flags = [] }
labels.old = { select.python = "3.11" }
labels.soak = { sessions = "soak-cuda", select.python = "3.11" }
"""


def steps(found):
    return {step for stage in STAGES for job in found[stage] for step in job["steps"]}


@pytest.mark.parametrize(
    ("labels", "added"),
    [
        ([], []),
        (["ci/gpu"], ["build-cuda-py3.12"]),
        (["old"], ["build-cpu-py3.11"]),
        (["soak"], ["soak-cuda-py3.11"]),
        (["old", "ci/gpu"], ["build-cpu-py3.11", "build-cuda-py3.12"]),
    ],
)
def test_a_label_adds_its_sessions_or_cells_and_no_others(offline, labels, added):
    found = matrix(offline.configure(CONFIG + LABELS), "--event=pull-request", *(f"--label={each}" for each in labels))
    assert steps(found) == {"build-cpu-py3.12", *added}
    assert ("--without-gpu" in found["build"][0]["command"]) == ("ci/gpu" not in labels)


def test_a_manual_run_chooses_sessions_cells_and_options(offline):
    found = matrix(offline.configure(CONFIG), "--session=soak-cuda", "--select=python=3.11", "--set=debug=true")
    assert [job["command"] for job in found["build"]] == ["nox -s soak-cuda-py3.11 -- --set debug=true"]


def test_neither_a_label_nor_a_manual_run_publishes(offline):
    assert "publish publishes" in call(offline.configure(CONFIG), "matrix", "--session=publish", expect=2)
    offline.configure(f"{CONFIG}labels.ship.sessions = 'publish'", {"noxfile.py": ""})
    assert 'ci.labels."ship"' in call(offline, "workflow", expect=2)


def test_a_release_keeps_to_targets_and_is_not_narrowed_unawares(offline):
    def release(keys):
        return offline.configure(f"{CONFIG}targets = 'cpu'\nrelease = {{ {keys} }}", {"noxfile.py": ""})

    assert "`targets` under [ci], publish would publish only a part" in call(release(""), "workflow", expect=2)
    narrowed = matrix(release("flags = ['--publish-despite=narrowed']"), "--event=release")
    assert steps(narrowed) == {"build-cpu-py3.11", "build-cpu-py3.12", "publish"}
    assert "--select target=cpu" in narrowed["publish"][0]["command"]
    output = call(release("sessions = ['ci-cuda', 'publish']"), "matrix", "--event=release")
    assert "ci-cuda is beyond `targets`" in output
    assert "build-cuda-py3.11" in output


def test_a_glob_keeps_to_targets_and_a_name_goes_beyond_them(offline):
    for session, beyond in (("build-*", set()), ("soak-cuda-py3.11", {"soak-cuda-py3.11"})):
        offline.configure(f"{CONFIG}targets = 'cpu'\nnightly = {{ cron = '0 3 * * *', sessions = '{session}' }}")
        assert steps(matrix(offline, "--event=nightly")) == {"build-cpu-py3.11", "build-cpu-py3.12", *beyond}
