import json
import shlex

import pytest

from pipeline.ci.matrix import STAGES
from tests.support.inprocess import call
from tests.support.projects import Project, commit, git

CONFIG = """
[targets.cpu]
[targets.cuda]
device = "cuda"
runs-on = ["self-hosted", "gpu"]

[options]
note = ""

[steps.build]
run = "true"
[steps.lint]
run = "true"
runs-on = "small"
[steps.test]
kind = "pytest"
needs = ["build"]
gpus = 1
shards = 2
secrets = ["TOKEN"]
[steps.bench]
run = "true"
gpus = 1
when = "device == 'cuda'"
[steps.chart]
run = "true"
needs = ["bench"]
"""


def matrix(project, *arguments, **options):
    output = call(project, "matrix", *arguments, **options)
    return json.loads(output[output.index("{") :])


def lines(jobs):
    return [(job["name"], " ".join(job["runs-on"]), job["command"]) for job in jobs]


def test_each_target_builds_once_and_tests_run_on_its_runner(offline, tmp_path):
    found = matrix(offline.configure(CONFIG), env={"GITHUB_OUTPUT": str(tmp_path / "outputs")})
    assert lines(found["build"]) == [
        ("cpu", "ubuntu-latest", "nox -s build-cpu --"),
        ("cuda", "ubuntu-latest", "nox -s build-cuda --"),
    ]
    assert lines(found["test"]) == [
        ("lint-cpu", "small", "nox -s lint-cpu --"),
        ("test-cpu-1of2", "ubuntu-latest", "nox -s test-cpu -- --shard 1/2"),
        ("test-cpu-2of2", "ubuntu-latest", "nox -s test-cpu -- --shard 2/2"),
        ("lint-cuda", "small", "nox -s lint-cuda --"),
        ("test-cuda-1of2", "self-hosted gpu", "nox -s test-cuda -- --shard 1/2"),
        ("test-cuda-2of2", "self-hosted gpu", "nox -s test-cuda -- --shard 2/2"),
        ("chart-cuda", "self-hosted gpu", "nox -s bench-cuda -- --with chart-cuda"),
    ]
    assert [job["name"] for job in found["build"] + found["test"] if job["secrets"] == ["TOKEN"]] == [
        job["name"] for job in found["test"] if job["name"].startswith("test-")
    ]
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    del outputs["labels"]
    assert {name: json.loads(value) for name, value in outputs.items()} == {stage: found[stage] for stage in STAGES}


def test_without_gpus_their_steps_are_left_out(offline):
    offline.configure(f'{CONFIG}\n[ci]\ntargets = "cuda"\nflags = ["--without-gpu"]\nsession-prefix = "x-"')
    found = matrix(offline, "--set", "note=it's $HOME")
    assert [job["name"] for job in found["build"] + found["test"]] == ["cuda", "lint-cuda"]
    words = ["nox", "-s", "x-build-cuda", "--", "--set", "note=it's $HOME", "--without-gpu"]
    assert shlex.split(found["build"][0]["command"]) == words


def test_refs_and_durations_are_resolved_once(offline, tmp_path):
    upstream = commit(tmp_path / "lib", {"a": ""})
    files = {"test-durations.json": '{"a": 1, "b": 2}', "noxfile.py": "import pipeline\npipeline.register()\n"}
    commit(offline.configure('[sources.lib]\nurl = "../lib"\n[steps.test]\nkind = "pytest"', files).root)
    git(offline.root, "branch", "topic")
    base = commit(
        offline.root, {"pipeline.toml": (offline.root / "pipeline.toml").read_text() + "[ci]\nruns-on = 'new'"}
    )
    git(offline.root, "checkout", "topic")
    (tmp_path / "measured.json").write_text('{"b": 3}')
    flags = ["--rebase-onto", "main", "--durations", tmp_path / "measured.json", "--export", tmp_path / "plan"]
    process = offline.start("-s", "matrix", "--", *flags, module="nox", stderr=-1)
    found = json.loads(process.communicate()[0])
    assert lines(found["build"]) == [("cpu", "new", f"nox -s image-cpu -- --pin lib={upstream} --rebase-onto {base}")]
    assert json.loads((tmp_path / "plan/matrix.json").read_text()) == found
    frozen = json.loads((tmp_path / "plan/test-durations.json").read_text())
    assert frozen["steps"]["test"]["cpu"]["tests"] == {"a": 1, "b": 3}

    commit(tmp_path / "lib", {"a": "moved"})
    assert f"at {upstream}" in call(offline, "run", "test-cpu", "--dry-run", "--pin", f"lib={upstream}")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[steps.t]\nkind = "pytest"\nshards = 257', "at most 256"),
        ('[steps.t]\nkind = "pytest"\nshards = 2\n[steps.u]\nrun = ""\nneeds = ["t"]', "cannot have shards"),
        ('[ci]\ntargets = ["gpu"]', "ci.targets: unknown target 'gpu'"),
        ('[ci]\nflags = ["--shard", "1/2"]', "single run"),
        ('[ci]\nflags = ["--nonsense"]', "unrecognized arguments"),
        ('[ci]\nregistry = "ghcr.io/Owner/name:tag"', "without a tag"),
        ('[ci]\ninstall = "git+https://me:token@example.invalid/x"', "without credentials"),
    ],
)
def test_what_github_could_not_run_is_refused(offline, config, words):
    assert words in call(offline.configure(config), "matrix", expect=2)


def test_an_imported_step_does_not_run_again_and_must_be_of_this_plan(project, tmp_path):
    config = """
        [options]
        debug = false
        [steps.build]
        cache = false
        run = 'cd "$PIPELINE_OUT"; echo "echo built $RANDOM$RANDOM" >"a:b"; chmod +x a:b; ln -s a:b .tool'
        [steps.use]
        needs = ["build"]
        run = '"$PIPELINE_STEP_BUILD/.tool"'
        [steps.last]
        needs = ["use"]
        run = "true"
    """
    export = tmp_path / "export"
    project.configure(config).run("build-cpu", "--export", export)
    other = Project(tmp_path / "other", tmp_path / "other-cache").configure(config)
    ran = other.run("use-cpu", "--import", export)
    assert (project.out("build") / "a:b").read_text().removeprefix("echo") in ran.output
    assert ran.step("build-cpu")["reason"] == "its results were imported"

    def refusal(*arguments):
        return call(other, "run", *arguments, expect=2)

    assert "the options differ" in refusal("use-cpu", "--import", export, "--set", "debug=true")
    assert "no results of use-cpu" in refusal("last-cpu", "--import", export)
    assert "does not exist" in refusal("use-cpu", "--import", tmp_path / "absent")
    assert "holds other files" in refusal("use-cpu", "--export", project.root)
    other.write({"new": ""})
    assert "the project's files differ" in refusal("use-cpu", "--import", export)

    call(project, "matrix", "--export", tmp_path / "plan")
    lost = call(project, "report", export, "--expect", tmp_path / "plan/matrix.json", expect=1)
    assert "the job cpu is lost: no run has a result for use-cpu, last-cpu" in lost


def test_a_secret_in_a_flag_is_not_repeated(offline):
    offline.configure('[options]\nurl = ""\n[steps.build]\nrun = "true"')
    password = "q8Zr3kT7mW2xV9bN4cLp6dHs"
    output = call(offline, "matrix", "--set", f"url=https://me:{password}@cache.invalid/x", expect=2)
    assert ("hold a secret" in output, password in output) == (True, False)
    assert "url=https://cache.invalid/x" in call(offline, "matrix", "--set", "url=https://cache.invalid/x")
