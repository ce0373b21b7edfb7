"""AMD GPUs in a stand-in for the kernel's listing, and the driver probe with a stand-in for CUDA's library."""

import os
import subprocess
import sys

import pytest

from pipeline import devices
from pipeline.common.errors import WorkFailed
from pipeline.devices import rocm as module
from pipeline.devices import vendors
from pipeline.devices.base import EngineFacts
from pipeline.steps.check.gpu_fit import GpuFit
from tests.check.artifacts import offload_bundle, wheel
from tests.check.conftest import compiler  # noqa: F401
from tests.devices.stand_ins import driver_library
from tests.support.projects import write

rocm = devices.get("rocm")


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Node 0 is a processor. The last two GPUs are parts of one card, and node 3 is not given to this process."""
    cards = {2: (128, 90010, 0xABC), 3: (129, 90010, 7), 4: (130, 100300, 0), 10: (131, 90402, 9), 11: (132, 90402, 9)}
    files = {"nodes/0/properties": "simd_count 0\ndrm_render_minor 0\n", "dev/kfd": ""}
    for node, (minor, version, unique) in cards.items():
        facts = f"simd_count 416\ngfx_target_version {version}\ndrm_render_minor {minor}\nunique_id {unique}\n"
        files |= {f"nodes/{node}/properties": facts} | ({} if node == 3 else {f"dev/dri/renderD{minor}": ""})
    write(tmp_path, files)
    monkeypatch.setattr(module, "TOPOLOGY", tmp_path / "nodes")
    monkeypatch.setattr(vendors, "DEVICE_FOLDER", tmp_path / "dev")
    for name in ("ROCR", "HIP"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return rocm.find()


def test_gpus_are_found_and_narrowed_as_the_runtime_does(gpus, monkeypatch):
    found = [(gpu.id[-3:], gpu.name) for gpu in gpus]
    assert found == [("128", "gfx90a"), ("130", "gfx1030"), ("131", "gfx942"), ("132", "gfx942")]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3,GPU-0000000000000abc,1")
    assert rocm.find() == [gpus[3], gpus[0], gpus[1]]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,0")
    assert rocm.find() == [gpus[1], gpus[3]]


def test_a_container_gets_kfd_and_only_its_own_render_nodes(gpus, tmp_path):
    given = rocm.assign(gpus[2:], EngineFacts())
    assert given.nodes == tuple(str(tmp_path / "dev" / name) for name in ("kfd", "dri/renderD131", "dri/renderD132"))
    assert given.env["ROCR_VISIBLE_DEVICES"] == "0,1"
    assert rocm.assign(gpus, None).env["ROCR_VISIBLE_DEVICES"] == "GPU-0000000000000abc,1,2,3"
    assert (rocm.assign([], EngineFacts()).nodes, rocm.assign([], None).env["ROCR_VISIBLE_DEVICES"]) == ((), "")
    (tmp_path / "dev/dri/renderD130").unlink()
    assert [subprocess.call(["bash", "-c", rocm.verification_script([gpu])]) for gpu in gpus[:2]] == [0, 1]


def test_architectures():
    assert rocm.architecture(" GFX90A:xnack-:sramecc+") == "gfx90a:sramecc+:xnack-"
    for wrong in ("90a", "gfx9", "gfx90a;gfx1030", "gfx90a:xnack"):
        with pytest.raises(ValueError, match="not a ROCm architecture"):
            rocm.architecture(wrong)


def test_a_wheel_must_have_code_for_the_gpu(gpus, compiler, tmp_path):  # noqa: F811
    library = compiler.with_section("libkernels.so", ".hip_fatbin", offload_bundle("gfx90a"))
    wheels = [wheel(tmp_path / "made", {"libkernels.so": library})]
    GpuFit("6.4", tmp_path).require({gpus[0]: "", gpus[1]: "HSA_OVERRIDE_GFX_VERSION is set"}, wheels)
    with pytest.raises(WorkFailed, match=r"architecture is gfx1030\. The wheel has machine code for gfx90a"):
        GpuFit("6.4", tmp_path).require({gpus[1]: ""}, wheels)


def test_the_driver_probe_fails_only_for_a_fault(tmp_path):
    def probe(fault, folder):
        env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "LD_LIBRARY_PATH": str(folder)}
        command = ["bash", "-c", devices.get("cuda").probe_script()]
        done = subprocess.run(command, env=env | {"STAND_IN_FAULT": fault}, capture_output=True, text=True)
        return done.returncode, (done.stdout + done.stderr).splitlines()[-1]

    folder = driver_library(tmp_path)
    assert probe("0", folder) == (0, "the driver runs CUDA 13")
    assert probe("214", folder) == (1, "cuMemAlloc_v2 returned error 214")
    assert probe("-1", folder) == (1, "1 of 262144 values came back wrong from the GPU")
    assert probe("2", folder) == (0, "not probed: the GPU is busy: cuMemAlloc_v2 returned error 2")
