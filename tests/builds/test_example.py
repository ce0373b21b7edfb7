"""examples/tinyops, and real projects from PyPI, end to end."""

import os
import runpy
import subprocess
import sys
import tarfile

import pytest

from tests.support.projects import REPOSITORY, Project, commit
from tests.support.tools import cuda_code
from tests.support.users import as_user

pytestmark = pytest.mark.slow


def tinyops(project):
    runpy.run_path(str(REPOSITORY / "examples/upstreams.py"))["make_tinymath"](project.copy_example("tinyops").root)
    return project


@pytest.fixture(scope="module")
def example(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    return tinyops(Project(folder / "tinyops", folder / "cache"))


def pip(*arguments, python=sys.executable):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "-q", *map(str, arguments)], check=True)


def test_ci_cpu_runs_every_stage_and_is_then_cached(example):
    ran = example.run("ci-cpu")
    assert list(ran.statuses) == [f"{name}-cpu" for name in ("image", "clone", "patch", "build", "test", "check")]
    assert ran.step("test-cpu")["findings"]["summary"] == "12 passed"
    again = example.run("ci-cpu").statuses
    assert [again[f"{name}-cpu"] for name in ("build", "test", "check")] == ["cached"] * 3


@pytest.mark.parametrize(
    ("file", "old", "new", "step", "cause"),
    [
        ("patches/0001-include-algorithm.patch", " namespace", " space", "patch", "src/reduce.cpp: hunk #1"),
        ("patches/0001-include-algorithm.patch", "+#include <algorithm>", "+", "build", "max_element"),
        ("csrc/cpu.cpp", "/= total", "/= 2 * total", "test", "test_softmax_matches_the_reference"),
    ],
    ids=["a broken patch", "a compile error", "a failing test"],
)
def test_a_failure_exits_1_and_names_its_cause(example, file, old, new, step, cause):
    text = (example.root / file).read_text()
    try:
        ran = example.write({file: text.replace(old, new).encode()}).run("test-cpu", expect=1)
    finally:
        example.write({file: text.encode()})
    assert cause in ran.step(f"{step}-cpu")["reason"]


def test_two_builds_by_two_users_give_the_same_wheels_and_cuda_has_both_architectures(example, engine, tmp_path):
    example.run("build-cpu", "build-cuda")
    with as_user(4321, engine) as other:
        tinyops(other).run("build-cpu", "build-cuda")
        for target in ("cpu", "cuda"):
            (ours,), (theirs,) = (each.out("build", target).iterdir() for each in (example, other))
            assert ours.read_bytes() == theirs.read_bytes()
    assert cuda_code(ours, tmp_path / "dump") - {"sm_80.ptx", "sm_90.ptx"} == {"sm_80.cubin", "sm_90.cubin"}


@pytest.mark.parametrize(("origin", "name"), [("wheel", "ujson==5.10.0"), ("git", "MarkupSafe==3.0.3")])
def test_installed_elsewhere_it_adopts_a_real_project_with_no_edits(engine, tmp_path, origin, name):
    copy = tmp_path / "copy"
    listing = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=REPOSITORY, text=True)
    commit(
        copy, {path: (REPOSITORY / path).read_bytes() for path in listing.splitlines() if (REPOSITORY / path).is_file()}
    )
    if origin == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, copy)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    package = next(tmp_path.glob("*.whl")) if origin == "wheel" else f"git+{copy.as_uri()}"
    pip("install", "--no-compile", package, python=tmp_path / "venv/bin/python")
    pip("download", "--no-deps", "--no-binary", name.split("==")[0], "--dest", tmp_path / "sdist", name)
    with tarfile.open(next((tmp_path / "sdist").iterdir())) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (root,) = (tmp_path / "unpacked").iterdir()
    env = os.environ | {
        "PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}",
        "PIPELINE_CACHE_DIR": str(tmp_path / "cache"),
    }
    done = subprocess.run(
        "pipeline init && nox -s ci-cpu", shell=True, cwd=root, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    assert (root / ".pipeline/runs/latest/junit.xml").read_text().count("<testcase") > 50
    assert "manylinux_2_36" in next(root.glob(".pipeline/out/cpu/build/*.whl")).name
