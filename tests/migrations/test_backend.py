"""examples/backend, on the real engine. Its musa target runs on a stand-in for the vendor's image."""

import pytest

from pipeline.runtimes.debian import BOOTSTRAPPED
from tests.migrations.support import edit, extension, suite, verdicts, wheel_files
from tests.support.projects import git

pytestmark = pytest.mark.slow
EXAMPLE = "backend"
BUILDS = ("upstream", "plugin")


@pytest.fixture(scope="module")
def built(new_copy):
    project = new_copy()
    assert list(verdicts(project.nox("-s", "ci-cpu"), "test-cpu").values()) == ["passed"] * 3
    return project


def builds(ran, target="cpu"):
    return [ran.statuses.get(f"{step}-{target}") for step in BUILDS]


def test_both_wheels_are_built_from_the_patched_tag(built):
    upstream = wheel_files(built, "upstream")
    assert b"def register" in upstream["picotensor/backends.py"]
    assert b"VENDOR" not in upstream["picotensor/backends.py"]
    assert b"DEVICE_MUSA" in extension(built, "plugin")
    for step in BUILDS:
        assert b".debug_info" not in extension(built, step)
        assert b"__asan" not in extension(built, step)


def test_either_wheel_alone(built, example):
    assert builds(example.run("upstream-cpu")) == ["cached", None]
    # The header comes from the cached upstream step: neither the checkout nor the wheel has it.
    assert not any(name.endswith(".h") for name in wheel_files(example, "upstream"))
    assert not list(example.root.rglob("devices.h"))
    edit(example, "csrc/module.c", "the kernel failed", "an edited message")
    assert builds(example.run("plugin-cpu")) == ["cached", "passed"]
    assert b"an edited message" in extension(example, "plugin")


def test_asan_catches_the_planted_bug_in_a_debug_build(example):
    ran = example.run("test-cpu", "--set=asan=true", "--set=debug=true", expect=1)
    (crashed,) = (test for test in suite(ran, "test-cpu").tests if test.verdict != "passed")
    assert (crashed.id, crashed.verdict) == ("tests/test_scale.py::test_odd_count", "crashed")
    assert "AddressSanitizer: heap-buffer-overflow csrc/scale.c:6" in crashed.failure.output
    for step in BUILDS:
        assert b".debug_info" in extension(example, step)
        assert b"__asan" in extension(example, step)

    edit(example, "csrc/scale.c", "values[i + 1]};", "i + 1 < count ? values[i + 1] : 0};")
    example.run("test-cpu", "--set=asan=true", "--set=debug=true")


def test_fp64_rebuilds_only_the_plugin(built, example):
    ran = example.run("test-cpu", "--set=fp64=true", "-k", "precision")
    assert builds(ran) == ["cached", "passed"]
    assert verdicts(ran, "test-cpu") == {"tests/test_scale.py::test_precision": "passed"}
    assert extension(example, "plugin") != extension(built, "plugin")


def test_patch_only_then_clean(example):
    assert builds(example.nox("-s", "patch-cpu")) == [None, None]
    assert (example.out("patch") / "picotensor/devices.txt").read_text().split() == ["cpu", "cuda", "musa"]
    assert "Freed" in example.pipeline("clean").output
    assert not (example.root / ".pipeline/out").exists()
    assert not (example.root / ".pipeline/work").exists()


def test_a_local_checkout_keeps_its_edits(example, tmp_path):
    git(tmp_path, "clone", example.root / ".upstream/picotensor.git", "local")
    (tmp_path / "local/notes.txt").write_text("not committed")
    example.run("patch-cpu", f"--source=picotensor={tmp_path}/local")
    patched = example.out("patch") / "picotensor"
    assert (patched / "notes.txt").exists()
    assert (patched / "picotensor/backends.py").exists()
    assert git(tmp_path / "local", "status", "--porcelain") == "?? notes.txt"


def test_the_musa_target_on_a_stand_in_base(example, api):
    tag = "nox-pipeline-tests/backend-stand-in:1"
    context = str(example.root / "stand-in")
    steps = api.build(context, tag=tag, buildargs={"BASE": BOOTSTRAPPED}, network_mode="none", rm=True, decode=True)
    assert [step["error"] for step in steps if "error" in step] == []
    edit(example, "pipeline.toml", 'device = "musa"\n', f'device = "musa"\nimage.base = "{tag}"\n')

    ran = example.run("ci-musa", "--without-gpu", "--set=fp64=true")
    assert [*builds(ran, "musa"), ran.statuses["test-musa"]] == ["passed", "passed", "skipped"]
    assert b"VENDOR" in wheel_files(example, "upstream", "musa")["picotensor/backends.py"]
    assert b"--offload-arch=mp_22 -DREAL=double" in extension(example, "plugin", "musa")

    edit(example, "pipeline.toml", "mp_22", "mp_31")
    example.run("plugin-musa")
    assert b"--offload-arch=mp_31 -DREAL=float" in extension(example, "plugin", "musa")
