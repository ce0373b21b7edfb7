"""aarch64 wheels that are built on x86-64, and tested under QEMU."""

import platform
import re
import subprocess
import sys

import pytest

from pipeline.common.network import HostNetwork
from pipeline.model.plan import Recipe
from pipeline.runtimes.docker.images import Images
from pipeline.steps.check.formats.instructions import optional_set
from tests.ci.test_matrix import matrix
from tests.release.support import manifest
from tests.support.built_wheels import WHEEL_STEP, package
from tests.support.inprocess import call
from tests.support.projects import commit
from tests.support.sdists import unpack_sdist
from tests.wheel.test_backends import BACKENDS, SOURCES

TARGET = '[targets.arm]\nmachine = "aarch64"\nplatform = "manylinux_2_28"\ncross = true\n'
BUILD = f'{TARGET}[steps.build]\nkind = "wheel"\n'
ANSWER = "int a(void) { return 1; }"


def test_a_base_for_both_processors_gives_each_its_own_tag(monkeypatch):
    images = Images(None, None, HostNetwork(b"", {}, {}, (), ()), {}, None)
    recipe, tags = Recipe(device="cpu", base="debian", dockerfile="", files={}), {}
    for machine in ("x86_64", "aarch64", "arm64"):
        monkeypatch.setattr(platform, "machine", lambda machine=machine: machine)
        tags[machine] = images.tag(recipe, f"debian@sha256:{'0' * 64}")
    assert tags["x86_64"] != tags["aarch64"] == tags["arm64"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (f'{TARGET}device = "cuda"', "cuda code cannot be cross-compiled"),
        (TARGET.replace("aarch64", "x86_64"), 'it needs machine = "aarch64"'),
        (TARGET.replace("manylinux_2_28", "musllinux_1_2"), 'it needs platform = "manylinux_2_28"'),
        (TARGET, "Run it in a container"),
    ],
)
def test_what_cannot_be_cross_compiled_is_refused(offline, config, said):
    offline.configure(f"{config}\n[steps.build]\nrun = 'true'")
    assert said in call(offline, "run", "build-arm", "--runtime=host", expect=2)
    assert said in call(offline, "run", "build-arm", "--runtime=host", "--dry-run", expect=2)


@pytest.mark.parametrize("in_matrix", [False, True])
def test_select_is_suggested_only_where_it_can_leave_the_other_processor_out(offline, in_matrix):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    machine = 'matrix.machine = ["x86_64", "aarch64"]' if in_matrix else f'machine = "{other}"'
    offline.configure(f"[image]\n[targets.t]\n{machine}\n[steps.build]\nrun = 'true'")
    assert ("--select" in call(offline, "run", "build-t", "--runtime=host", expect=3)) == in_matrix


def test_a_cross_build_gets_an_x86_runner(offline):
    (job,) = matrix(offline.configure(BUILD))["build"]
    assert job["runs-on"] == ["ubuntu-latest"]


def test_branch_protection_needs_no_newer_processor():
    names = ("ARM_FEATURE_BTI_DEFAULT", "ARM_FEATURE_PAC_DEFAULT", "ARM_FEATURE_DOTPROD")
    assert list(map(optional_set, names)) == [None, None, "ARM_FEATURE_DOTPROD"]


def test_machine_code_that_was_not_read_is_named(run, offline):
    script = r"cc -shared -fPIC a.c -o a.so; printf '\267' | dd of=a.so bs=1 seek=18 conv=notrunc; cp a.so demo"
    files = package(script, {"a.c": ANSWER}, platform="manylinux_2_28_aarch64")
    summary = run(offline.configure(WHEEL_STEP, files), "build-cpu")["build"].findings.summary
    assert summary.endswith("(instruction sets checked by flags only)")


