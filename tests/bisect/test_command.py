"""`pipeline bisect` on the host runtime, in the tests' own Python."""

import re
import signal
import sys

import pytest

from pipeline.bisect.journal import Journal
from pipeline.common.errors import MachineError
from pipeline.execution.recording.recorder import Recorder
from pipeline.model.record import BuiltImage
from pipeline.runtimes.host import HostRuntime
from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git

STEPS = """
[steps.build]
run = 'cp {0}/state $PIPELINE_OUT; ! grep -q broken {0}/state'
[steps.test]
needs = ["build"]
sources = []
run = '! grep -q bad $PIPELINE_STEP_BUILD/state'
"""
UPSTREAM = '[sources.up]\nurl = "../up"\nref = "v1"\n' + STEPS.format("$PIPELINE_SOURCE_UP")
BISECT = ("bisect", "--runtime=host", "--runs=1")


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """Whether the machine fails in each of the next runs."""
    planned = []

    def image(*_, **__):
        if planned and planned.pop(0):
            raise MachineError("the engine is gone")
        return BuiltImage(tag="", id=sys.prefix, base=""), False

    monkeypatch.setattr(HostRuntime, "image", image)
    return planned


def history(folder, *states):
    commits = [commit(folder, {"state": f"{state} {n}"}, f"Make it {state}") for n, state in enumerate(states)]
    git(folder, "tag", "v1", commits[0])
    return commits


def in_project(project, *states, steps=None):
    return history(project.configure(steps or STEPS.format(".").replace("sources = []", "")).root, *states)


def test_an_upstream_is_searched_from_the_projects_commit_and_a_stopped_search_resumes(offline, tmp_path, faults):
    commits = history(tmp_path / "up", "fine", "fine", "bad", "bad")
    offline.configure(UPSTREAM)
    faults += [False, True, False, True, True, True, True]
    stopped = call(offline, *BISECT, "test-cpu", "--source", "up", expect=3)
    assert stopped.count("failed, trying again") == 4
    assert "The same command resumes" in stopped
    output = call(offline, *BISECT, "test-cpu", "--source", "up")
    assert "resuming after 2 runs" in output
    assert "checking the end" not in output
    subject, _, bundle, _, last = output.splitlines()[-5:]
    assert (subject, last) == (f"first bad commit: {commits[2][:12]} Make it bad", commits[2])
    assert (offline.root / bundle.removeprefix("bundle: ")).is_file()
    assert not (offline.root / ".pipeline/out").exists()
    call(offline, "clean")
    assert not (offline.root / ".pipeline/bisect").exists()


