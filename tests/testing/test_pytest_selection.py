"""pytest's ways to run a part of a suite: paths, ids, --lf and --pdb. Such a run never counts as the whole suite's."""

import subprocess

import msgspec
import pytest

from pipeline import cli
from pipeline.ci.matrix import CiJob, Matrix
from pipeline.cli import run as run_command
from pipeline.execution.recording.exchange import read_export
from pipeline.steps.testing.filters import filter_in
from pipeline.storage.store import Store

FILES = {
    "tests/test_a.py": "def test_ok(): pass\ndef test_bad():\n    answer = 6 * 7\n    assert 0\ndef test_end(): pass",
    "tests/test_b.py": "def test_other(): pass",
}


def test_paths_and_ids_replace_the_configured_ones(both, tmp_path):
    project = both(FILES, 'workers = 1\nargs = ["tests", "--tb", "short"]')
    run = project.step("tests/test_a.py::test_ok", "-v", "tests/test_b.py", export=tmp_path / "export")
    assert run.orders == [["test_ok", "test_other"]]
    assert run.suite.summary() == "2 passed (filtered: tests/test_a.py::test_ok tests/test_b.py)"
    assert not read_export(tmp_path / "export", Store(tmp_path / "store")).jobs
    assert project.step("--ignore", "tests/test_b.py").orders == [["test_ok", "test_bad", "test_end"]]


def test_a_filtered_run_passes_the_gate_only_if_the_matrix_planned_that_filter(both, tmp_path, capsys):
    run = both(FILES, "workers = 1").step("-k", "ok or end")

    def report(command):
        job = CiJob(name="test", target="cpu", runs_on=(), command=command, steps=["test-cpu"])
        (tmp_path / "matrix.json").write_bytes(msgspec.json.encode(Matrix(commit=None, build=[job], test=[])))
        return cli.main(["report", str(run.folder), f"--expect={tmp_path}/matrix.json", f"--output={tmp_path}/report"])

    assert report("nox -s test-cpu -- -k 'ok or end'") == 0
    assert "test-cpu: passed (2 passed (filtered: -k 'ok or end'))" in capsys.readouterr().out
    assert report("nox -s test-cpu --") == 1
    assert "test-cpu may have run only some of its tests" in capsys.readouterr().err


def test_the_failures_that_a_gate_saw_go_first_in_the_next_run(both, tmp_path):
    project = both(FILES, "workers = 1")
    job = CiJob(name="test", target="cpu", runs_on=(), command="", steps=["test-cpu"])
    (tmp_path / "matrix.json").write_bytes(msgspec.json.encode(Matrix(commit=None, test=[job])))
    report = ["report", str(project.step().folder), f"--expect={tmp_path}/matrix.json", f"--output={tmp_path}/report"]
    assert cli.main(report) == 1
    again = project.step(durations=tmp_path / "report/test-durations.json")
    assert (again.orders, again.suite.filter) == ([["test_bad", "test_ok", "test_end", "test_other"]], "")


def test_last_failed_runs_the_last_failures_and_is_never_cached(both):
    project = both(FILES, "workers = 1")
    assert project.step().suite.filter == ""
    assert project.step("--ff").orders == [["test_bad", "test_ok", "test_end", "test_other"]]
    project.project.write({"tests/test_a.py": FILES["tests/test_a.py"].replace("assert 0", "assert 1")})
    fixed = project.step("--lf")
    assert (fixed.orders, fixed.suite.summary()) == ([["test_bad"]], "1 passed (filtered: --lf)")
    again = project.step("--lf")
    assert (again.status, len(again.verdicts)) == ("passed", 4)


@pytest.mark.parametrize(
    ("words", "sessions", "passed_on"),
    [
        ("test-cpu tests/test_a.py::test_ok -x", ["test-cpu"], ["tests/test_a.py::test_ok", "-x"]),
        ("test-cpu tests", ["test-cpu"], ["tests"]),
        ("test-cpu -- lib.tests --pyargs", ["test-cpu"], ["lib.tests", "--pyargs"]),
        ("test-cpu --no-cache -- -k tests a.py", ["test-cpu"], ["-k", "tests", "a.py"]),
        ("-- test-cpu ci-cpu", ["test-cpu", "ci-cpu"], []),
        ("test-cpu tset-cpu", ["test-cpu", "tset-cpu"], []),
    ],
)
def test_the_command_tells_sessions_from_tests(both, monkeypatch, words, sessions, passed_on):
    monkeypatch.chdir(both(FILES).project.root)
    seen = []
    monkeypatch.setattr(run_command, "_print_plan", lambda _, *given: seen.extend(given) or 0)
    assert cli.main(["run", "--dry-run", *words.split()]) == 0
    assert (seen[0], seen[1].passed_on) == (sessions, passed_on)


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ("-xvv --tb short --maxfail=2 -ra --pdb", ""),
        ("-v -k conv", "-k conv"),
        ("-vkconv", "-vkconv"),
        ("--tb=short tests", "tests"),
        ("--only-fast", "--only-fast"),
    ],
)
def test_any_argument_that_is_not_known_to_be_harmless_is_a_filter(arguments, found):
    assert filter_in(arguments.split()) == found


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize(("answer", "last"), [("continue", "passed"), ("quit", "not-run")])
def test_pdb_gives_the_prompt_on_one_worker(suite, answer, last):
    sample = suite(FILES, "workers = 2\ntest-timeout = 60")
    process = sample.project.start("run", "test-cpu", "tests/test_a.py", "--pdb", stdin=subprocess.PIPE)
    output = process.communicate(f"p answer + 1\n{answer}\n", timeout=300)[0]
    assert process.returncode == 1, output
    assert "(Pdb) 43" in output
    assert {"passed": "2 passed, 1 failed", "not-run": "1 passed, 1 failed, 1 not-run"}[last] + " (filtered" in output
