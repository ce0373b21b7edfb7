"""What the pytest runner runs, where, and against which code."""

import json

import pytest
from msgspec.structs import replace

from pipeline.execution import runner
from pipeline.model.flags import Flags
from pipeline.model.plan import Selection
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.reports.base import Reporter
from tests.testing.suites import WHEEL_STEP

INSTALLED = """
import subprocess, sys
import pytest
import lib

def test_in_process(): assert "site-packages" in lib.__file__
def test_in_a_subprocess():
    code = "import sys; sys.path[:0] = ['.', 'src']; import lib; print(lib.__file__)"
    assert b"site-packages" in subprocess.check_output([sys.executable, "-c", code])
def test_what_the_wheel_lacks():
    with pytest.raises(ImportError):
        import lib.unpackaged
"""


LAYOUTS = {
    "flat": ("lib", {"conftest.py": "", "tests/__init__.py": "", "tests/test_a.py": INSTALLED}),
    "pythonpath": ("src/lib", {"pytest.ini": "[pytest]\npythonpath = src", "tests/test_a.py": INSTALLED}),
    "tests-in-package": ("lib", {"lib/tests/__init__.py": "", "lib/tests/test_a.py": INSTALLED}),
    "importlib": ("lib", {"pytest.ini": "[pytest]\naddopts = --import-mode=importlib", "lib/test_a.py": INSTALLED}),
}


@pytest.mark.parametrize(
    "layout",
    [k if k == "flat" else pytest.param(k, marks=[pytest.mark.slow, pytest.mark.each_engine]) for k in LAYOUTS],
)
def test_the_installed_wheel_is_tested_and_not_the_source_tree(suite, layout):
    package, files = LAYOUTS[layout]
    files = files | {f"{package}/__init__.py": "", f"{package}/unpackaged.py": ""}
    run = suite(files, 'install = ["build"]\nworkers = 1' + WHEEL_STEP).run()
    assert run.code == 0, run.output
    assert run.step.findings.summary == "3 passed"


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_wheel_that_lacks_its_package_fails(suite):
    files = {"lib/__init__.py": "", "test_a.py": "def test_a(): import lib"}
    run = suite(files, 'install = ["build"]\nworkers = 1' + WHEEL_STEP.replace("*.py", "*.none")).run()
    assert "not in the installed wheel" in run.test("test_a.py::test_a").failure.message


def test_workers_are_isolated_and_keep_groups_and_fixtures_together(suite):
    tests = """
import os, pathlib, time
import pytest

@pytest.fixture(scope="module")
def costly():
    time.sleep(0.05)
    with open(os.environ["PIPELINE_OUT"] + "/setups", "a") as file: file.write(f"{__name__} ")

@pytest.mark.parametrize("n", range(20))
def test_many(costly, n):
    pathlib.Path("/tmp/worker-" + os.environ["PIPELINE_WORKER"]).touch()
    assert len(list(pathlib.Path("/tmp").glob("worker-*"))) == 1
"""
    marked = "import pytest\n@pytest.mark.pipeline(together='g')\ndef test_group(): pass\n"
    files = {"test_a.py": tests + marked, "test_b.py": tests + marked + "def test_solo(): pass"}
    project = suite(files, 'alone = ["*::test_solo"]\ntogether = ["test_a.py::test_many", "test_b.py::test_many"]')
    run = project.run("--workers", "2", "--strict-markers")
    assert run.code == 0, run.output
    *shared, solo = run.suite.processes
    assert {process.worker for process in shared if process.tests} == {1, 2}
    assert any({"test_a.py::test_group", "test_b.py::test_group"} <= set(process.tests) for process in shared)
    assert solo.tests == ["test_b.py::test_solo"]
    assert solo.started >= max(process.started + process.seconds for process in shared) - 0.001
    assert sorted((project.results / "setups").read_text().split()) == ["test_a", "test_b"]
    recorded = json.loads((project.results / "test-durations.json").read_text())["steps"]["test"]["cpu"]
    assert len(recorded["tests"]) == 43
    assert min(recorded["modules"][name] for name in files) >= 0.05