@pytest.mark.parametrize(("owner", "method"), [(Recorder, "save"), (Journal, "add")])
def test_a_background_job_stops_on_a_signal_at_the_end_of_a_probe_or_after_it(offline, monkeypatch, owner, method):
    in_project(offline, "fine", "bad")
    monkeypatch.setattr(owner, method, lambda *_: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        output = call(offline, *BISECT, "test-cpu", "--good", "v1", expect=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert output.count("checking the end") == 1
    assert "The same command resumes" in output


def test_the_project_is_searched_in_a_copy_and_a_failed_build_is_blamed_only_if_asked_for(offline):
    commits = in_project(offline, "fine", "broken", "bad")
    offline.write({"state": "my own edit"})
    output = call(offline, *BISECT, "test-cpu", "--good", "v1", expect=1)
    skipped, bad = output.splitlines()[-2:]
    assert skipped.startswith(f"{commits[1]} Make it broken (build-cpu failed")
    assert bad == f"{commits[2]} Make it bad (bad)"
    assert call(offline, *BISECT, "build-cpu", "--good=v1", "--bad=HEAD~1").splitlines()[-1] == commits[1]
    assert (git(offline.root, "rev-parse", "HEAD"), git(offline.root, "status", "--short")) == (commits[2], "M state")
    assert (offline.root / "state").read_text() == "my own edit"


def test_ends_that_are_not_as_claimed_and_commits_that_the_user_skips(offline):
    commits = in_project(offline, "fine", "fine", "bad", "bad")
    assert "Make it fine passes" in call(offline, *BISECT, "test-cpu", "--good=v1", "--bad=@~2", expect=2)
    assert "Make it bad fails too" in call(offline, *BISECT, "ci-cpu", "--good=@~1", expect=2)
    output = call(offline, *BISECT, "test-cpu", "--good=v1", "--skip=v1..@~1", expect=1)
    assert f"{commits[2]} Make it bad (--skip names it)" in output


def test_a_step_that_fails_only_when_it_is_repeated_is_called_flaky(offline, tmp_path):
    script = f"grep -q fine state; echo >>{tmp_path}/runs; test $(wc -l <{tmp_path}/runs) -lt 3"
    in_project(offline, "fine", "bad", steps=f"[steps.test]\nrun = '{script}'")
    output = call(offline, *BISECT, "test-cpu", "--good=v1", "--runs=2", expect=1)
    runs = output.partition("The result is flaky")[2].splitlines()[1:]
    assert [line.split()[0] for line in runs] == ["good", "good", "bad"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test-cpu --source upp", "Did you mean 'up'?"),
        ("test-cpu --source up --source other", "only one source"),
        ("test-cpu --source up --good main --bad v1", "must be the older one"),
        ("test-cpu --source up --bad nothing", "has no branch, tag or commit 'nothing'"),
        ("test-cpu --source up -- --update-expected", "cannot be used in a bisection"),
        ("image-cpu --source up", "does not use the source up"),
        ("shell-cpu --source up", "cannot be bisected"),
        ("test-cpu --good v1", "not in a git repository"),
    ],
)
def test_wrong_arguments(offline, tmp_path, arguments, message):
    history(tmp_path / "up", "fine", "bad")
    assert message in call(offline.configure(UPSTREAM), *BISECT, *arguments.split(), expect=2)


def test_patches_check_names_the_commit_at_which_each_patch_stops_applying(offline, tmp_path):
    up = tmp_path / "up"
    git(up, "tag", "v1", commit(up, dict.fromkeys("abc", "old\n")))
    changes = [{"x": "1"}, {"b": "other\n"}, {"c": "new\n"}, {"a": "other\n"}, {"x": "2"}]
    commits = [commit(up, files, f"Change {number}") for number, files in enumerate(changes)]
    patches = {f"patches/{name}.patch": diff(name, "old\n", "new\n") for name in "abc"}
    offline.configure('[sources.up]\nurl = "../up"\nref = "v1"\npatches = "patches"', patches)
    assert call(offline, "patches", "check", "--ref=main", "--bisect", expect=1).splitlines()[-2:] == [
        f"patches/a.patch stops applying at {commits[3][:12]} Change 3",
        f"patches/b.patch stops applying at {commits[1][:12]} Change 1",
    ]
    output = call(offline, "patches", "check", "--ref=main", "--good=main~2", expect=1)
    assert f"patches/b.patch does not apply at {commits[2][:12]} Change 2 either" in output


PINNED = """
[sources.up]
url = "../up"
pin-file = "pin"
patches = "patches"
[steps.test]
workdir = "up"
run = "grep -q toy device && ! grep -q bad state"
"""


@pytest.mark.parametrize(
    ("bad_from", "new_patch", "said"),
    [
        pytest.param(1, "toy", "  {1}\n", marks=pytest.mark.slow),
        (3, "toy", "  {3}\n"),
        (2, "toy", "so neither is blamed"),
        pytest.param(9, "wrong", "so neither is blamed", marks=pytest.mark.slow),
    ],
    ids=["before the conflict", "after it", "at it", "the patch is at fault"],
)
@pytest.mark.slow
def test_the_search_follows_a_moved_pin_into_the_upstream(offline, tmp_path, bad_from, new_patch, said):
    files = [{"state": "bad" if n >= bad_from else "fine", "device": "new\n" if n >= 2 else "old\n"} for n in range(4)]
    up = [commit(tmp_path / "up", each) for each in files]
    commit(offline.configure(PINNED).root, {"pin": up[0], "patches/1.patch": diff("device", "old\n", "old toy\n")})
    bump = commit(offline.root, {"pin": up[3], "patches/1.patch": diff("device", "new\n", f"new {new_patch}\n")})
    output = call(offline, *BISECT, "test-cpu", "--good=HEAD~1")
    assert re.search(said.format(*up), output), output
    assert output.splitlines()[-1] == bump


@pytest.mark.parametrize("in_upstream", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_new_test_is_carried_to_the_older_commits(offline, tmp_path, in_upstream):
    step = "[steps.test]\nkind = 'pytest'\nworkers = 1\n"
    offline.configure(f'{step}workdir = "up"\n[sources.up]\nurl = "../up"' if in_upstream else step)
    folder = tmp_path / "up" if in_upstream else offline.root
    commit(folder, {"tests/test_old.py": "def test(): pass"})
    commits = history(folder, "fine", "bad")
    commit(folder, {"tests/test_new.py": "def test(): assert 'fine' in open('state').read()"})
    command = (*BISECT, "test-cpu", "--good=v1", *(["--source=up"] if in_upstream else []))
    assert "add --carry" in call(offline, *command, expect=2)
    assert "has no tests/none" in call(offline, *command, "--carry=tests/none", expect=2)
    assert call(offline, *command, "--carry=tests/test_new.py").splitlines()[-1] == commits[1]


def test_a_patch_is_merged_into_the_commits_that_it_does_not_apply_to(offline, tmp_path):
    up, text = tmp_path / "up", "1\n2\n3\nold\n"
    git(up, "tag", "v1", commit(up, {"device": text, "state": "fine"}))
    commit(up, {"device": text.replace("1", "one")})
    culprit = commit(up, {"state": "bad"})
    commit(up)
    offline.configure(PINNED, {"pin": "v1", "patches/1.patch": diff("device", text, text.replace("old", "toy"))})
    assert call(offline, *BISECT, "test-cpu", "--source=up").splitlines()[-1] == culprit
