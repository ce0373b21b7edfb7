"""`runtime` as a key of targets and steps, in a run and in the jobs of CI. No engine is needed."""

import json

import pytest
import yaml

from pipeline.common.registry import RUNTIMES
from pipeline.execution import runner
from pipeline.model.record import Record, StepRecord
from pipeline.runtimes.host import HostRuntime
from tests.ci.test_workflow import lint
from tests.support.inprocess import call
from tests.support.projects import commit

MIXED = """
[targets.cpu]
runtime = "{target}"
[steps.build]
run = "echo built >$PIPELINE_OUT/file"
[steps.use]
runtime = "{step}"
needs = ["build"]
run = "grep built $PIPELINE_ROOT/steps/build/file"
memory = "1g"
"""
REGISTRY = "[ci]\nregistry = 'registry.invalid/images'\n"


@pytest.fixture
def used(monkeypatch):
    """Each runtime is the host's under another name. The list has the name for each image that was asked for."""
    names = []

    class Named(HostRuntime):
        def image(self, *arguments, **options):
            names.append(self.name)
            return super().image(*arguments, **options)

    def open_runtime(name, *rest):
        (runtime := Named(*rest)).name = name
        return runtime

    monkeypatch.setattr(runner, "open_runtime", open_runtime)
    return names


def configure(project, target, step, more=""):
    return project.configure(MIXED.format(target=target, step=step) + more + "[image]\n")


def matrix(project, *flags, expect=0):
    commit(project.root, {"noxfile.py": "import pipeline\npipeline.register()\n"})
    output = call(project, "matrix", *flags, expect=expect)
    return output if expect else json.loads(output)


def test_a_job_needs_only_its_own_runtime_and_says_what_that_lacks(offline, used, tmp_path):
    configure(offline, "inside", "host")
    call(offline, "run", "build-cpu", "--export", tmp_path / "export")
    assert used == ["inside"]
    assert "on the host without a container" in call(offline, "run", "use-cpu", "--import", tmp_path / "export")
    assert used == ["inside", "host"]
    log = (offline.root / ".pipeline/runs/latest/logs/use-cpu.log").read_text()
    assert "does not hold this step to its `memory`" in log


def test_a_mixed_run_names_the_steps_that_had_no_container():
    steps = [StepRecord(name=name, target="cpu", status="passed", runtime=name) for name in RUNTIMES.built_in]
    record = Record(id="", status="passed", steps=steps)
    assert record.isolation_caveat() == "inside-cpu, host-cpu on the host without a container"


def test_the_flag_wins_over_both_keys(offline):
    configure(offline, "apptainer", "inside")
    assert "runtime apptainer, inside\n" in call(offline, "run", "ci-cpu", "--dry-run")
    assert "runtime host\n" in call(offline, "run", "ci-cpu", "--dry-run", "--runtime=host")


@pytest.mark.parametrize(("target", "step", "key"), [("hots", "host", "targets.cpu"), ("host", "hots", "steps.use")])
def test_a_misspelt_runtime(offline, target, step, key):
    output = call(configure(offline, target, step), "run", "ci-cpu", expect=2)
    assert f"{key}.runtime: unknown runtime 'hots'. Did you mean 'host'?" in output


def test_a_step_with_another_runtime_gets_a_job_of_its_own(offline):
    jobs = matrix(configure(offline, "docker", "host"))
    assert [(job["steps"], job["needs"]) for job in (*jobs["build"], *jobs["test"])] == [
        (["build-cpu"], []),
        (["use-cpu"], ["cpu"]),
    ]
    assert [job["steps"] for job in matrix(offline, "--runtime=docker")["build"]] == [["build-cpu", "use-cpu"]]


def test_the_workflow_starts_a_job_inside_its_image(offline):
    jobs = matrix(configure(offline, "docker", "inside", "image.packages = ['jq']\n" + REGISTRY))
    [images], [build], [use] = jobs["prepare"], jobs["build"], jobs["test"]
    assert images["command"].startswith("nox -s image-cpu -- --runtime docker")
    assert "image cpu+use" in call(offline, "run", "image-cpu", "--runtime=docker", "--dry-run")
    assert (images["container"], build["container"]) == ("", "")
    assert use["container"].startswith("registry.invalid/images:cpu-recipe-")
    call(offline, "workflow")
    lint(file := offline.root / ".github/workflows/pipeline.yml")
    test = yaml.safe_load(file.read_text())["jobs"]["test"]
    assert test["container"]["image"] == "${{ matrix.container }}"
    assert "prepare" in test["needs"]


def test_inside_needs_a_registry_in_ci(offline):
    assert "Set `registry` under [ci]" in matrix(configure(offline, "docker", "inside"), expect=2)


def test_inside_refuses_a_machine_that_is_not_the_image(offline):
    assert "not an image of nox-pipeline" in call(configure(offline, "inside", "inside"), "run", "ci-cpu", expect=2)