@pytest.mark.slow
@pytest.mark.each_engine
def test_shards_read_the_frozen_durations_only(suite, tmp_path):
    tests = "import pytest, time\n@pytest.mark.parametrize('n', range(4))\ndef test(n): time.sleep(0.2 * (n == 0))"
    frozen = {f"test_a.py::test[{n}]": 100 if n == 2 else 1 for n in range(4)}
    project = suite({"test_a.py": tests, "test-durations.json": json.dumps(frozen)}, "workers = 1")
    assert list(project.run("--shard", "1/2").verdicts("test_a.py::test")) == ["[2]"]
    assert list(project.run("--shard", "2/2").verdicts("test_a.py::test")) == ["[0]", "[1]", "[3]"]
    other = tmp_path / "other.json"
    other.write_text(json.dumps(frozen | {"test_a.py::test[3]": 999}))
    assert list(project.run("--shard", "1/2", "--durations", str(other)).verdicts("test_a.py::test")) == ["[3]"]


@pytest.mark.slow
@pytest.mark.each_engine
def test_ids_beyond_the_command_lines_limit(suite):
    tests = "import pytest\n@pytest.mark.parametrize('x', [f'{n:0200000}' for n in range(15)])\ndef test(x): pass"
    # pytest itself puts the id into a variable, which Linux only limits when a program is started.
    assert suite({"test_a.py": tests}).run().step.findings.summary == "15 passed"


def test_a_replay_reproduces_a_test_that_fails_only_after_another(suite, monkeypatch):
    tests = "seen = []\ndef test_other(): pass\ndef test_poison(): seen.append(1)\ndef test_victim(): assert not seen"
    sample = suite({"test_a.py": tests})
    processes = (("test_a.py::test_victim",), ("test_a.py::test_poison", "test_a.py::test_victim"))
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(sample.project.cache))

    def replaying(*arguments, **options):
        return replace(plan_project(*arguments, **options), selection=Selection(replay={"test-cpu": processes}, seed=7))

    monkeypatch.setattr(runner, "plan_project", replaying)
    record = runner.run_project(load(sample.project.root), ["test-cpu"], Flags(), Reporter()).record
    replayed = record.steps[-1].findings.tests
    assert [(tuple(p.tests), p.seed) for p in replayed.processes if p.tests] == [(ids, 7) for ids in processes]
    assert [[attempt.outcome for attempt in test.attempts] for test in replayed.tests] == [
        ["passed", "failed"],
        ["passed"],
    ]


@pytest.mark.slow
def test_the_projects_own_pytest_and_plugins(suite):
    tests = """
import pytest, lib
tries = []
@pytest.mark.flaky(reruns=1)
def test_rerun():
    tries.append(1)
    assert len(tries) == 2
@pytest.mark.parametrize("n", range(20))
def test_shuffled(n): assert pytest.__version__ == "7.0.1"
@pytest.mark.xdist_group("g")
def test_one(): lib.used()
@pytest.mark.xdist_group("g")
def test_two(): pass
"""
    plugins = [
        "pytest==7.0.1",
        "pytest-xdist==3.5.0",
        "pytest-cov==5.0.0",
        "pytest-randomly==3.15.0",
        "pytest-rerunfailures==13.0",
    ]
    files = {
        "test_a.py": tests,
        "pytest.ini": "[pytest]\naddopts = -n 2 --cov=lib",
        "lib/__init__.py": "def used():\n    pass",
    }
    run = suite(files, f'install = ["build"]\nimage.pip = {plugins}' + WHEEL_STEP).run("--workers", "2", "--coverage")
    assert run.step.findings.summary == "22 passed, 1 flaky, 100.0% of lines covered", run.output
    assert any({"test_a.py::test_one", "test_a.py::test_two"} <= set(process.tests) for process in run.suite.processes)
