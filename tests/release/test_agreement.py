"""A release as a whole: its wheels agree with each other, and its tag with its version."""

import subprocess

import pytest

from pipeline.steps.publish.distributions import Distribution
from pipeline.steps.publish.tags import disagreement
from tests.release.support import manifest
from tests.support.projects import REPOSITORY, commit

BACKEND = """
import os, pathlib, subprocess
from packages import make_wheel

def build_wheel(folder, *_):
    def builds(source, *flags):
        return subprocess.call(["cc", "-shared", "-fPIC", source, *flags, "-o", f"_{source[:-2]}.so"]) == 0

    builds("core.c")
    cell = os.environ["CELL"]
    if cell != "probe" or builds("probe.c"):
        builds("fast.c", *{"compile": ["-include", "absent.h"], "link": ["-labsent"]}.get(cell, []))
    return make_wheel(folder, "pkg", files={f"pkg/{p}": p.read_bytes() for p in pathlib.Path().glob("*.so")}).name
"""
CONFIG = """
[targets.t]
matrix.v = [{{ name = "whole" }}, {{ name = "{cell}" {keys} }}]
[steps.build]
kind = "wheel"
env.CELL = "{{{{ matrix.v.name }}}}"
local-version = "{{{{ matrix.v.name }}}}"
require-device-code = false
[steps.publish]
kind = "publish"
needs = ["build"]
"""
OTHER_PYTHON, OTHER_DEVICE = ', python = "3.12"', ', device = "cuda", toolkit = "13.0"'


@pytest.mark.parametrize(
    ("cell", "keys", "more", "refusal"),
    [
        (
            "compile",
            OTHER_DEVICE,
            "",
            "lacks pkg/_fast.so, which that of build-t-whole has, because it failed to build",
        ),
        ("link", OTHER_PYTHON, "", "failed to build"),
        ("probe", "", "", "both are for the same device, Python and platform"),
        ("probe", OTHER_DEVICE, "", None),
        ("probe", OTHER_PYTHON, "", None),
        ("compile", "", 'may-differ = ["pkg/_fast.*"]', None),
    ],
)
def test_a_cell_may_lack_a_module_only_if_it_differs_and_did_not_fail_to_build_it(
    run, offline, cell, keys, more, refusal
):
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": BACKEND,
        "packages.py": (REPOSITORY / "tests/support/packages.py").read_bytes(),
        "core.c": "int core() { return 1; }",
        "fast.c": "int fast() { return 2; }",
        "probe.c": "#include <absent.h>",
    }
    commit(offline.configure(CONFIG.format(cell=cell, keys=keys) + more, files).root)
    step = run(offline, "publish", publish_despite=["untested"])["publish"]
    assert refusal in step.reason if refusal else step.status == "passed", step.reason


@pytest.mark.parametrize(
    ("tag", "version", "agrees"),
    [
        ("v1.0", "1.0.0+cu130", True),
        ("demo/1.2.0-rc.1", "1.2.0rc1", True),
        ("py3-demo-v1.0-cu126", "1.0", True),
        ("REL_1_2", "1.2", True),
        ("nightly-20260101", "1.0", True),
        ("v2", "1.0", False),
        ("v1.0", "1.0.1", False),
        ("v1.0.1", "1.0", False),
        ("v11.0", "1.0", False),
        ("v1.0rc1", "1.0", False),
        ("release-1.0", "1.0.dev3", False),
    ],
)
@pytest.mark.parametrize(("variable", "prefix"), [("GITHUB_REF", "refs/tags/"), ("CI_COMMIT_TAG", "")])
def test_the_tag_that_started_the_run_must_name_the_version(
    monkeypatch, tmp_path, variable, prefix, tag, version, agrees
):
    monkeypatch.setenv(variable, prefix + tag)
    found = [Distribution(file="", project="demo", version=version, sha256="", size=0)]
    assert (disagreement(found, tmp_path) is None) == agrees


def test_without_a_ci_service_one_tag_of_the_commit_must_name_the_version(run, demo):
    subprocess.run(["git", "tag", "v2.0"], cwd=(project := demo()).root, check=True)
    assert "the tag is v2.0, but the files are demo 1.0" in run(project, "publish")["publish"].reason
    run(project, "publish", publish_despite=["tag"])
    assert all("tag" in each["built_from"]["despite"] for each in manifest(project.out("publish", "")).values())
    subprocess.run(["git", "tag", "v1.0"], cwd=project.root, check=True)
    assert run(project, "publish")["publish"].status == "passed"
