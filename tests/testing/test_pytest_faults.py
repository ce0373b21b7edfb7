"""Every way in which a pytest suite can go wrong gets its verdict, in real containers."""

from xml.etree import ElementTree

import pytest

FAULTY = """
import ctypes, os, signal, sys, time
import pytest

def test_first(): pass
def test_fails(): assert 1 + 1 == 3
def test_segfaults():
    print("last words")
    ctypes.string_at(0)
def test_exits_zero(): os._exit(0)
def test_leaves_pytest(): pytest.exit("enough", returncode=0)
@pytest.mark.pipeline(timeout=1)
def test_hangs():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)
def test_eats_memory():
    hoard = [b"x" * (32 << 20) for _ in range(64)]

@pytest.fixture
def broken_teardown():
    yield
    raise RuntimeError("in teardown")
def test_teardown(broken_teardown): pass
def test_subtest(subtests):
    with subtests.test("bad"): assert False
    with subtests.test("good"): pass
def test_skips(): pytest.skip("not today")
@pytest.mark.xfail
def test_xfails(): assert False
@pytest.mark.xfail
def test_xpasses(): pass
@pytest.mark.parametrize("text", ["a::b #c [d]", "https://user:word@host.invalid"])
def test_odd_ids(text): pass
def test_last(): pass
"""


def test_each_fault_is_pinned_on_its_test_and_the_rest_continue(suite):
    run = suite({"test_a.py": FAULTY}, 'memory = "256m"').run("--workers", "1")
    assert run.code == 1
    assert run.verdicts("test_a.py::test_") == {
        "first": "passed",
        "fails": "failed",
        "segfaults": "crashed",
        "exits_zero": "crashed",
        "leaves_pytest": "crashed",
        "hangs": "timeout",
        "eats_memory": "out-of-memory",
        "teardown": "error",
        "subtest": "failed",
        "skips": "skipped",
        "xfails": "xfailed",
        "xpasses": "xpassed",
        "odd_ids[a::b #c [d]]": "passed",
        "odd_ids[https://***@host.invalid]": "passed",
        "last": "passed",
    }
    assert not run.suite.problems
    assert [test for process in run.suite.processes for test in process.tests] == list(run.verdicts())
    segfault = run.test("test_a.py::test_segfaults").failure
    assert "SIGSEGV" in segfault.message
    assert "in test_segfaults" in segfault.stack
    assert "last words" in segfault.output
    assert "in test_hangs" in run.test("test_a.py::test_hangs").failure.stack
    (compiler_cache_tools,) = run.folder.parents[1].glob("work/**/watcher/*")
    assert not any(compiler_cache_tools.iterdir()), "the library for stacks must not go through the compiler cache"
    assert "exited with code 0" in run.test("test_a.py::test_exits_zero").failure.message
    failed = run.test("test_a.py::test_fails")
    assert (failed.file, failed.line, failed.failure.message) == ("test_a.py", 6, "assert (1 + 1) == 3")
    assert "assert (1 + 1) == 3" in run.output
    totals = ElementTree.parse(run.folder / "junit.xml").getroot().attrib
    assert [totals[key] for key in ("tests", "failures", "errors", "skipped")] == ["15", "2", "6", "2"]


PASSES = "def test_ok(): pass\n"
SKIPS = "import pytest\ndef test_a(): pytest.skip('no')"
RANDOM_ID = "import pytest, uuid\n@pytest.mark.parametrize('x', [uuid.uuid4().hex])\ndef test_a(x): pass"


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize(
    ("files", "flags", "code", "cause"),
    [
        ({"test_a.py": PASSES, "test_b.py": "import nowhere"}, [], 1, "collection error in test_b.py"),
        ({"test_a.py": ""}, [], 1, "no tests were found"),
        ({"test_a.py": PASSES}, ["-k", "other", "--shard", "1/2"], 1, "no tests were found"),
        ({"test_a.py": SKIPS, "test_b.py": "import pytest; pytest.importorskip('x')"}, [], 1, "all 2 tests were skip"),
        ({"test_a.py": "import os; os._exit(0)"}, [], 1, "exited with code 0 before it had collected"),
        ({"test_a.py": PASSES, "conftest.py": "import nowhere"}, [], 1, "No module named 'nowhere'"),
        ({"test_a.py": PASSES + "import atexit, os; atexit.register(os.abort)"}, [], 1, "SIGABRT outside any test"),
        (
            {"test_a.py": PASSES, "conftest.py": "import os\ndef pytest_sessionfinish(): os._exit(0)"},
            [], 1, "exited with code 0 outside any test",
        ),
        ({"test_a.py": "def test_a(): assert 0\n" + PASSES}, ["-x"], 1, "1 planned test(s) did not run"),
        ({"test_a.py": RANDOM_ID}, ["--workers", "2"], 1, "collected different tests"),
        ({"test_a.py": PASSES}, ["--no-such-flag"], 2, "unrecognized arguments: --no-such-flag"),
        ({"test_a.py": PASSES}, ["--collect-only"], 2, "run no test"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_fault_of_the_whole_suite_fails_the_step(suite, files, flags, code, cause):
    run = suite(files, "workers = 1").run(*flags)
    assert run.code == code, run.output
    assert cause in run.step.reason


@pytest.mark.slow
@pytest.mark.each_engine
def test_retries_and_quarantine(suite):
    tests = """
import os, pathlib
poisoned = []
def test_poisons(): poisoned.append(1)
def test_victim(): assert not poisoned
def test_crashes_once():
    if not (mark := pathlib.Path("crashed")).exists():
        mark.touch()
        os.abort()
def test_known(): assert False
"""
    project = suite({"test_a.py": tests}, 'workers = 1\nretries = 2\nquarantine = ["*::test_known"]')
    run = project.run("-x")
    assert run.code == 0, run.output
    assert run.step.findings.summary == "1 passed, 2 flaky, 1 quarantined"
    assert [attempt.outcome for attempt in run.test("test_a.py::test_victim").attempts] == ["failed", "passed"]
    assert [attempt.outcome for attempt in run.test("test_a.py::test_crashes_once").attempts] == ["crashed", "passed"]
    junit = ElementTree.parse(project.results / "junit.xml").getroot()
    assert [len(list(junit.iter(tag))) for tag in ("flakyFailure", "flakyError", "failure", "skipped")] == [1, 1, 0, 1]


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_lasting_failure_keeps_each_attempt_and_does_not_change_the_next_order(suite):
    project = suite({"test_a.py": PASSES + "def test_bad(): assert False"}, "workers = 1\nretries = 1")
    first = project.run()
    assert first.code == 1
    assert [process.tests for process in first.suite.processes] == [
        ["test_a.py::test_ok", "test_a.py::test_bad"],
        ["test_a.py::test_bad"],
    ]
    assert project.run().suite.processes[0].tests == first.suite.processes[0].tests
