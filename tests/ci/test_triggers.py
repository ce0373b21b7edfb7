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


def test_no_label_loses_its_gpu_tests_to_other_flags(offline):
    config = CONFIG.replace("[ci]", "test = { kind = 'pytest', gpus = 1 }\n[ci]") + "labels.gpu.sessions = 'ci-cuda'\n"
    without = "flags = ['--without-gpu']\n"
    offline.configure(f"{config}pull-request.{without}", {"noxfile.py": ""})
    assert "Give it `flags = []`" in call(offline, "workflow", expect=2)
    for more, runs in [
        (f"pull-request.{without}labels.gpu.flags = []", True),
        (f"pull-request.{without}labels.gpu.{without}", False),
        (without, False),
    ]:
        offline.configure(f"{config}labels.other.{without}{more}")
        found = matrix(offline, "--event=pull-request", "--label=gpu", "--label=other")
        assert ("test-cuda-py3.12" in steps(found)) == runs


@pytest.mark.parametrize("flag", ["--set=debug=", "--pin=up=", "--runtime="])
def test_two_labels_that_want_different_values_do_not_run_as_one(offline, flag):
    values = ("host", "docker") if "runtime" in flag else ("true", "false")
    labels = "".join(f"labels.{name}.flags = ['{flag}{value}']\n" for name, value in zip("ab", values, strict=True))
    offline.configure(f"sources.up.url = '../up'\n{CONFIG}{labels}")
    assert "labels a and b differ" in call(
        offline, "matrix", "--event=pull-request", "--label=a", "--label=b", expect=2
    )


def test_a_releases_own_scripts_wait_for_the_gate_and_no_manual_run_starts_them(offline):
    scripts = """
sdist = { once = true, default = false, run = "true" }
wheel = { needs = ["sdist"], run = "true" }
upload = { once = true, default = false, needs = ["wheel"], run = "true" }
announce = { once = true, default = false, needs = ["upload"], run = "true" }
[ci]
release.sessions = ["sdist", "upload", "announce"]
"""
    offline.configure(CONFIG.replace("[ci]", scripts))
    assert [job["steps"] for job in matrix(offline, "--event=release")["publish"]] == [["upload", "announce"]]
    assert "upload publishes" in call(offline, "matrix", "--session=announce", expect=2)
    assert "sdist" in steps(matrix(offline, "--session=wheel-cpu"))


def test_a_manual_run_chooses_sessions_cells_and_options(offline):
    found = matrix(offline.configure(CONFIG), "--session=soak-cuda", "--select=python=3.11", "--set=debug=true")
    assert [job["command"] for job in found["build"]] == ["nox -s soak-cuda-py3.11 -- --set debug=true"]
    assert "error: --select: python is never '2.7'" in call(offline, "matrix", "--select=python=2.7", expect=2)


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
