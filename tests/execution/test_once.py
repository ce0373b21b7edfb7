"""Steps that run once for the project, in one run and across exports."""

import platform

import pytest

from pipeline.execution import runner
from pipeline.model.flags import Flags
from pipeline.planning.loading import load
from pipeline.reports.base import Reporter
from tests.support.inprocess import call

PROJECT = """
[targets.t]
matrix.v = [1, 2]
[steps.first]
once = true
run = 'echo first >$PIPELINE_OUT/f'
[steps.build]
needs = ["first"]
run = 'echo $(cat $PIPELINE_STEP_FIRST/f) $PIPELINE_MATRIX_V ${SALT:-} >$PIPELINE_OUT/b'
pass-env = ["SALT"]
[steps.test]
kind = "scripts"
needs = ["build"]
scripts = { a.run = "true", b.run = "true" }
[steps.last]
once = true
needs = ["build", "test"]
run = 'cat $PIPELINE_STEP_BUILD/*/b >$PIPELINE_OUT/all'
"""


def test_it_runs_before_and_after_every_cell(run, offline):
    assert run(offline.configure(PROJECT), "last")["last"].status == "passed"
    assert (offline.root / ".pipeline/out/last/all").read_text() == "first 1\nfirst 2\n"
    assert run(offline, "last")["last"].status == "cached"
    assert run(offline, "last", select=[("v", "2")])["last"].status == "passed"
    assert (offline.root / ".pipeline/out/last/all").read_text() == "first 2\n"


def test_it_imports_every_shard_of_every_cell_and_no_less(run, offline, tmp_path, monkeypatch):
    def refusal(*imports):
        flags = Flags(runtime="host", imports=list(imports))
        record = runner.run_project(load(offline.root), ["last"], flags, Reporter()).record
        assert record.exit_code == 2
        return record.reason

    jobs = tmp_path / "jobs"
    run(offline.configure(PROJECT), "build-t", export=jobs / "build")
    run(offline, "test-t", shard=(1, 2), imports=[jobs / "build"], export=jobs / "one")
    assert "Shard 2/2 did not pass" in refusal(jobs)
    run(offline, "test-t", shard=(2, 2), imports=[jobs / "build"], export=jobs / "two")
    steps = run(offline, "last", imports=[jobs])
    assert (steps["last"].status, steps["test"].findings.summary) == ("passed", "2 passed")
    assert [step.target for step in run.record.steps if step.name == "image"] == [""]

    monkeypatch.setenv("SALT", "again")
    run(offline, "build-t", export=tmp_path / "rebuilt")
    assert "test-t-v1 ran with another result of build-t-v1" in refusal(
        tmp_path / "rebuilt", jobs / "one", jobs / "two"
    )
    assert "two exports hold different results" in refusal(tmp_path / "rebuilt", jobs)


def test_a_failed_cell_keeps_it_from_running_and_a_failed_once_step_replays(run, offline):
    offline.configure(PROJECT.replace('b.run = "true"', 'b.run = "test $PIPELINE_MATRIX_V = 1"'))
    assert run(offline, "last", keep_going=True)["last"].reason == "it needs test-t-v2, which failed"
    assert run(offline.configure(PROJECT.replace("cat $PIPELINE_STEP_BUILD", "false ")), "last")["last"].failed
    call(offline, "repro", "--runtime=host", "--allow-network", "--allow-credentials", expect=1)


@pytest.mark.parametrize(("here", "other"), [("x86_64", "aarch64"), ("aarch64", "x86_64")])
def test_a_cell_for_another_processor_never_passes(run, offline, monkeypatch, here, other):
    monkeypatch.setattr(platform, "machine", lambda: here)
    offline.configure("[targets.t]\nmatrix.machine = ['x86_64', 'aarch64']\n[steps.build]\nrun = ''")
    run(offline, "build-t", keep_going=True)
    steps = {str(step.id): step for step in run.record.steps}
    assert (run.record.exit_code, steps[f"build-t-{here}"].status) == (3, "passed")
    assert steps[f"build-t-{other}"].status == "skipped"
    assert f"is for {other}, and this machine is {here}" in steps[f"image-t-{other}"].reason
