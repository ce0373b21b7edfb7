"""`only-affected` leaves out what a pull request cannot change, and nothing else."""

import os
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pipeline.ci import affected
from pipeline.model.config.base import Step
from pipeline.model.flags import Flags
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.ci.test_matrix import matrix
from tests.ci.test_triggers import steps
from tests.execution.conftest import run  # noqa: F401
from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git

TWO_PACKAGES = """
[ci]
install = "./tools"
pull-request.only-affected = true
labels.all = {}
[steps]
build-a = { inputs = ["a"], run = "true" }
build-b = { inputs = ["b"], run = "true" }
test-a = { kind = "pytest", inputs = ["tests/a"], needs = ["build-a"], mounts.data = "data" }
test-b = { kind = "pytest", inputs = ["tests/b"], needs = ["build-b"] }
"""
A, B = {"build-a-cpu", "test-a-cpu"}, {"build-b-cpu", "test-b-cpu"}


def pull_request(project, changes):
    """`changes` are files, or a new configuration."""
    files = dict.fromkeys(("a/x", "b/x", "tests/a/x", "tests/b/x", "data/x", "noxfile.py"), "old\n")
    commit(project.configure(TWO_PACKAGES, files).root)
    git(project.root, "checkout", "-b", "topic")
    commit(project.configure(changes).root if isinstance(changes, str) else project.write(changes).root)
    return "--event=pull-request", "--rebase-onto=main"


@pytest.mark.parametrize(
    ("changes", "running"),
    [
        ({"a/x": "new"}, A),
        ({"tests/b/new": ""}, B),
        ({"data/x": "new"}, A),
        ({".gitattributes": "b/x eol=crlf\n"}, B),
        (TWO_PACKAGES.replace('["b"],', '["b"], timeout = 5,'), B),
        (TWO_PACKAGES.replace("[ci]", "[ci]\npython = '3.13'"), A | B),
        ({".github/workflows/pipeline.yml": ""}, A | B),
        ({"tools/code.py": ""}, A | B),
    ],
)
def test_a_change_runs_the_steps_that_see_it_and_what_they_need(offline, changes, running):
    found = matrix(offline, *pull_request(offline, changes))
    assert steps(found) == running
    assert {"{name}-{target}".format(**step) for step in found["unaffected"]} == (A | B) - running


def test_the_gate_lists_what_was_left_out_and_other_runs_leave_out_nothing(offline, tmp_path):
    flags = pull_request(offline, {"README": ""})
    assert not steps(matrix(offline, *flags, "--export", tmp_path / "plan"))
    gate = call(offline, "report", "none", "--expect", tmp_path / "plan/matrix.json")
    assert "test-b-cpu: skipped (the pull request changes none of its inputs)" in gate
    assert "passed" not in gate
    for words in ([*flags, "--label=all"], flags[:1], flags[1:]):
        assert steps(matrix(offline, *words)) == A | B


CONFIG = """
[image]
pip = ["numpy{pip}"]
[options]
level = {level}
unused = {unused}
[targets.cpu]
env.SHARED = "{shared}"
[sources.up]
url = "../up"
ref = "v{ref}"
patches = "patches"
[steps]
source = {{ once = true, inputs = ["common"], sources = [], options = [], run = "true {script}" }}
a = {{ inputs = ["a", "!a/{hidden}"], needs = ["source"], sources = [], options = ["level"], run = "true" }}
b = {{ inputs = ["b/*.c"], sources = ["up"], options = [], env.OWN = "{own}", run = "true" }}
lint = {{ inputs = ["docs"], sources = [], options = [], fail-if-dirty = {dirty}, run = "true" }}
data = {{ inputs = [], sources = [], options = [], mounts.data = "data", run = "true" }}
version = {{ inputs = [], sources = [], options = [], git = {git}, run = "true" }}
test-a = {{ kind = "pytest", inputs = ["tests/a"], needs = ["a"], sources = [], options = [], coverage = {coverage} }}
test-b = {{ kind = "pytest", inputs = ["tests/b"], needs = ["{need}"], sources = [], options = [] }}
"""
VALUES = dict.fromkeys(("pip", "level", "unused", "shared", "ref", "script", "hidden", "own"), ("0", "1"))
VALUES |= dict.fromkeys(("dirty", "git", "coverage"), ("false", "true")) | {"need": ("a", "b")}
FOLDERS = ("a", "b", "common", "docs", "data", "tests/a", "tests/b", "other")


def change_something(chance, root, values):
    path = root / chance.choice(FOLDERS) / chance.choice(("0", "1", "x.c", "é y.c", ".gitignore"))
    kind = chance.choice(("write", "write", "write", "delete", "mode", "link", "move", "setting", "setting", "patch"))
    if kind == "setting":
        name = chance.choice(list(VALUES))
        values[name] = next(value for value in VALUES[name] if value != values[name])
    elif kind == "patch":
        (root / "patches/1.patch").write_bytes(diff("f", "old\n", f"new {chance.randrange(3)}\n"))
    elif kind == "mode" and path.is_file():
        path.chmod(path.stat().st_mode ^ 0o111)
    elif kind == "move" and path.is_file():
        path.rename(root / chance.choice(FOLDERS) / path.name)
    else:
        path.unlink(missing_ok=True)
        if kind == "link" and path.name != ".gitignore":
            path.symlink_to(f"{root}/other/kept.c")
        elif kind != "delete":
            path.write_text(f"# {chance.randrange(3)}\n")


def write_key(context):
    """Stands in for every kind. Its result changes whenever its key does, which is the worst case for later steps."""
    (context.out / "key").write_text(context.inputs.key)


def test_no_step_whose_real_key_changes_is_left_out(offline, tmp_path, run, monkeypatch):  # noqa: F811
    """For the long form, set AFFECTED_CHANGES to several hundred. That number is also the seed."""
    count = int(os.environ.get("AFFECTED_CHANGES", "12"))
    monkeypatch.setattr(Step, "module", lambda _: SimpleNamespace(run=write_key))
    for number in "01":
        commit(tmp_path / "up", {"f": "old\n", "version": number})
        git(tmp_path / "up", "tag", f"v{number}")
    offline.write({f"{folder}/kept.c": "" for folder in FOLDERS} | {"patches/1.patch": diff("f", "old\n", "new\n")})
    chance, values = random.Random(count), {name: choices[0] for name, choices in VALUES.items()}

    def commit_and_run():
        head = commit(offline.configure(CONFIG.format(**values)).root)
        keys = {step.id: step.key for step in run(offline, "ci-cpu").values()}
        project = load(offline.root)
        return (
            head,
            project,
            plan_project(project, ["ci-cpu"], Flags(runtime="host"), Store(offline.cache), print),
            keys,
        )

    (base, _, base_plan, base_keys), left_out, changed = commit_and_run(), 0, 0
    for number in range(count):
        for _ in range(chance.randint(1, 2)):
            change_something(chance, offline.root, values)
        head, project, plan, keys = commit_and_run()
        change = affected.Change.of(replace(project, rebased_onto=base))
        unaffected = affected.unaffected(project, plan, base_plan, change, ())
        assert all(keys[job.id] for job in plan.jobs)
        assert [step for step in unaffected if keys[step] != base_keys[step]] == [], (number, change)
        left_out += len(unaffected)
        changed += sum(keys[job.id] != base_keys[job.id] for job in plan.jobs)
        base, base_plan, base_keys = head, plan, keys
    print(f"{count} changes: {changed} keys changed, and {left_out} steps were left out")
    assert min(left_out, changed) > count / 2
