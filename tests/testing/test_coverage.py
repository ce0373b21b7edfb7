"""Coverage of Python and C, merged across workers, shards and steps."""

import pytest

from pipeline.steps.testing.coverage.lcov import Coverage
from tests.testing.suites import CMAKE_STEP, WHEEL_STEP

LIBRARY = """\
def sign(x):
    if x < 0:
        return "<negative>"
    return "positive"
def in_a_subprocess():
    return 1
def unused():
    return 2
"""

TESTS = """
import subprocess, sys, lib
def test_negative(): lib.sign(-1)
def test_positive(): lib.sign(1)
def test_subprocess(): subprocess.check_call([sys.executable, "-c", "import lib; lib.in_a_subprocess()"])
"""

PROGRAM = """\
int main(int count, char **words) {
  if (words[1][0] == 'a')
    return 0;
  if (words[1][0] == 'b')
    return count - 2;
  return 1;
}
"""

CMAKE = """
cmake_minimum_required(VERSION 3.19)
project(sample C)
enable_testing()
add_executable(program native/main.c)
target_compile_options(program PRIVATE --coverage)
target_link_options(program PRIVATE --coverage)
add_test(NAME a COMMAND program a)
add_test(NAME b COMMAND program b)
"""


def missed(path):
    coverage = Coverage()
    coverage.read(path.read_text().splitlines())
    return {name: [line for line, ran in file.lines.items() if not ran] for name, file in coverage.files.items()}


def sharded_equals_whole(project):
    """Returns the merged report's coverage folder."""
    whole = project.run("--coverage")
    assert whole.code == 0, whole.output
    expected = (project.results / "coverage/lcov.info").read_text()
    runs = [project.run("--coverage", "--shard", f"{index}/2", "--workers", "1") for index in (1, 2)]
    assert (project.results / "coverage/lcov.info").read_text() != expected
    assert project.report(*runs).code == 0
    assert (project.merged / "coverage/lcov.info").read_text() == expected
    return project.merged / "coverage"


@pytest.mark.slow
def test_python_in_the_installed_wheel(suite):
    files = {"src/lib/__init__.py": LIBRARY, "src/lib/never.py": "x = 1\n", "tests/test_a.py": TESTS}
    folder = sharded_equals_whole(suite(files, 'install = ["build"]' + WHEEL_STEP))
    assert missed(folder / "lcov.info") == {"src/lib/__init__.py": [8], "src/lib/never.py": [1]}
    assert "77.7% of lines" in (folder / "html/index.html").read_text()
    assert any("&lt;negative&gt;" in page.read_text() for page in (folder / "html").iterdir())


@pytest.mark.slow
def test_c_built_by_an_earlier_step(suite):
    project = suite({"CMakeLists.txt": CMAKE, "native/main.c": PROGRAM}, 'needs = ["build"]' + CMAKE_STEP, kind="ctest")
    assert missed(sharded_equals_whole(project) / "lcov.info") == {"native/main.c": [6]}


def test_lcov_that_scripts_hand_over(suite):
    scripts = """
[steps.test.scripts]
one = { run = 'printf "SF:$PWD/a.cc\\nDA:1,5\\nDA:2,0\\nDA:3,0\\nend_of_record\\n" > 1.dat', lcov = "1.dat" }
two = { run = 'printf "SF:a.cc\\r\\nDA:2,1\\r\\nend_of_record\\r\\n" > 2.dat', lcov = "2.dat" }
none = { run = 'test "$PIPELINE_COVERAGE"', lcov = "3.dat" }
"""
    project = suite({"a.cc": "a\nb\nc\n"}, scripts, kind="scripts")
    assert project.run("--coverage").verdicts() == {"one": "passed", "two": "passed", "none": "error"}
    assert missed(project.results / "coverage/lcov.info") == {"a.cc": [3]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pytest", "ctest"])
def test_on_the_host_runtime(suite, kind):
    files = {"lib/__init__.py": LIBRARY, "test_a.py": TESTS, "CMakeLists.txt": CMAKE, "native/main.c": PROGRAM}
    settings = 'install = ["build"]' + WHEEL_STEP if kind == "pytest" else 'needs = ["build"]' + CMAKE_STEP
    project = suite(files, settings, kind)
    run = project.run("--coverage", "--runtime", "host")
    assert run.code == 0, run.output
    expected = {"lib/__init__.py": [8]} if kind == "pytest" else {"native/main.c": [6]}
    assert missed(project.results / "coverage/lcov.info") == expected
