"""The recipes of the manual, on the real projects: a pull request and a release of each, job by job."""

import json
import os
import subprocess
import sys

import pytest

from tests.ci.actions import Rehearsal
from tests.manual.pages import blocks
from tests.release.support import LOGIN, package_index
from tests.support import s3
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, commit, git, write
from tests.support.sdists import unpack_sdist
from tests.support.tools import cuda_code
from tests.uploads.support import stored

HMMLEARN, SPLINE_CONV = blocks(REPOSITORY / "docs/guides/recipes.md", "toml")

# The sdist leaves out the project's tests. A linear B-spline over two weights interpolates between them.
SPLINE_TESTS = """
    import pytest
    import torch
    from torch_spline_conv import spline_conv


    def convolve(x, position):
        edges = torch.tensor([[0], [1]])
        weight = torch.tensor([[[10.0]], [[20.0]]])
        size, is_open = torch.tensor([2]), torch.tensor([1], dtype=torch.uint8)
        return spline_conv(x, edges, torch.tensor([[position]]), weight, size,
                           is_open)


    @pytest.mark.parametrize("position", [0.0, 0.25, 1.0])
    def test_forward(position):
        out = convolve(torch.tensor([[0.0], [2.0]]), position)
        assert out.tolist() == [[2 * (10 + 10 * position)], [0]]


    def test_backward():
        x = torch.ones(2, 1, requires_grad=True)
        convolve(x, 0.5).sum().backward()
        assert x.grad.tolist() == [[0], [15]]
"""


def changed(recipe, changes):
    for old, new in changes.items():
        assert recipe.count(old) == 1, old
        recipe = recipe.replace(old, new)
    return recipe


def adopt(project, name, version, config, files=None):
    """The project's repository, with the workflow. It has the release's tag, and a branch `topic` after that."""
    unpack_sdist(name, version, project.root)
    project.write({"PKG-INFO": None, "pipeline.toml": config, **(files or {})})
    commit(project.root, {"noxfile.py": "import pipeline\n\npipeline.register()\n"})
    call(project, "workflow")
    commit(project.root)
    git(project.root, "tag", "--annotate", "--message=Release", version)
    git(project.root, "checkout", "-b", "topic")
    commit(project.root, {"NOTES.txt": "A pull request.\n"})


def jobs_of(github, *event, **details):
    """Runs the workflow, in which every job must pass."""
    github.start(*event, **details).run_all()
    assert all(job.passed for job in github.jobs.values()), github.logs()
    return list(github.jobs)


def findings(github, job, step):
    record = json.loads((github.artifacts / f"pipeline-run-{job}/run.json").read_text())
    return next(each["findings"] for each in record["steps"] if each["name"] == step)


def outcomes(github, cell):
    tests = findings(github, f"test-{cell}", "test")["tests"]["tests"]
    return {test["id"]: test["attempts"][-1]["outcome"] for test in tests}


def download(name, index, folder):
    """The wheel that pip takes from the index for Python 3.11."""
    options = ["--no-deps", "--python-version=3.11", "--only-binary=:all:", "--dest", folder, "--index-url", index]
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    subprocess.run([sys.executable, "-m", "pip", "--isolated", "download", *options, name], env=env, check=True)
    (wheel,) = folder.iterdir()
    return wheel


@pytest.mark.parametrize(
    ("recipe", "event", "builds", "tests"),
    [(HMMLEARN, "release", 10, 10), (SPLINE_CONV, "pull-request", 2, 2), (SPLINE_CONV, "release", 18, 6)],
    ids=["hmmlearn", "spline-conv-pull-request", "spline-conv-release"],
)
def test_the_whole_matrix_divides_into_jobs(offline, recipe, event, builds, tests):
    commit(offline.root, {"pipeline.toml": recipe})
    jobs = json.loads(call(offline, "matrix", "--event", event))
    cells = [job for job in jobs["build"] if job["target"]]
    assert (len(cells), len(jobs["test"])) == (builds, tests)
    for job in cells + jobs["test"]:
        assert job["runner"] == ["ubuntu-24.04-arm" if job["name"].endswith("aarch64") else "ubuntu-latest"]


