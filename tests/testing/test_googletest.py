"""GoogleTest programs under the ctest runner. One program is compiled, once."""

import pytest

from tests.support.projects import Project
from tests.testing.suites import CMAKE_STEP, Sample

pytestmark = pytest.mark.slow

PROGRAM = r"""
#include <gtest/gtest.h>
TEST(G, Ok) {}
TEST(G, Fails) { FAIL(); }
TEST(G, Skips) { GTEST_SKIP(); }
TEST(G, FailsThenSkips) { EXPECT_EQ(1, 2); GTEST_SKIP(); }
TEST(G, DISABLED_Off) { FAIL(); }
TEST(G, Leaves) { puts("last words"); exit(0); }
TEST(G, LeavesAtOnce) { _Exit(0); }
TEST(G, LeavesLoudly) { for (int i = 0; i < 40000; i++) printf("log line %d\n", i); exit(0); }
TEST(G, LeavesLikeAPass) { puts("[  PASSED  ] 1 test."); exit(0); }
TEST(G, LeavesOnce) { if (!fopen("tried", "r") && fopen("tried", "w")) exit(0); }
TEST(G, GivesUp) { puts("bad input"); exit(1); }
TEST(G, QuotesAnEmptyRun) { puts("[==========] Running 0 tests\n[==========] 0 tests from 0 test suites ran."); }
TEST(G, Dies) {
  EXPECT_EXIT(exit(0), testing::ExitedWithCode(0), "");
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_DEATH(abort(), "");
}
int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  auto &listeners = testing::UnitTest::GetInstance()->listeners();
  if (getenv("SILENT")) delete listeners.Release(listeners.default_result_printer());
  return RUN_ALL_TESTS();
}
"""
DISCOVERED = {
    "G.Ok": "passed",
    "G.Fails": "failed",
    "G.Skips": "skipped",
    "G.FailsThenSkips": "failed",
    "G.Off": "skipped",
    "G.Leaves": "crashed",
    "G.LeavesAtOnce": "crashed",
    "G.LeavesLoudly": "crashed",
    "G.LeavesLikeAPass": "crashed",
    "G.LeavesOnce": "flaky",
    "G.GivesUp": "failed",
    "G.QuotesAnEmptyRun": "passed",
    "G.Dies": "passed",
}
OK, LEAVES, NOTHING = (f"$<TARGET_FILE:g> --gtest_filter={name}" for name in ("G.Ok", "G.Leaves", "Nope"))
SILENT = "ENVIRONMENT SILENT=1"
ADDED = {
    "brief": (f"{LEAVES} --gtest_brief=1", "", "crashed"),
    "coloured": (f"{LEAVES} --gtest_color=yes", "", "crashed"),
    "silent": (LEAVES, SILENT, "crashed"),
    "own_report": (f"{LEAVES} --gtest_output=xml:left.xml", "", "crashed"),
    "in_a_script": (f'sh -c "{OK} && {LEAVES} > /dev/null"', "", "crashed"),
    "first_of_two": (f'sh -c "{LEAVES} && {OK}"', "", "crashed"),
    'an "odd" ${name} é': (LEAVES, "", "crashed"),
    "nothing": (NOTHING, "", "error"),
    "nothing_brief": (f"{NOTHING} --gtest_brief=1", "", "error"),
    "nothing_coloured": (f"{NOTHING} --gtest_color=yes", "", "error"),
    "nothing_silent": (NOTHING, SILENT, "error"),
    "nothing_enabled": ("g --gtest_filter=*Off", "", "error"),
    "nothing_but_a_match": (NOTHING, "PASS_REGULAR_EXPRESSION PASSED", "error"),
    "nothing_own_xml": (f"{NOTHING} --gtest_output=xml:none.xml", SILENT, "error"),
    "nothing_own_json": (NOTHING, 'ENVIRONMENT "SILENT=1;GTEST_OUTPUT=json:none.json"', "error"),
    "nothing_own_folder": (f"{NOTHING} --gtest_output=xml:reports/ --gtest_color=yes", "", "error"),
    "nothing_shared_report": (f"{NOTHING} --gtest_output=xml:both.xml --gtest_brief=1", "", "error"),
    "ok_shared_report": (f"{OK} --gtest_output=xml:both.xml", "", "passed"),
    "ok_coloured": (f"{OK} --gtest_color=yes", "", "passed"),
    "ok_own_json": (f"{OK} --gtest_output=json:ok.json", "", "passed"),
    "ok_own_report_is_written": (
        f'sh -c "{OK} && test -s mine.xml"',
        "ENVIRONMENT GTEST_OUTPUT=xml:mine.xml",
        "passed",
    ),
    "ok_own_environment": ("printenv SILENT", SILENT, "passed"),
    "ok_one_of_two": (f'sh -c "{OK} && {NOTHING}"', "", "passed"),
    "ok_listing": ("g --gtest_list_tests", "", "passed"),
    "ok_help": ("g --help", "", "passed"),
    "ok_will_fail": ("g --gtest_filter=G.GivesUp", "WILL_FAIL ON", "passed"),
    "ok_expected_words": ("g --gtest_filter=G.GivesUp", 'PASS_REGULAR_EXPRESSION "bad input"', "passed"),
    "ok_opted_out": (LEAVES, "ENVIRONMENT TEST_PREMATURE_EXIT_FILE=", "passed"),
    "ok_other_program": ('echo "[ RUN      ] 0 tests from 0 test suites ran."', "", "passed"),
    "twin": (LEAVES, "", "crashed"),
}
"""By name: the command, the properties and the verdict."""
CMAKE = """
cmake_minimum_required(VERSION 3.19)
project(sample CXX)
enable_testing()
find_package(GTest REQUIRED)
include(GoogleTest)
add_executable(g g.cc)
target_link_libraries(g GTest::gtest)
gtest_discover_tests(g DISCOVERY_TIMEOUT 60)
add_subdirectory(below)
""" + "".join(
    f"add_test(NAME [[{name}]] COMMAND {command})\nset_tests_properties([[{name}]] PROPERTIES LABELS x {properties})\n"
    for name, (command, properties, _) in ADDED.items()
)


@pytest.fixture(scope="module")
def ran(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("googletest")
    files = {"CMakeLists.txt": CMAKE, "g.cc": PROGRAM, "below/CMakeLists.txt": f"add_test(NAME twin COMMAND {OK})"}
    settings = 'needs = ["build"]\nworkers = 1\nretries = 1' + CMAKE_STEP + 'image.packages = ["libgtest-dev"]'
    return Sample(Project(folder / "project", folder / "cache")).fill(files, settings, kind="ctest").run()


def test_a_program_that_leaves_early_or_runs_nothing_does_not_pass_whatever_it_prints(ran):
    added = {name: verdict for name, (_, _, verdict) in ADDED.items()}
    assert ran.verdicts() == DISCOVERED | added | {"twin #2": "passed"}
    assert (ran.code, ran.suite.problems) == (1, [])


def test_the_output_is_kept_for_an_early_exit_and_not_for_a_pass(ran):
    assert "last words" in ran.test("G.Leaves").failure.output
    assert ran.test("G.Ok").attempts[0].output == ""
