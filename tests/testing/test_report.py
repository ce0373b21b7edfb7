"""`pipeline report`, on the runs of real shards and on altered copies of them."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from pipeline.cli import main
from tests.support.projects import Project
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
