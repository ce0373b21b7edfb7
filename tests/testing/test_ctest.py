"""The ctest runner, on a build that an earlier step made."""

import pytest

from pipeline.common.errors import ConfigError
from pipeline.steps.testing.ctest_formats import split_arguments
from tests.testing.suites import CMAKE_STEP

HEAD = "cmake_minimum_required(VERSION 3.19)\nproject(sample {})\nenable_testing()\n"

FAULTY = """
add_library(answer SHARED answer.c)
add_executable(program main.c)
target_link_libraries(program answer)
add_test(NAME linked COMMAND program)
add_test(NAME "odd [name]" COMMAND touch ${CMAKE_BINARY_DIR}/written)
add_test(NAME fails COMMAND sh -c "echo the reason; exit 3")
add_test(NAME segfaults COMMAND sh -c "kill -SEGV $$")
add_test(NAME hangs COMMAND sleep 600)
add_test(NAME kills_ctest COMMAND sh -c "kill -9 $PPID")
add_test(NAME missing COMMAND /nowhere)
add_test(NAME skips COMMAND sh -c "exit 77")
add_test(NAME disabled COMMAND false)
add_test(NAME expected COMMAND false)
add_test(NAME bad_setup COMMAND false)
add_test(NAME needs_it COMMAND true)
set_tests_properties(hangs PROPERTIES TIMEOUT 0.3)
set_tests_properties(kills_ctest PROPERTIES RUN_SERIAL ON)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(disabled PROPERTIES DISABLED ON)
set_tests_properties(expected PROPERTIES WILL_FAIL ON)
set_tests_properties(bad_setup PROPERTIES FIXTURES_SETUP bad)
set_tests_properties(needs_it PROPERTIES FIXTURES_REQUIRED bad)
add_subdirectory(below)
"""


def test_each_fault_gets_its_verdict(suite):
    files = {
        "CMakeLists.txt": HEAD.format("C") + FAULTY,
        "answer.c": "int answer(void) { return 42; }",
        "main.c": "int answer(void); int main(void) { return answer() != 42; }",
        "below/CMakeLists.txt": "add_test(NAME fails COMMAND true)",
    }
    project = suite(files, 'needs = ["build"]' + CMAKE_STEP, kind="ctest")
    run = project.run("--workers", "1")
    assert run.code == 1
    assert run.verdicts() == {
        "linked": "passed",
        "odd [name]": "passed",
        "fails": "failed",
        "segfaults": "crashed",
        "hangs": "timeout",
        "kills_ctest": "crashed",
        "missing": "error",
        "skips": "skipped",
        "disabled": "skipped",
        "expected": "passed",
        "bad_setup": "failed",
        "needs_it": "error",
        "fails #2": "passed",
    }
    assert "the reason" in run.test("fails").failure.output
    assert (run.test("hangs").file, run.test("hangs").line) == ("CMakeLists.txt", 12)

    filtered = project.run("-R", "linked", "-V")
    assert (filtered.code, filtered.verdicts()) == (0, {"linked": "passed"})
    assert [step.status for step in filtered.record.steps if step.name == "build"] == ["cached"]
    assert "no tests were found" in project.run("-k", "nothing").step.reason


TIED = """
add_test(NAME start COMMAND touch /tmp/server)
add_test(NAME stop COMMAND rm /tmp/server)
set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP server)
add_test(NAME second COMMAND sh -c "test -e /tmp/first && test -e tried || { touch tried; false; }")
add_test(NAME first COMMAND touch /tmp/first)
set_tests_properties(second PROPERTIES DEPENDS first)
foreach(n 1 2 3 4)
  add_test(NAME client${n} COMMAND test -e /tmp/server)
  set_tests_properties(client${n} PROPERTIES FIXTURES_REQUIRED server)
  add_test(NAME locked${n} COMMAND sh -c "mkdir held && sleep 0.1 && rmdir held")
  set_tests_properties(locked${n} PROPERTIES RESOURCE_LOCK port)
endforeach()
"""


@pytest.mark.slow
@pytest.mark.each_engine
def test_fixtures_dependencies_and_locks_hold_across_shards_and_workers(suite):
    settings = "retries = 1\nprepare = 'cmake -B \"$PIPELINE_BUILD\"'"
    project = suite({"CMakeLists.txt": HEAD.format("NONE") + TIED}, settings, kind="ctest")
    runs = [project.run("--shard", f"{index}/2", "--workers", "3") for index in (1, 2)]
    assert [run.code for run in runs] == [0, 0], runs[0].output + runs[1].output
    assert all(run.suite.tests for run in runs)
    assert "test-cpu: passed (11 passed, 1 flaky; 2 shards)" in project.report(*runs).output


def test_arguments_are_sorted_into_filters_and_the_rest():
    assert split_arguments(["-V", "-k", "a", "--label-regex=b", "-C", "Debug"]) == (
        ["-R", "a", "--label-regex", "b"],
        ["-V", "-C", "Debug"],
    )
    with pytest.raises(ConfigError, match="`workers`"):
        split_arguments(["-j8"])
