"""An id that a run prints, pasted into a shell after the session's name, runs that test and no other."""

import re
import shlex

import pytest

from pipeline.storage.run_folders import read_record
from tests.execution.conftest import Runs
from tests.support.inprocess import call

TESTS = """
import pytest
def test_good(): pass
@pytest.mark.parametrize("text", ["plain", {!r}])
def test_odd(text): assert text == "plain"
"""
ODD = "a b::c [d] 'e' \"f\" $g é/*"
TWICE = "def pytest_collection_modifyitems(items):\n    items.append(items[-1])\n"

LAYOUTS = {
    "a workdir below the rootdir": (
        'workdir = "py thon"',
        {"pytest.ini": "", "py thon/t/test_a.py": TESTS.format(ODD)},
    ),
    "a rootdir below the workdir": ('args = ["sub/t"]', {"sub/pytest.ini": "", "sub/t/test_a.py": TESTS.format("x")}),
    "tests outside the rootdir": (
        'args = ["-c", "ci/pytest.ini", "t"]',
        {"ci/pytest.ini": "", "t/test_a.py": TESTS.format("x")},
    ),
    "brackets in a folder": (
        "",
        {"pytest.ini": "[pytest]\ntestpaths = t", "t/[a]/test_a.py": TESTS.format("x"), "test_broken.py": "1/0"},
    ),
}


@pytest.fixture
def run(offline, monkeypatch):
    """Runs a command line as a shell would split it, with no engine. Returns its output and its tests' verdicts."""
    Runs(monkeypatch)

    def run(words, expect=1):
        output = call(offline, "run", "--runtime=host", "test-cpu", *shlex.split(words), expect=expect)
        record = offline.root / ".pipeline/runs/latest/run.json"
        return output, {test.id: test.verdict for step in read_record(record).steps for test in step.tests}

    return run


def printed_ids(output):
    """As they stand in the summary."""
    listed = re.search(r"^test-cpu failed: \d+ of \d+ tests failed: (.*)", output, re.MULTILINE)[1]
    return re.findall(r"(.+?) \(failed\)(?:, |$)", listed)


def pytest_step(settings):
    return f'[steps.test]\nkind = "pytest"\nworkers = 1\nenv.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"\n{settings}'


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pytest(offline, run, layout):
    settings, files = LAYOUTS[layout]
    offline.configure(pytest_step(settings), files)
    output, verdicts = run("")
    (printed,) = printed_ids(output)
    assert len(verdicts) == 3
    assert run(printed)[1] == {test: verdict for test, verdict in verdicts.items() if verdict == "failed"}


def test_pytest_with_a_test_that_is_collected_twice(offline, run):
    offline.configure(pytest_step(""), {"conftest.py": TWICE, "test_a.py": "def test_twice(): pass"})
    assert run("'test_a.py::test_twice #2'", expect=0)[1] == {"test_a.py::test_twice #2": "passed"}
    assert "as a test's id: test_b.py::test_twice" in run("test_b.py::test_twice", expect=2)[0]


def test_ctest(offline, run):
    cmake = """
        cmake_minimum_required(VERSION 3.19)
        project(p NONE)
        enable_testing()
        add_test(NAME setup COMMAND true)
        add_test(NAME Suite.Case COMMAND false)
        add_test(NAME Suite_Case COMMAND true)
        add_test(NAME Suite.Case2 COMMAND true)
        add_test(NAME "a+b (c) [d] 'e'|^f/0" COMMAND false)
        add_test(NAME twice COMMAND true)
        set_tests_properties(setup PROPERTIES FIXTURES_SETUP data)
        set_tests_properties(Suite.Case PROPERTIES FIXTURES_REQUIRED data)
        add_subdirectory(below)
    """
    config = "[steps.test]\nkind = 'ctest'\nprepare = 'cmake -S . -B \"$PIPELINE_BUILD\"'"
    offline.configure(config, {"CMakeLists.txt": cmake, "below/CMakeLists.txt": "add_test(NAME twice COMMAND false)"})
    assert [run(printed)[1] for printed in printed_ids(run("")[0])] == [
        {"setup": "passed", "Suite.Case": "failed"},
        {"a+b (c) [d] 'e'|^f/0": "failed"},
        {"twice #2": "failed"},
    ]
    assert "ctest has no test 'Suite.Cas'" in run("Suite.Cas", expect=2)[0]
    assert len(run("tests/test_a.py::for_a_pytest_step")[1]) == 7


def test_scripts(offline, run):
    config = """
        [steps.test]
        kind = "scripts"
        scripts.unit.run = "cp report 1.xml"
        scripts.unit.junit = "1.xml"
        scripts.unit-more.run = "true"
        scripts.split.run = 'test "$PIPELINE_SHARD" != 2/3'
    """
    offline.configure(config, {"report": '<testsuite><testcase name="a b"><failure/></testcase></testsuite>'})
    assert printed_ids(run("")[0]) == ["unit", "'unit::a b'"]
    for printed in ("unit", "'unit::a b'"):
        assert run(printed)[1] == {"unit": "failed", "unit::a b": "failed"}
    (printed,) = printed_ids(run("--shard 2/3 split")[0])
    assert run(printed)[1] == {"split[2/3]": "failed"}
    assert "its tests' ids" in run("uni", expect=2)[0]
