"""A step on a GPU that cannot run its wheel, with a stand-in for nvidia-smi."""

import os

import pytest

from pipeline.common.errors import MachineError, WorkFailed
from pipeline.devices.cuda import Cuda
from pipeline.steps.check.gpu_fit import GpuFit
from tests.check.artifacts import CALLER_C, fat_binary, wheel
from tests.devices.stand_ins import NVIDIA_LIST, program


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(architecture="8.0", driver="550.54.15", probed=""):
        answers = (
            f"*compute_cap*) echo {architecture};; *driver_version*) echo {driver};; *) printf %s '{NVIDIA_LIST}';;"
        )
        program(tmp_path / "bin/nvidia-smi", f'case "$*" in {answers} esac')
        return {Cuda().find()[0]: probed}

    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PIPELINE_GPU_LOCKS", str(tmp_path / "locks"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.fixture
def for_h100(compiler, tmp_path):
    library = compiler.with_section("libkernels.so", ".nv_fatbin", fat_binary([90], [90]))
    return wheel(tmp_path / "made", {"demo.py": "", "libkernels.so": library})


def test_the_wheel_must_have_code_for_the_gpu(machine, for_h100, tmp_path):
    for architecture in ("9.0", "12.0", "not a valid field"):
        GpuFit(None, tmp_path).require(machine(architecture), [for_h100])
    with pytest.raises(WorkFailed, match=r"A100, whose architecture is 80\. The wheel has machine code for 90 and PTX"):
        GpuFit(None, tmp_path).require(machine(), [for_h100])


def test_the_driver_must_be_new_enough(machine, compiler, tmp_path):
    GpuFit("12.8", tmp_path).require(machine(), [])
    GpuFit("13.0", tmp_path).require(machine(driver="580.65.06"), [])
    GpuFit("13.0", tmp_path).require(machine(probed="the driver runs CUDA 13\n"), [])  # Forward compatibility.
    linked = wheel(
        tmp_path, {"libuser.so": compiler.library("libuser.so", CALLER_C, compiler.library("libcudart.so.13"))}
    )
    for toolkit, wheels in ("13.0", []), (None, [linked]):
        with pytest.raises(MachineError, match=r"CUDA 13, which needs NVIDIA driver 580 .* has 550\.54\.15"):
            GpuFit(toolkit, tmp_path).require(machine(probed="the driver runs CUDA 12\n"), wheels)


@pytest.mark.slow
def test_the_step_fails_before_its_command(machine, for_h100, offline, tmp_path):
    machine()
    config = f"""
        [image]
        [targets.cuda]
        device = "cuda"
        [steps.build]
        run = 'cp *.whl "$PIPELINE_OUT"'
        [steps.use]
        install = ["build"]
        gpus = 1
        run = "touch {tmp_path}/ran"
    """
    offline.env |= {name: os.environ[name] for name in ("PATH", "PIPELINE_GPU_LOCKS")}
    ran = offline.configure(config, {for_h100.name: for_h100.read_bytes()}).run("use-cuda", "--runtime=host", expect=1)
    assert "none of the GPU code in demo-1.0" in ran.step("use-cuda")["reason"]
    assert not (tmp_path / "ran").exists()
