"""The commands that a project has ctest run before and after its tests, with the real ctest and no engine."""

import subprocess

import pytest

from tests.execution.conftest import Runs

STEP = """
[steps.test]
kind = "ctest"
prepare = 'cp *.cmake "$PIPELINE_BUILD"'
workers = 1
quarantine = ["known"]
"""
TESTS = "# Build directory: none\nadd_test(writes touch written)\n"


@pytest.mark.parametrize(
    ("when", "command", "passes"),
    [
        ("PRE", "echo {not JSON}", True),
        ("PRE", "false", False),
        ("POST", "cat written;echo 'two words'", True),
        ("POST", "true;test ! -e written", False),
    ],
)
def test_the_verdict_is_that_of_plain_ctest_beside_a_quarantined_failure(offline, monkeypatch, when, command, passes):
    files = {"CTestTestfile.cmake": TESTS + "add_test(known false)\n"}
    files["CTestCustom.cmake"] = "include(${CMAKE_CURRENT_LIST_DIR}/hooks.cmake)"
    files["hooks.cmake"] = f'set(CTEST_CUSTOM_{when}_TEST "{command}")'
    offline.write({"pipeline.toml": STEP, **files})
    step = Runs(monkeypatch)(offline, "test-cpu")["test"]
    plain = subprocess.run(["ctest", "-E", "known"], cwd=offline.root, capture_output=True)
    assert (plain.returncode == 0, step.status == "passed") == (passes, passes)
    assert passes or f"after the tests failed: {command.rpartition(';')[2]}" in step.reason
