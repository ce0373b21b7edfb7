"""A C++ upstream of 200 commits, of which one plants a fault, and a project that patches and tests it."""

import random
import subprocess

from tests.support.diffs import diff
from tests.support.projects import git

COMMITS, PLANTED = 200, 131
DOES_NOT_BUILD, PATCH_FAILS = range(91, 111), range(141, 161)
"""They hold the commits that halving comes to first."""
_FILES_PER_HEADER = 10

BUILD = 'cmake -G Ninja -S "$1" -B "$2" -DCMAKE_BUILD_TYPE=Release && cmake --build "$2"'
TEST = 'test "$("$1"/mathlib)" = "ours 3"'
_CONFIG = """
[sources.mathlib]
url = "../mathlib"
patches = "patches"
[steps.build]
run = 'sh build.sh $PIPELINE_SOURCE_MATHLIB $PIPELINE_BUILD; cp $PIPELINE_BUILD/mathlib $PIPELINE_OUT'
[steps.test]
needs = ["build"]
sources = []
run = 'sh test.sh $PIPELINE_STEP_BUILD'
"""
_MAIN = """#include <cstdio>
const char *device();
int rounded(double);
int main() { std::printf("%s %d\\n", device(), rounded(2.5)); }
"""
_DEVICE = 'const char *device() { return "cpu"; }\n'
_ROUND = "int rounded(double x) { return int(x + 0.5); }\n"
_HEAVY = """#include <algorithm>
#include <map>
#include <sstream>
#include <vector>
std::string describe{0}(std::map<std::string, std::vector<double>> table) {{
  std::ostringstream text;
  for (auto &[name, values] : table) {{
    std::stable_sort(values.begin(), values.end());
    text << name << values.at({0});
  }}
  return text.str();
}}
"""


def _changes(files, heavy):
    """The subject and the files of each commit. 5% change a header, 45% a source file, and the rest the docs."""

    def operator(index, version):
        text = f'#include "group{index // _FILES_PER_HEADER}.h"\n'
        text += f"int op{index}(int x) {{ return SCALE * x + {version}; }}\n"
        return {f"op{index}.cpp": text + _HEAVY.format(index) * heavy}

    def header(index, version):
        return {f"group{index // _FILES_PER_HEADER}.h": f"constexpr int SCALE = {version};\n"}

    sources = " ".join(["main.cpp", "device.cpp", "round.cpp", *(f"op{index}.cpp" for index in range(files))])
    first = {"main.cpp": _MAIN, "device.cpp": _DEVICE, "round.cpp": _ROUND, "NEWS": ""}
    first["CMakeLists.txt"] = (
        f"cmake_minimum_required(VERSION 3.20)\nproject(m CXX)\nadd_executable(mathlib {sources})\n"
    )
    for index in range(files):
        first |= operator(index, 0) | header(index, 0)
    yield "Begin", first
    special = {
        DOES_NOT_BUILD.start: ("Forget a semicolon", {"round.cpp": _ROUND.replace(";", "")}),
        DOES_NOT_BUILD.stop: ("Add the semicolon", {"round.cpp": _ROUND}),
        PLANTED: ("Round halves down", {"round.cpp": _ROUND.replace("0.5", "0.4999")}),
        PATCH_FAILS.start: ("Rename the device", {"device.cpp": _DEVICE.replace("cpu", "host")}),
        PATCH_FAILS.stop: ("Revert the device's name", {"device.cpp": _DEVICE}),
    }
    rng = random.Random(1)
    for number in range(1, COMMITS + 1):
        kind, index = rng.random(), rng.randrange(files)
        change = header(index, number) if kind < 0.05 else operator(index, number) if kind < 0.5 else None
        yield special.get(number, (f"Change {number}", change or {"NEWS": f"{number}\n"}))


def plant(project, files, *, heavy=False, more_steps=""):
    """Make the upstream beside the project. Returns its commits, oldest first, from the good one."""
    stream = ""
    for number, (subject, changed) in enumerate(_changes(files, heavy)):
        stream += f"commit refs/heads/main\ncommitter tests <tests@example.invalid> {10**9 + number} +0000\n"
        stream += f"data {len(subject)}\n{subject}\n"
        stream += "".join(f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in changed.items())
    git(project.root.parent, "init", "--bare", upstream := project.root.parent / "mathlib")
    subprocess.run(["git", "fast-import", "--quiet"], cwd=upstream, input=stream.encode(), check=True)
    patch = diff("device.cpp", _DEVICE, _DEVICE.replace("cpu", "ours"))
    project.configure(_CONFIG + more_steps, {"patches/device.patch": patch, "build.sh": BUILD, "test.sh": TEST})
    return git(upstream, "rev-list", "--reverse", "main").split()
