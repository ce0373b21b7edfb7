"""Failures that belong to no test, the order of tests, and tests that tamper with their process."""

import pytest

KNOWN = "def test_ok(): pass\ndef test_z(): assert 0"
QUARANTINE = 'quarantine = ["*::test_z"]'
GATE = "def pytest_sessionfinish(session): session.exitstatus = 1"
FIXTURE = """
import os, pytest
@pytest.fixture(scope="{}", autouse=True{})
def held(request):
    yield (things := [])
    if things: {}
"""
LEAK = FIXTURE.format("session", "", "raise OSError('leaked')")
LEAKS = "def test_a(held): held.append(1)\ndef test_z(): pass"
SHARED = "the teardown of a fixture shared by"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("conftest", "tests", "settings", "reason"),
    [
        (GATE, KNOWN, QUARANTINE, "exited with code 1 outside any test"),
        ("import atexit, os; atexit.register(os._exit, 1)", KNOWN, QUARANTINE, "exited with code 1 outside any test"),
        (
            "ran = []\ndef pytest_runtest_call(item): ran.append(1)\n"
            "def pytest_sessionfinish(session, exitstatus): session.exitstatus = exitstatus or len(ran) - 1",
            "ran = []\ndef test_a(): ran.append(1)\ndef test_z(): assert not ran",
            "retries = 1",
            "exited with code 1 outside any test",
        ),
        (LEAK, LEAKS, "retries = 1", f"{SHARED} the session failed: OSError: leaked"),
        (LEAK, LEAKS, QUARANTINE, f"{SHARED} the session failed"),
        (FIXTURE.format("module", "", "os._exit(3)"), LEAKS, QUARANTINE, f"code 3 in {SHARED} test_a.py"),
        (
            FIXTURE.format("module", ", params=[1, 2]", "assert request.param == 2"),
            LEAKS,
            'quarantine = ["*::test_a"]',
            f"{SHARED} test_a.py failed",
        ),
        ("", "def test_z(request): request.session.addfinalizer(lambda: 1 / 0)", QUARANTINE, "ZeroDivisionError"),
    ],
    ids=["gate", "exit", "gate-retried", "leak-retried", "leak", "crash", "next-parameter", "finalizer"],
)
def test_a_failure_outside_the_tests_is_not_excused_with_one(both, conftest, tests, settings, reason):
    run = both({"conftest.py": conftest, "test_a.py": tests}, f"workers = 1\n{settings}").step()
    assert run.code == 1, run.output
    assert reason in run.reason


def test_a_tests_own_teardown_is_excused_and_does_not_count_for_maxfail(both):
    tests = "def test_z(held): held.append(1)\ndef test_ok(): pass"
    files = {"conftest.py": FIXTURE.format("function", "", "1 / 0"), "test_a.py": tests}
    run = both(files, f"workers = 1\n{QUARANTINE}").step("-x")
    assert (run.code, run.orders) == (0, [["test_z", "test_ok"]]), run.output


TIED = """
import os, pytest
seen = []
@pytest.mark.pipeline(together="g")
def test_first(): seen.append(1)
def test_z(): {}
@pytest.mark.pipeline(together="g")
def test_last():
    if not seen: pytest.skip("needs the first")
    assert 0
"""


def test_the_order_is_that_of_collection_whatever_failed_before(both):
    project = both({"test_a.py": TIED.format("pass")}, "workers = 1")
    for run in (project.step(), project.step()):
        assert (run.code, run.orders) == (1, [["test_first", "test_z", "test_last"]])


def test_an_excused_crash_does_not_part_tests_that_are_tied(both):
    run = both({"test_a.py": TIED.format("os._exit(0)")}, f"workers = 1\n{QUARANTINE}").step()
    assert run.orders == [["test_first", "test_z"], ["test_first", "test_last"]]
    assert run.verdicts["test_a.py::test_last"] == "failed"


TAMPERING = """
import os, signal, sys, time
import pytest

@pytest.fixture(scope="module", autouse=True)
def clock():
    real = time.perf_counter
    with pytest.MonkeyPatch.context() as patch:
        for module in list(sys.modules.values()):  # As freezegun does.
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is real:
                    patch.setattr(module, name, lambda: 0.0)
        yield

def test_sleeps(): time.sleep(0.2)
@pytest.mark.parametrize("leave", [sys.exit, lambda code: None, lambda code: pytest.exit("", code)], ids="abc")
def test_forks(leave):
    if pid := os.fork():
        os.waitpid(pid, 0)
    else:
        leave(0)
def test_reuses_descriptors():
    null = os.open(os.devnull, os.O_RDWR)
    for number in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{number}").endswith(("/events", "/stack")):
            os.dup2(null, int(number))
        elif os.path.realpath(f"/proc/self/fd/{number}").endswith("/orders"):
            os.close(int(number))
def test_ignores_signals():
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
def test_removes_its_folder(tmp_path):
    os.chdir(tmp_path)
    tmp_path.rmdir()
def test_empties_the_environment():  # After tmp_path: without TMPDIR, pytest would tidy the outer run's folders.
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        del os.environ[name]
def test_last(): pass
"""


def test_tests_may_tamper_with_their_process(both):
    run = both({"test_a.py": TAMPERING}, "workers = 1\ntest-timeout = 30\ntimeout = 120").step()
    assert (run.code, run.suite.summary(), len(run.orders)) == (0, "9 passed", 1), run.output
    assert run.suite.tests[0].seconds >= 0.2


def test_options_that_assume_one_process_or_xdists_workers(both):
    tests = """
        import os, pytest
        seen = []
        @pytest.mark.parametrize("n", range(6))
        def test(n, tmp_path, worker_id):
            assert seen == list(range(n))
            seen.append(n)
            assert worker_id == f"gw{int(os.environ['PIPELINE_WORKER']) - 1}"
            assert tmp_path.parent.parent.name == "base"
    """
    options = "[pytest]\naddopts = -p xdist -n 2 --dist loadfile --basetemp=base --cache-clear"
    files = {"test_a.py": tests.replace("range(6)", "range(30)"), "test_b.py": tests, "pytest.ini": options}
    run = both(files, "workers = 2").step()
    assert run.code == 0, run.output


ALL_COVERED = """
ran = set()
def pytest_runtest_call(item): ran.add(item.name)
def pytest_sessionfinish(session):
    if len(ran) < {}: session.exitstatus = 1
"""


@pytest.mark.parametrize(("needed", "code"), [(2, 0), (3, 1)])
def test_a_hook_that_fails_a_part_of_the_suite_is_asked_about_the_whole(both, needed, code):
    project = both({"conftest.py": ALL_COVERED.format(needed), "test_a.py": "def test_a(): pass\ndef test_b(): pass"})
    run = project.step(shard=(1, 2), workers=1)
    assert (run.code, len(run.verdicts), len(run.orders)) == (code, 1, 1), run.output
