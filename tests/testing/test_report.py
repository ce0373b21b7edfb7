"""`pipeline report`, on the runs of real shards and on altered copies of them."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from pipeline.cli import main
from tests.execution.conftest import Runs
from tests.support.inprocess import call
from tests.support.projects import Project, wait_for
from tests.testing.suites import Sample

TESTS = "import pytest\ndef test_runs(): pass\ndef test_skips(): pytest.skip('no')\n"


@pytest.fixture(scope="module")
def originals(tmp_path_factory, engine):
    folder = tmp_path_factory.mktemp("shards")
    project = Sample(Project(folder / "project", folder / "cache")).fill({"test_a.py": TESTS}, "workers = 1")
    durations = folder / "durations.json"
    durations.write_text('{"test_a.py::test_runs": 2, "test_a.py::test_skips": 1}')
    return [project.run("--shard", f"{index}/3", "--durations", durations) for index in (1, 2, 3)]


@pytest.fixture
def shards(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [shutil.copytree(run.folder, tmp_path / f"runs/{n}/run") for n, run in enumerate(originals, 1)]


def alter(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def suite_of(record):
    return next(step for step in record["steps"] if step["name"] == "test")["findings"]["tests"]


@pytest.mark.slow
@pytest.mark.each_engine
def test_an_empty_and_an_all_skipped_shard_pass_and_so_does_the_whole(originals, shards, capsys, tmp_path):
    assert [(run.code, run.suite.summary()) for run in originals] == [
        (0, "1 passed"),
        (0, "1 skipped"),
        (0, "no tests"),
    ]
    assert main(["report", "runs", "-o", "merged"]) == 0
    assert "test-cpu: passed (1 passed, 1 skipped; 3 shards)" in capsys.readouterr().out
    cases = ElementTree.parse(tmp_path / "merged/junit.xml").findall("testsuite[@name='test-cpu']/testcase")
    assert [case.get("name") for case in cases] == ["test_runs", "test_skips"]
    assert "test_a.py::test_runs" in (tmp_path / "merged/test-durations.json").read_text()


@pytest.mark.parametrize(
    ("chosen", "cause"), [([0, 1], "shard 3/3 is missing"), ([0, 1, 2, 2], "shard 3/3 is duplicated")]
)
def test_a_missing_or_doubled_shard_fails(shards, chosen, cause, capsys, tmp_path):
    assert main(["report", *(str(shards[index]) for index in chosen)]) == 1
    assert cause in capsys.readouterr().err
    assert cause in (tmp_path / ".pipeline/report/junit.xml").read_text()


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("plan.json", lambda plan: plan["project"].update(commit="f" * 40), "from another commit"),
        ("plan.json", lambda plan: plan["project"]["files"].update(x=["file", "0"]), "the project's files (such as x)"),
        ("plan.json", lambda plan: plan["selection"].update(args=["-k", "x"]), "the filter"),
        ("plan.json", lambda plan: plan["selection"].update(durations=None), "the durations file"),
        ("plan.json", lambda plan: plan["selection"].update(shard=[1, 2]), "the number of shards"),
        ("plan.json", lambda plan: plan["jobs"][-1]["step"].update(retries=3), "the step's settings"),
        ("run.json", lambda run: run.update(steps=[]), "shard 1/3 ran no tests"),
        ("run.json", lambda run: run.update(status="cancelled", exit_code=130), "did not pass"),
        ("run.json", lambda run: suite_of(run).update(collected_digest="0"), "collected different tests"),
        ("run.json", lambda run: suite_of(run).update(tests=[]), "1 tests are in none"),
        ("run.json", lambda run: suite_of(run)["tests"][0].update(attempts=[]), "did not run"),
        ("run.json", lambda run: suite_of(run)["tests"][0]["attempts"][0].update(outcome="skipped"), "all 2 tests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_shard_that_does_not_belong_fails(shards, file, change, cause, capsys):
    alter(shards[0] / file, change)
    assert main(["report", "runs"]) == 1
    assert cause in capsys.readouterr().err


def test_what_is_no_run_is_refused(shards, capsys):
    assert main(["report", "nowhere"]) == 2
    (shards[0] / "plan.json").write_text("{")
    assert main(["report", "runs"]) == 2
    assert "not a readable plan" in capsys.readouterr().err


@pytest.fixture
def run(monkeypatch):
    return Runs(monkeypatch)


@pytest.fixture
def passed(offline, run):
    """A project with one run, which passed."""
    offline.write({"pipeline.toml": "[steps.ok]\nrun = 'true'\n[steps.bad]\nrun = 'false'"})
    run(offline, "ok-cpu")
    return offline.root / ".pipeline/runs" / run.record.id


def test_a_killed_run_fails_the_report_until_it_is_deleted(offline, passed):
    offline.write({"pipeline.toml": "[steps.slow]\nrun = 'sleep 600'"})
    latest = passed.with_name("latest")
    with offline.start("run", "slow-cpu", "--runtime", "host") as process:
        wait_for(lambda: latest.resolve() != passed and (latest / "run.json").exists(), process)
        process.kill()
    output = call(offline, "report", ".pipeline/runs", expect=1)
    assert f"the run in {latest.resolve()} did not pass: it did not end" in output
    assert "delete the old runs' folders" in output
    assert "it did not end" in (offline.root / ".pipeline/report/report.html").read_text()
    assert "it did not end" in (offline.root / ".pipeline/report/junit.xml").read_text()
    assert "it did not end" in call(offline, "report", expect=1)
    call(offline, "report", passed)
    shutil.rmtree(latest.resolve())
    call(offline, "report", ".pipeline/runs")


def test_a_run_that_failed_in_planning_is_named_beside_a_failed_step(offline, passed, run):
    call(offline, "run", "ok-cpu", "--runtime", "host", "--import", "nowhere", expect=2)
    assert "nowhere does not exist" in call(offline, "report", ".pipeline/runs", expect=1)
    run(offline, "bad-cpu")
    output = call(offline, "report", ".pipeline/runs", expect=1)
    assert "nowhere does not exist" in output
    assert "bad-cpu: failed" in output


@pytest.mark.parametrize(
    ("files", "code", "cause"),
    [
        ({"20200101-000000-abcdef/logs/x": ""}, 1, "it has no run.json"),
        ({"job/run.json": ""}, 2, "not a readable run record"),
        ({"job/run.json": '{"id": "x", "status": "passed"}'}, 2, "not a readable plan"),
        ({"job/deep/run.json": '{"id": "x", "status": "cancelled", "exit_code": 130}'}, 1, "did not pass: cancelled"),
        ({"other/run.json": '{"another": "program"}'}, 0, "ok-cpu: passed"),
    ],
)
def test_no_damaged_run_is_left_out(offline, passed, files, code, cause):
    offline.write({f".pipeline/runs/{name}": text for name, text in files.items()})
    assert cause in call(offline, "report", ".pipeline/runs", expect=code)


def test_a_link_to_a_run_counts_and_a_run_among_results_does_not(offline, passed, run):
    run(offline, "bad-cpu")
    failed = passed.with_name(run.record.id)
    shutil.copytree(failed, passed / "results/cpu/ok/kept")
    (offline.root / "runs").mkdir()
    (offline.root / "runs/a").symlink_to(passed)
    call(offline, "report", "runs")
    (offline.root / "runs/b").symlink_to(failed)
    assert "bad-cpu: failed" in call(offline, "report", "runs", expect=1)


SHARDED = """
[steps.build]
pass-env = ["FLAVOR"]
cache = false
run = 'echo {} > $PIPELINE_OUT/lib'
[steps.test]
kind = "scripts"
needs = ["build"]
scripts.a.run = "true"
scripts.b.run = "true"
"""


@pytest.mark.parametrize(("content", "code"), [("$FLAVOR", 1), ("$$", 1), ("same", 0)])
def test_shards_tested_one_build_only_if_its_results_are_equal(offline, run, monkeypatch, content, code):
    offline.write({"pipeline.toml": SHARDED.format(content)})
    for index in (1, 2):
        monkeypatch.setenv("FLAVOR", str(index) if content != "$$" else "one")
        run(offline, "test-cpu", shard=(index, 2))
    output = call(offline, "report", ".pipeline/runs", expect=code)
    assert ("different builds: the results of build-cpu differ" in output) == ("--import" in output) == bool(code)


def test_shards_that_import_one_irreproducible_build_pass(offline, run, tmp_path):
    offline.write({"pipeline.toml": SHARDED.format("$$")})
    run(offline, "build-cpu", export=tmp_path / "built")
    for shard in ("1/2", "2/2"):
        call(offline, "run", "test-cpu", "--runtime", "host", "--shard", shard, "--import", tmp_path / "built")
    assert "test-cpu: passed (2 passed; 2 shards)" in call(offline, "report", ".pipeline/runs")


def test_a_failed_collection_is_summed_up_as_in_the_run(offline, run):
    offline.write({"pipeline.toml": "[steps.test]\nkind = 'pytest'", "test_a.py": "import absent"})
    assert run(offline, "test-cpu")["test"].findings.summary == "failed before the first test"
    assert "test-cpu: failed (failed before the first test)" in call(offline, "report", expect=1)
