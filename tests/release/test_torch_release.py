"""A PyTorch extension from the package index, released for two Pythons, for CPU and CUDA."""

import json
import subprocess
import sys

import pytest

from tests.support.projects import commit
from tests.support.sdists import unpack_sdist

pytestmark = pytest.mark.torch

CONFIG = """
[image]
pip = ["torch==2.14.1", "numpy", "setuptools>=77", "wheel", "pytest"]

[targets.wheels]
platform = "manylinux_2_28"
matrix.python = ["3.11", "3.12"]
matrix.gpu = [
  {name = "cpu"},
  {name = "cu130", device = "cuda", toolkit = "13.0", archs = ["80"], components = ["cublas", "cusolver", "cusparse"]},
]

[steps.sdist]
kind = "sdist"

[steps.build]
kind = "wheel"
from-sdist = "sdist"
local-version = "{{ matrix.gpu.name }}"

[steps.test]
kind = "pytest"
install = ["build"]
args = ["tests/test_sorts.py"]

[steps.check]
kind = "check"
needs = ["build"]
from-image = ["torch"]

[steps.publish]
kind = "publish"
needs = ["build", "sdist", "test", "check"]
url = "INDEX"
"""

# The project's own tests import a package that only GitHub has.
TEST = """
    import torch, torchsort
    def test_a_hard_sort():
        values = torch.tensor([[3.0, 1.0, 2.0]])
        assert torch.allclose(torchsort.soft_sort(values, regularization_strength=1e-2), values.sort().values)
"""


def test_torchsort(project, tmp_path):
    assert len(CONFIG.splitlines()) <= 40
    unpack_sdist("torchsort", "0.1.10", project.root)
    index = tmp_path / "index"
    commit(project.configure(CONFIG.replace("INDEX", index.as_uri()), {"tests/test_sorts.py": TEST}).root)
    project.run("publish", "--publish-despite", "untested")

    files = json.loads((index / "manifest.json").read_text())["files"]
    wheels = {(each["version"], each["file"].split("-")[2]): each for each in files if each["file"].endswith(".whl")}
    assert {cell: (each["gpu_code"], bool(each["tested_by"])) for cell, each in wheels.items()} == {
        (f"0.1.10+{variant}", python): expected
        for variant, expected in (("cpu", ("none", True)), ("cu130", ("not run", False)))
        for python in ("cp311", "cp312")
    }
    download = ["download", "--no-deps", "--python-version=3.12", "--dest", tmp_path / "got", "torchsort"]
    pip = [sys.executable, "-m", "pip", "--isolated", *download, "--index-url", (index / "simple/cu130").as_uri()]
    subprocess.run(pip, check=True)
    assert [file.name for file in (tmp_path / "got").iterdir()] == [wheels["0.1.10+cu130", "cp312"]["file"]]
