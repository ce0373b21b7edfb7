"""`tests-gpu` from its kit, in a Python with no packages and with the host's real nvcc, but no GPU."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.devices.stand_ins import CUDA_IDS, driver_library, program
from tests.support.projects import write

pytestmark = pytest.mark.images

KIT = Path(__file__).with_name("kit.py")
TORCH = f"""
import os, types
_ids = [each for each in {CUDA_IDS[:1]} if each in os.environ.get("CUDA_VISIBLE_DEVICES", each)]
cuda = types.SimpleNamespace(
    device_count=lambda: len(_ids),
    get_device_properties=lambda index: types.SimpleNamespace(uuid=_ids[index][4:], major=9, minor=0),
)
"""
SMI = f"""case "$*" in
  *compute_cap*) echo 9.0;; *driver_version*) echo 580.65.06;; *) echo 'GPU 0: H100 (UUID: {CUDA_IDS[0]})';;
esac"""
SANITIZER = '[ "$4" = 3 ] || { echo "Invalid __global__ write of size 4 bytes"; exit 1; }'
NEED_A_KERNEL = {
    "test_doctor_runs_a_kernel_on_each_gpu",
    "test_the_examples_kernels_give_the_right_values",
    "test_the_crash_came_from_the_kernel",
    "test_pytorchs_gpu_checks_pass",
}


def test_only_what_needs_a_kernel_fails(tmp_path):
    assert shutil.which("nvcc"), "this test needs nvcc on the host"
    env = os.environ | {"PIPELINE_GPU_KIT": str(tmp_path / "kit"), "PIPELINE_GPU_LOCKS": str(tmp_path / "locks")}
    subprocess.run([sys.executable, KIT, "pack"], env=env, check=True)
    venv.create(tmp_path / "python", symlinks=True)
    write(next(tmp_path.glob("python/lib/*/site-packages")), {"torch/__init__.py": TORCH})

    def outcomes(smi):
        program(tmp_path / "bin/nvidia-smi", smi)
        command = [tmp_path / "python/bin/python", KIT, "run", f"--junitxml={tmp_path}/report.xml"]
        assert subprocess.call(command, env=env) == 1
        cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
        return {
            case.get("name"): "".join(each.text for each in (*case.iter("failure"), *case.iter("error")))
            for case in cases
        }

    program(tmp_path / "bin/compute-sanitizer", SANITIZER)
    env |= {"PATH": f"{tmp_path / 'bin'}:{env['PATH']}", "LD_LIBRARY_PATH": str(driver_library(tmp_path))}
    env |= {"PIPELINE_GPU_TEST_SECONDS": "3000", "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    assert {"no NVIDIA GPU" in text for text in outcomes("echo No devices were found").values()} == {True}
    assert {name for name, text in outcomes(SMI).items() if text} == NEED_A_KERNEL
