"""What Apptainer is asked for where no real run can show it."""

from pathlib import Path

import pytest

from pipeline.devices.base import Gpu
from pipeline.model.record import BuiltImage
from pipeline.runtimes.apptainer.commands import exec_arguments
from pipeline.runtimes.base import Command


@pytest.mark.parametrize("gpus", [[], [Gpu("cuda", "GPU-1")]])
def test_only_a_step_with_gpus_gets_them_and_no_variable_shows_in_ps(tmp_path, gpus):
    image = BuiltImage(tag="", id="", base="")
    command = Command(argv=["true"], image=image, root=tmp_path, env={"TOKEN": "hunter2"}, device="cuda", gpus=gpus)
    arguments = exec_arguments(command, Path("sandbox"), {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"}, tmp_path)
    variables = (tmp_path / "handover/variables").read_text().splitlines()
    assert ("--nv" in arguments) == bool(gpus)
    assert ("export LD_LIBRARY_PATH=/usr/local/cuda/lib64:/.singularity.d/libs" in variables) == bool(gpus)
    assert f"export CUDA_VISIBLE_DEVICES={'GPU-1' if gpus else ''}" in variables
    assert "export TOKEN=hunter2" in variables
    assert "hunter2" not in " ".join(arguments)