@pytest.mark.slow
@pytest.mark.long
def test_hmmlearn(project, tmp_path):
    cell = "wheels-py3.11-x86_64"
    jobs = ["plan", "sdist", cell, "style", f"test-{cell}", "gate"]
    with package_index(index := tmp_path / "index") as url:
        changes = {
            '"3.9", "3.10", "3.11", "3.12", "3.13"': '"3.11"',
            ', "aarch64"': "",
            "https://upload.example.org/legacy/": url,
        }
        adopt(project, "hmmlearn", "0.3.3", changed(HMMLEARN, changes))
        github = Rehearsal(project.root, tmp_path / "github", LOGIN)

        assert jobs_of(github, "topic", "pull_request", base="main") == jobs
        tests = outcomes(github, cell)
        assert len(tests) == 321  # As many as plain pytest collects.
        assert set(tests.values()) <= {"passed", "xfailed", "xpassed"}
        assert tests["doc/source/tutorial.rst::tutorial.rst"] == "passed"
        assert os.listdir(index) == []

        assert jobs_of(github, "0.3.3") == [*jobs, "publish"]
        wheel = download("hmmlearn", f"{url}simple/", tmp_path / "downloaded")
    assert sorted(os.listdir(index)) == [wheel.name, "hmmlearn-0.3.3.tar.gz"]
    assert wheel.name == "hmmlearn-0.3.3-cp311-cp311-manylinux_2_28_x86_64.whl"


@pytest.mark.torch
def test_torch_spline_conv(project, tmp_path, monkeypatch):
    cpu, cuda = "wheels-py3.11-torch2.13.0-cpu", "wheels-py3.11-torch2.14.1-cu130"
    others = '{ gpu = "cu126" }, { torch = "2.13.0", gpu = "cu130" }, { torch = "2.14.1", gpu = "cpu" }'
    changes = {
        '["3.11", "3.12", "3.13"]': f'["3.11"]\nexclude = [{others}]',
        '"80", "90", "120+PTX"': '"80", "120+PTX"',
        # torch comes from where the host's pip finds it. PyPI's builds are for CUDA 13.0, and have no local version.
        '+{{ matrix.gpu.name }}"]': '"]',
        "image.extra-index-url": "# image.extra-index-url",
        "s3://bucket/whl": (bucket := f"s3://{s3.BUCKET}/whl"),
    }
    adopt(project, "torch-spline-conv", "1.2.2", changed(SPLINE_CONV, changes), {"test/test_conv.py": SPLINE_TESTS})
    with s3.s3_server(tmp_path / "s3") as server:
        for name, value in (access := s3.variables(server.port)).items():
            monkeypatch.setenv(name, value)
        github = Rehearsal(project.root, tmp_path / "github", access)

        jobs = jobs_of(github, "topic", "pull_request", base="main")
        assert jobs == ["plan", cpu, "lint", f"test-{cpu}", "gate"]
        assert list(outcomes(github, cpu).values()) == ["passed"] * 4
        assert "SF:torch_spline_conv/conv.py" in (github.artifacts / "pipeline-report/coverage/lcov.info").read_text()
        assert stored(bucket) == {}

        assert jobs_of(github, "1.2.2") == ["plan", cpu, cuda, "lint", f"test-{cpu}", "gate", "publish"]
        write(site := tmp_path / "site", stored(bucket))

    files = {each["version"]: each for each in json.loads((site / "manifest.json").read_text())["files"]}
    assert {version: (bool(each["tested_by"]), each["gpu_code"]) for version, each in files.items()} == {
        "1.2.2+pt213cpu": (True, "none"),
        "1.2.2+pt214cu130": (False, "not run"),
    }
    for job, variant, code in (
        (cpu, "pt213cpu", set()),
        (cuda, "pt214cu130", {"sm_80.cubin", "sm_120.cubin", "sm_120.ptx"}),
    ):
        wheel = download("torch-spline-conv", (site / "simple" / variant).as_uri(), tmp_path / variant)
        assert wheel.name == f"torch_spline_conv-1.2.2+{variant}-cp311-cp311-linux_x86_64.whl"
        assert cuda_code(wheel, tmp_path / f"dump-{variant}") == code
        checks = {check["name"]: check["status"] for check in findings(github, job, "check")["checks"]}
        assert checks["imports"] == "passed"
