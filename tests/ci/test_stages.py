"""Which jobs each event starts, and in what order."""

import random
import shlex

import pytest

from pipeline.ci.matrix import STAGES
from pipeline.ci.splitting import Batch, within_limit
from pipeline.model.ids import StepId
from tests.ci.test_matrix import matrix
from tests.execution.conftest import run  # noqa: F401
from tests.released.test_stored_files import recreate
from tests.support.inprocess import call
from tests.support.projects import commit, git

CONFIG = """
[targets.cpu]
matrix.flavor = ["a", "b"]
[targets.cuda]
device = "cuda"
runs-on = ["group:gpus", "big"]

[steps.source]
once = true
run = "true"
[steps.build]
needs = ["source"]
run = "true"
[steps.test]
kind = "pytest"
needs = ["build"]
shards = 2
[steps.summary]
once = true
needs = ["test"]
run = "true"
[steps.soak]
default = false
run = "true"
[steps.upload]
once = true
default = false
needs = ["build", "summary"]
run = "true"

[ci]
paths-ignore = ["docs/**", "**.md", "*.toml"]
pull-request.select = { flavor = "b" }
nightly = { cron = "0 3 * * *", flags = ["--no-cache"], sessions = ["soak-cuda"] }
release.sessions = ["upload"]
"""


def names(found, *lists):
    return {name: [job["name"] for job in found[name]] for name in lists or STAGES if found[name]}


def test_a_release_has_each_step_after_all_that_it_needs(offline):
    found = matrix(offline.configure(CONFIG), "--event", "release")
    shards = [f"test-{cell}-{index}of2" for cell in ("cpu-a", "cpu-b", "cuda") for index in (1, 2)]
    assert names(found) == {
        "prepare": ["source"],
        "build": ["cpu-a", "cpu-b", "cuda"],
        "test": shards,
        "finish": ["summary"],
        "publish": ["upload"],
    }
    assert found["publish"][0]["needs"] == ["cpu-a", "cpu-b", "cuda", "source", "summary", *shards]
    assert [job["imports"] for job in (found["build"][0], found["test"][0])] == ["source", "{cpu-a,source}"]
    assert found["test"][-1]["runner"] == {"group": "gpus", "labels": ["big"]}
    assert sum(job["cache-size"] for job in found["build"]) <= 5 << 30


def test_a_pull_request_runs_a_part_and_a_nightly_run_more_than_all(offline):
    part = matrix(offline.configure(CONFIG), "--event", "pull-request")
    assert names(part, "build", "publish") == {"build": ["cpu-b", "cuda"]}
    assert part["finish"][0]["command"] == "nox -s summary -- --select flavor=b"
    nightly = matrix(offline, "--event", "nightly")
    assert names(nightly, "build", "publish") == {"build": ["cpu-a", "cpu-b", "cuda"]}
    assert nightly["build"][2]["command"] == "nox -s build-cuda -- --with soak-cuda --no-cache"
    only_cpu = matrix(offline.configure(f"{CONFIG}targets = 'cpu'"))
    assert only_cpu["finish"][0]["command"] == "nox -s summary -- --select target=cpu"


def test_without_approval_no_job_reaches_an_own_runner_and_the_gate_says_so(offline, tmp_path):
    found = matrix(offline.configure(CONFIG), "--event", "pull-request", "--unapproved")
    assert {label for stage in STAGES for job in found[stage] for label in job["runs-on"]} == {"ubuntu-latest"}
    assert [job["name"] for job in found["awaiting-approval"]] == ["test-cuda-1of2", "test-cuda-2of2", "summary"]
    matrix(offline.configure(f"{CONFIG}runs-on = 'own'"), "--unapproved", "--export", tmp_path)
    assert "did not run" in call(offline, "report", "none", "--expect", tmp_path / "matrix.json", expect=1)


@pytest.mark.parametrize(
    ("changes", "runs"),
    [
        ({"docs/a/b.txt": "", "src/é.md": ""}, False),
        ({"docs/a.txt": "", "code.py": "new"}, True),
        ({"docs/code.py": "moved", "code.py": None}, True),
        ({"pipeline.toml": f"{CONFIG}# edited"}, True),
    ],
)
def test_a_pull_request_of_ignored_paths_runs_nothing_and_its_gate_passes(offline, tmp_path, changes, runs):
    commit(offline.configure(CONFIG, {"code.py": "moved"}).root)
    git(offline.root, "branch", "topic")
    commit(offline.root, {"gained.py": ""})
    git(offline.root, "checkout", "topic")
    commit(offline.root, changes)
    offline.write({"__pycache__/noxfile.pyc": ""})
    found = matrix(offline, "--event", "pull-request", "--rebase-onto", "main", "--export", tmp_path / "plan")
    assert bool(names(found)) == runs
    gate = call(offline, "report", "none", "--expect", tmp_path / "plan/matrix.json", expect=2 if runs else 0)
    assert ("Nothing ran" in gate) != runs


def test_a_shared_build_has_one_job_and_each_processor_its_own_runner(offline):
    config = """
        [targets.cpu]
        matrix = { python = ["3.11", "3.12"], machine = ["x86_64", "aarch64"] }
        [steps.build]
        shared-across = "python"
        run = "true"
        [steps.use]
        needs = ["build"]
        run = "true"
    """
    found = matrix(offline.configure(config))
    assert [(job["name"], job["needs"]) for job in found["test"]] == [
        (f"use-cpu-py3.12-{machine}", [f"cpu-py3.11-{machine}"]) for machine in ("x86_64", "aarch64")
    ]
    for job in found["build"] + found["test"]:
        assert job["runs-on"] == ["ubuntu-24.04-arm" if "aarch64" in job["name"] else "ubuntu-latest"]


