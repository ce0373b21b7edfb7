"""What stays in the backend's build folder. The builds are real, by this machine's CMake, Ninja and make."""

import os
import subprocess
import sys

import pytest

from pipeline.steps.wheel.agent.wheel_build_folder import BuildFolder
from tests.support.projects import write

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(answer C)
        include(defaults.cmake)
        file(STRINGS VERSION.txt text)
        set(VERSION ${text} CACHE STRING "")
        file(STRINGS "second dir/value.h" line)
        string(REGEX MATCH "[0-9]+" digits "${line}")
        set(PARSED ${digits} CACHE STRING "")
        add_custom_command(OUTPUT made.h COMMAND ${PYTHON} ${CMAKE_SOURCE_DIR}/generate.py >made.h)
        add_library(other other.c)
        add_executable(answer main.c made.h)
        target_include_directories(answer PRIVATE first "second dir" ${CMAKE_BINARY_DIR})
        set_property(SOURCE main.c PROPERTY COMPILE_DEFINITIONS C=${C} VERSION=${VERSION} PARSED=${PARSED})
    """,
    "defaults.cmake": 'set(C 1 CACHE STRING "")\n',
    "VERSION.txt": "1\n",
    "first/other.h": "",
    "second dir/value.h": "#define VALUE 1\n",
    "generate.py": "import table\nprint('#define MADE', table.N)\n",
    "table.py": "N = 1\n",
    "package/module.py": "",
    "setup.py": "",
    "main.c": """
        #include <stdio.h>
        #include "value.h"
        #include "made.h"
        int main(void) { printf("%d %d %d %d %d", C, VERSION, VALUE, PARSED, MADE); }
    """,
    "other.c": "int other;\n",
}


class Builds:
    def __init__(self, root):
        self.source, self.folder = root / "src", root / "backend"

    def prepared(self, edits, environment="one"):
        write(self.source, edits)
        return BuildFolder(self.folder, [self.source], [self.source / "kept"]).prepared(environment)

    def cmake(self, edits, generator="Ninja"):
        """What the program prints, and whether the object of other.c, which no edit touches, was kept."""
        tree = self.folder / "setuptools"
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        with self.prepared(edits):
            other = tree / "CMakeFiles/other.dir/other.c.o"
            before = other.exists() and other.stat().st_mtime_ns
            options = ["-G", generator, f"-DPYTHON={sys.executable}", "-DCMAKE_C_COMPILER_FORCED=ON"]
            subprocess.run(["cmake", "-S", self.source, "-B", tree, *options], check=True)
            subprocess.run(["cmake", "--build", tree], check=True, env=env)
        return subprocess.check_output([tree / "answer"], text=True), other.stat().st_mtime_ns == before

    def left(self, edits, **options):
        """The files that a build after the edits starts with."""
        with self.prepared(edits, **options):
            return {str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def builds(tmp_path):
    return Builds(tmp_path)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_edits_to_compiler_inputs_and_python_files_keep_the_objects_but_no_cached_setting(builds, generator):
    assert builds.cmake(PROJECT, generator) == ("1 1 1 1 1", False)
    edits = {"second dir/value.h": "#define VALUE 2\n", "package/module.py": "x = 1", "kept/new.o": ""}
    assert builds.cmake(edits, generator) == ("1 1 2 2 1", True)


def test_any_other_change_starts_clean(builds, capfd):
    builds.cmake(PROJECT)
    for edits, printed in [
        ({"defaults.cmake": 'set(C 2 CACHE STRING "")\n'}, "2 1 1 1 1"),
        ({"VERSION.txt": "2\n"}, "2 2 1 1 1"),
        ({"first/value.h": "#define VALUE 2\n"}, "2 2 2 1 1"),
        ({"table.py": "N = 2\n"}, "2 2 2 1 2"),
        ({"generate.py": "print('#define MADE 3')\n"}, "2 2 2 1 3"),
        ({"setup.py": "# another -D"}, "2 2 2 1 3"),
    ]:
        assert builds.cmake(edits) == (printed, False), edits
    assert "first/value.h was added" in capfd.readouterr().out


def test_a_changed_file_with_an_old_time_starts_clean(builds):
    builds.cmake(PROJECT)
    write(builds.source, {"second dir/value.h": "#define VALUE 2\n"})
    os.utime(builds.source / "second dir/value.h", (1, 1))
    assert builds.cmake({}) == ("1 1 2 2 1", False)


def test_objects_that_setuptools_compiled_beside_those_of_ninja_are_dropped(builds):
    rules = "rule compile\n  command = cc -MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc\n"
    with builds.prepared({"a.c": '#include "a.h"\n', "a.h": ""}):
        ninja = f"{rules}build a.o: compile {builds.source}/a.c\n"
        write(builds.folder / "setuptools", {"build.ninja": ninja, "library/b.o": ""})
        subprocess.run(["ninja"], cwd=builds.folder / "setuptools", check=True)
    assert {path for path in builds.left({"a.h": "int a;"}) if path.endswith(".o")} == {"setuptools/a.o"}
    assert builds.left({}, environment="other build requirements") == set()


@pytest.mark.parametrize(
    ("edited", "stays"),
    [("src/lib.rs", {"own", "serde"}), ("build.rs", {"serde"}), ("data.txt", {"serde"}), (".cargo/config.toml", set())],
)
def test_cargo_forgets_the_projects_crates_when_a_build_script_may_give_something_else(builds, edited, stays):
    """The target folder is a stand-in. test_backends.py has the real Cargo."""
    files = dict.fromkeys(["src/lib.rs", "build.rs", "data.txt", ".cargo/config.toml"], "")
    with builds.prepared(files | {"Cargo.toml": '[package]\nname = "own"\n[dependencies]\nserde = "1"\n'}):
        target = {
            "libown.d": f"libown.so: {builds.source}/build.rs {builds.source}/src/lib.rs\n",
            "build/own-1/build_script_build-1.d": "build_script_build-1: build.rs\n",
        }
        write(
            builds.folder / "cargo/release", target | {".fingerprint/own-1/own": "", ".fingerprint/serde-2/serde": ""}
        )
    os.utime(builds.folder / "inputs.json", (1, 1))
    assert {os.path.basename(path) for path in builds.left({edited: "new"}) if ".fingerprint" in path} == stays
