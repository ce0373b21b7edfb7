"""The analyze step in containers, on examples/torch-extension and real PyTorch. All tests share the example's image."""

import shutil
from pathlib import Path

import pytest
import yaml

from pipeline.steps.analyze.agent.opdeps import pytorch
from tests.debugging import clangd
from tests.support.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

EXAMPLE = REPOSITORY / "examples/torch-extension"
SOURCES = Path(__file__).parent / "sources"
IMAGE = (EXAMPLE / "pipeline.toml").read_text().partition("[targets.cuda]")[0]
CUSTOM = '[steps.analyze]\nkind = "analyze"\nregistrations = ["add_kernel"]\ninvocations = ["run_kernel"]\n'


def graph(path):
    return {entry["name"]: {edge["name"] for edge in entry["depends"]} for entry in yaml.safe_load(path.read_text())}


@pytest.fixture(scope="module")
def example(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    yield Project(folder / "project", folder / "cache").copy_example("torch-extension")
    shutil.rmtree(folder, ignore_errors=True)  # It holds PyTorch three times.


def test_the_example_builds_checks_analyses_and_agrees_with_the_profiler(example):
    ran = example.run("ci-cpu")
    assert {f"{name}-cpu" for name in ("build", "check", "analyze", "test")} <= set(ran.statuses)
    checks = {check["name"]: check["status"] for check in ran.step("check-cpu")["findings"]["checks"]}
    assert checks["dependency-abi"] == "passed"
    assert ran.step("test-cpu")["findings"]["summary"].startswith("24 passed")
    out = example.out("analyze")
    assert (out / "deps.yaml").read_text() == (EXAMPLE / "expected-deps.yaml").read_text()
    assert {"sigops::smooth", "aten::roll", "aten::empty_like"} < set(
        yaml.safe_load((out / "closure.yaml").read_text())
    )
    assert '"sigops::scale"' not in (out / "deps.bzl").read_text()  # It needs base ops alone.
    assert '"sigops::smooth" -> "sigops::downsample"' in (out / "deps.dot").read_text()
    assert example.run("analyze-cpu").statuses["analyze-cpu"] == "cached"


def test_clangd_on_the_host_finds_no_error_in_the_example(example):
    """It stands here because the test above has built the image, and has filled ccache."""
    example.pipeline("compdb", "build-cpu")
    assert list(clangd.database(example)) == ["csrc/dispatch.cpp", "csrc/kernels.cpp", "csrc/library.cpp"]
    assert clangd.errors(example, "csrc/kernels.cpp") == []


def test_the_example_has_the_same_graph_when_its_own_build_optimises(example):
    example.run("analyze-optimized-cpu")
    assert graph(example.out("analyze-optimized") / "deps.yaml") == graph(EXAMPLE / "expected-deps.yaml")


def test_an_added_call_fails_with_its_edge_in_the_diff(example):
    kernels = (EXAMPLE / "csrc/kernels.cpp").read_text()
    example.write({"csrc/kernels.cpp": kernels.replace("at::mul(signal, signal)", "at::mul(signal, signal).abs()")})
    try:
        reason = example.run("analyze-cpu", expect=1).step("analyze-cpu")["reason"]
    finally:
        example.write({"csrc/kernels.cpp": kernels})
    assert " - name: sigops::energy\n   depends:\n+  - name: aten::abs\n" in reason


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_other_styles_of_real_pytorch(level, project):
    step = f'[steps.analyze]\nkind = "analyze"\nfiles = ["*.cpp"]\nflags = ["-std=c++20", "-w", "{level}"]\n'
    project.configure(IMAGE + step, {"styles.cpp": (SOURCES / "torch_styles.cpp").read_bytes()})
    ran = project.run("analyze-cpu")
    sine, cosine = {"aten::sin"}, {"aten::cos"}
    assert graph(project.out("analyze") / "deps.yaml") == {
        "__ROOT__": set(),
        **dict.fromkeys(("heap::op", "old::constructed", "styles::first", "styles::second", "styles::inferred"), sine),
        **dict.fromkeys(("aten::tan", "old::k", "styles::selective", "x::op"), cosine),
        "old::lambda": {"aten::abs"},
        "styles::boxed": {"aten::neg"},
        "styles::globals": {"aten::a_name_too_long_for_a_small_string", "aten::exp", "aten::relu"},
        "styles::keyed": {"aten::add_", "aten::clone", "aten::item", "aten::mul", "aten::scatter"},
        "styles::parsed": set(),
        "styles::short_name": {"aten::mm"},
    }
    (warning,) = (line for line in ran.output.splitlines() if "warning: " in line)
    assert "registration in from_the_environment(int)" in warning


def test_the_shipped_table_is_that_of_pytorch(project):
    script = """
        include=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch/include
        mkdir -p "$PIPELINE_OUT/ATen/ops" && cat "$include"/ATen/ops/*_ops.h >"$PIPELINE_OUT/ATen/ops/all_ops.h"
    """
    project.configure(f"{IMAGE}[steps.headers]\nrun = '''{script}'''\n").run("headers-cpu")
    assert pytorch.read_overloads(project.out("headers")) == pytorch.shipped_overloads()


def test_a_cmake_project_through_flags_with_an_expected_file(project):
    step = """
        run = 'cmake -S . -B "$PIPELINE_BUILD" -G Ninja && cmake --build "$PIPELINE_BUILD"'
        inputs = ["CMakeLists.txt", "*.c"]
        objects = ["!**/unwanted.c.o"]
        expected = "deps/expected.yaml"
    """
    other = "void add_kernel(const char *, void (*)(void)); static void k(void) {{}}\n"
    other += 'void {0}(void) {{ add_kernel("mine::{0}", k); }}'
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(p C)
            file(GLOB sources *.c)
            add_library(p SHARED ${sources})
        """,
        "custom.c": (SOURCES / "custom.c").read_bytes(),
        **{f"{name}.c": other.format(name) for name in ("unwanted", "deleted")},
    }
    project.configure(IMAGE + CUSTOM + step, files)
    assert "--update-expected" in project.run("analyze-cpu", expect=2).output
    project.run("analyze-cpu", "--update-expected")
    assert set(graph(project.root / "deps/expected.yaml")) == {
        "__ROOT__",
        "mine::deleted",
        "mine::inner",
        "mine::outer",
    }
    project.run("analyze-cpu")
    assert "-- name: mine::deleted" in project.write({"deleted.c": None}).run("analyze-cpu", expect=1).output


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ('files = ["custom.c"]\nbase-ops = "absent.txt"', 2, "no absent.txt"),
        ('files = ["custom.c", "*.cc"]', 2, "'*.cc' in files selects no"),
        ('files = ["custom.c"]\nnamespaces = ["aten"]', 2, "found no registered operator"),
        ('files = ["broken.c"]', 1, "could not compile broken.c"),
        ('run = "gcc -c custom.c"', 2, "custom.o is not LLVM bitcode"),
        ('compile-commands = "compile_commands.json"', 2, "there is no compile_commands.json"),
    ],
)
def test_a_step_that_cannot_analyse_says_why(keys, code, message, project):
    project.configure(IMAGE + CUSTOM + keys, {"custom.c": (SOURCES / "custom.c").read_bytes(), "broken.c": "int x = ;"})
    assert message in project.run("analyze-cpu", expect=code).step("analyze-cpu")["reason"]


def test_the_step_runs_on_the_host_too(clang, offline):
    step = f'[image]\n{CUSTOM}clang = 14\nfiles = ["*.c"]'
    offline.configure(step, {"a file.c": (SOURCES / "custom.c").read_bytes()}).run("analyze-cpu", "--runtime", "host")
    assert graph(offline.out("analyze") / "deps.yaml")["mine::outer"] == {"mine::inner"}