GATHERED = """
[targets.cuda]
device = "cuda"
runs-on = "gpu"
matrix.toolkit = ["12.8", "13.0"]
[steps]
library.run = 'echo "$PIPELINE_MATRIX_TOOLKIT" >"$PIPELINE_OUT/lib"'
wheel = { once = true, needs = ["library"], run = 'cat "$PIPELINE_STEP_LIBRARY"/*/lib >"$PIPELINE_OUT/all"' }
use = { needs = ["wheel"], run = 'test "$(wc -l <"$PIPELINE_STEP_WHEEL/all")" = 2' }
"""
TWO_RUNNERS = """
[steps]
upstream = { run = "true", runs-on = "large" }
plugin = { run = "true", needs = ["upstream"], runs-on = "small" }
test = { kind = "pytest", needs = ["plugin"] }
"""


def test_one_wheel_gathers_all_cells_and_each_cell_then_gets_that_very_wheel(offline, tmp_path, run):  # noqa: F811
    commit(offline.configure(GATHERED).root)
    found = matrix(offline, "--runtime=host", "--export", tmp_path / "plan")
    assert names(found) == {
        "prepare": ["library-cuda-toolkit12.8", "library-cuda-toolkit13.0"],
        "build": ["wheel"],
        "test": ["use-cuda-toolkit12.8", "use-cuda-toolkit13.0"],
    }
    for job in (job for stage in STAGES for job in found[stage]):
        imports = [f"--import={tmp_path}/jobs/{need}" for need in job["needs"]]
        words = [word for word in shlex.split(job["command"])[2:] if word != "--"]
        call(offline, "run", *words, *imports, "--export", tmp_path / "jobs" / job["name"])
    call(offline, "report", tmp_path / "jobs", "--expect", tmp_path / "plan/matrix.json")


@pytest.mark.parametrize("more", ["", "source = { run = 'true', once = true }"])
def test_builds_that_name_different_runners_each_get_theirs_and_the_test_neither(offline, more):
    config = TWO_RUNNERS.replace('"large"', '"large", needs = ["source"]') if more else TWO_RUNNERS
    found = matrix(offline.configure(config + more))
    runners = [(step, *job["runs-on"]) for stage in STAGES for job in found[stage] for step in job["steps"]]
    assert runners[-3:] == [("upstream-cpu", "large"), ("plugin-cpu", "small"), ("test-cpu", "ubuntu-latest")]
    assert found["prepare"][0]["cache-size"] == (0 if more else 5 << 29)
    call(offline.write({"noxfile.py": ""}), "workflow")
    assert "\n  prepare:" in (offline.root / ".github/workflows/pipeline.yml").read_text()


def test_what_cannot_be_divided_is_refused_when_the_workflow_is_written(offline):
    chain = "".join(f"s{n} = {{ run = '', runs-on = 'r{n}', needs = ['s{n - 1}'] }}\n" for n in range(1, 6))
    offline.configure(f"[steps]\ns0.run = ''\n{chain}", {"noxfile.py": ""})
    assert "steps.s5.runs-on: s5 shares the last CI job with s4" in call(offline, "workflow", expect=2)
    assert not (offline.root / ".github").exists()


def test_past_256_jobs_cells_share_them(offline):
    found = matrix(offline.configure("targets.cpu.matrix.n = [1, 2, 3]\n[steps.t]\nkind = 'pytest'\nshards = 100"))
    assert len(found["test"]) == 200
    assert found["test"][0]["command"] == "nox -s t-cpu-n1 -- --with t-cpu-n2 --shard 1/100"


@pytest.mark.parametrize("seed", range(20))
def test_sharing_jobs_loses_no_step_and_moves_none_to_another_runner(seed):
    chance = random.Random(seed)
    kinds = [(("own" if chance.random() < 0.3 else "hosted",), chance.randint(1, 3)) for _ in range(40)]
    batches = [
        Batch(f"t-{cell}-{index}", [StepId("t", str(cell))], runner, (index, count), {StepId("b", str(cell))})
        for cell, (runner, count) in enumerate(kinds)
        for index in range(1, count + 1)
    ]
    shared = within_limit(batches, limit := chance.randint(12, 60))

    def work(found):
        return sorted((str(step), each.runs_on, each.shard) for each in found for step in each.steps)

    assert len({each.name for each in shared}) == len(shared) <= limit
    assert work(shared) == work(batches)
    assert all(each.imported == {StepId("b", step.target) for step in each.steps} for each in shared)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("ci.release = {}", "ci.release: there is no session 'publish'"),
        ("ci.pull-request.select.pyton = '3.12'", "ci.pull-request: --select: unknown axis 'pyton'"),
        ("ci.nightly.cron = 'daily'", "five fields"),
        ("ci.runs-on = ['group:a', 'group:b']", "one runner group"),
        ("ci.git-token = 'ghp_abcdef'", "not its value"),
        ("ci.paths-ignore = '!src'", "without"),
        ("ci.remote-cache.push-from = 'release/*'", "without wildcards"),
        ("ci.remote-cache.read-secrets.K = 'K'\nsteps.a = { run = '', secrets = ['K'] }", "cache's credentials"),
    ],
)
def test_a_mistake_under_ci_is_named(offline, config, words):
    assert words in call(offline.configure(config, {"noxfile.py": ""}), "workflow", expect=2)


def test_the_jobs_make_the_bootstrapped_base_if_the_lock_names_it(offline):
    assert [job["bootstrap"] for job in matrix(offline.configure("steps.a.run = ''"))["build"]] == [False]
    found = matrix(recreate(offline), "--locked")
    assert "nox-pipeline-base:" in (offline.root / "pipeline.lock").read_text()
    assert {job["bootstrap"] for job in found["build"] + found["test"]} == {True}