@pytest.mark.slow
@pytest.mark.long
def test_a_real_package_satisfies_auditwheel_and_passes_its_tests(project):
    unpack_sdist("kiwisolver", "1.4.8", project.root)
    steps = """
        [steps.check]
        kind = "check"
        needs = ["build"]
        [steps.test]
        kind = "pytest"
        install = ["build"]
        args = ["py/tests"]
        [steps.publish]
        kind = "publish"
        needs = ["build", "check", "test"]
    """
    project.configure(BUILD + steps, {".gitignore": ".pipeline\n"})
    commit(project.root)
    ran = project.run("publish")
    (wheel,) = project.out("build", "arm").glob("*.whl")
    assert wheel.name.endswith("-manylinux_2_28_aarch64.whl")
    shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    assert re.search(
        r'consistent with the following platform tag: "manylinux_2_(17|2[4-8])_aarch64"', " ".join(shown.split())
    )
    assert "instruction sets checked by flags only" in ran.output
    checks = {each["name"]: each["status"] for each in ran.step("check-arm")["findings"]["checks"]}
    assert checks["imports"] == "passed"
    assert ran.step("test-arm")["findings"]["summary"] == "50 passed"
    (entry,) = manifest(project.out("publish", "")).values()
    assert entry["test_runs"] == {"test-arm": {"machine": "aarch64", "emulated": True, "gpus": []}}


USE = """
[steps.use]
install = ["build"]
run = '''
echo 'int main(void) { return 7; }' | cc -xc - -o seven
python -c 'import answer, os, subprocess; print("found", answer.get(), os.uname().machine, subprocess.call("./seven"))'
'''
"""
RUNS_A_PROGRAM = {
    "scikit-build-core": (
        "CMakeLists.txt",
        'include(CheckCSourceRuns)\ncheck_c_source_runs("int main(void) { return 0; }" RUNS)\n'
        "if(NOT RUNS)\nmessage(FATAL_ERROR)\nendif()\n",
    ),
    "meson-python": (
        "meson.build",
        "assert(meson.get_compiler('c').run('int main(void) { return 7; }').returncode() == 7)\n",
    ),
}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("backend", RUNS_A_PROGRAM)
def test_a_backend_builds_and_can_run_what_it_compiles(project, backend):
    (script, lines), files = RUNS_A_PROGRAM[backend], SOURCES | BACKENDS[backend]
    edits = {script: files[script] + lines, "pyproject.toml": files["pyproject.toml"].replace('"]', '", "ninja"]', 1)}
    ran = project.configure(BUILD + USE, files | edits).run("use-arm")
    assert "found 1 aarch64 7" in ran.output
    assert "instruction sets checked by flags only" in ran.output
    assert "ld.so" not in ran.output


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("compiler", "said"),
    [
        ("cc -march=armv8.2-a+dotprod", "would crash on other processors"),
        ("/usr/bin/gcc", "has binaries that are not for aarch64"),
    ],
)
def test_code_for_another_processor_is_refused(project, compiler, said):
    files = package(f"{compiler} -shared -fPIC a.c -o demo/a.so", {"a.c": ANSWER}, platform="linux_aarch64")
    assert said in project.configure(BUILD, files).run("build-arm", expect=1).output


BUNDLING = package(
    "cc -shared -fPIC a.c -o liba.so; cc -shared -fPIC -fopenmp b.c -L. -la -Wl,-rpath,$PWD -o demo/b.so",
    {
        "a.c": ANSWER,
        "b.c": "#include <omp.h>\nint a(void);\nint b(void) { return a() + omp_get_num_threads(); }",
        "demo/__init__.py": "import ctypes\nprint('found', ctypes.CDLL(__path__[0] + '/b.so').b())",
    },
    platform="linux_aarch64",
)
IMPORT = 'split-debug = true\n[steps.use]\ninstall = ["build"]\nrun = "python -I -c \'import demo\'"'


@pytest.mark.slow
@pytest.mark.long
def test_the_repair_bundles_libraries(project):
    output = project.configure(BUILD + IMPORT, BUNDLING).run("use-arm").output
    assert re.search(r"bundled: liba-\w+\.so libgomp-", output)
    assert "found 2" in output
