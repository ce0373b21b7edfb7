"""Finding, leasing and requesting GPUs, against stand-ins for the vendors' tools."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from pipeline import devices
from pipeline.common.errors import Cancelled, MachineError
from pipeline.devices import cdi, vendors
from pipeline.devices.base import EngineFacts
from pipeline.devices.leases import lease
from tests.devices.stand_ins import CUDA_IDS, UUIDS, program, vendor_tools

cuda, musa = devices.get("cuda"), devices.get("musa")


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    vendor_tools(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PIPELINE_GPU_LOCKS", str(tmp_path / "locks"))
    for name in ("CUDA_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "bin"


def indices(gpus):
    return "".join(gpu.index for gpu in gpus)


def cancelled():
    event = Event()
    event.set()
    return event


@pytest.mark.parametrize(
    ("device", "variable", "uuids"), [(cuda, "CUDA_VISIBLE_DEVICES", CUDA_IDS), (musa, "MUSA_VISIBLE_DEVICES", UUIDS)]
)
def test_the_visible_devices_variable_is_honoured(device, variable, uuids, monkeypatch):
    assert indices(device.find()) == "0123"
    expected = {"": "", "-1": "", "2,0": "20", " 1 , 3 ": "13", "1,1": "1", "0,9,1": "0", "0,,1": "0", "GPU-": ""}
    for value, chosen in (expected | {f"{uuids[3]},{uuids[1][:12]},0": "310"}).items():
        monkeypatch.setenv(variable, value)
        assert indices(device.find()) == chosen, value


@pytest.mark.parametrize(("device", "tool"), [(cuda, "nvidia-smi"), (musa, "mthreads-gmi")])
def test_a_tool_that_finds_none_or_is_missing_means_none(device, tool, tools, monkeypatch):
    monkeypatch.setenv("PATH", str(tools))
    for script in ("echo No devices were found", "echo 'could not communicate with the driver'; exit 9"):
        program(tools / tool, script)
        assert device.find() == []
    with (
        pytest.raises(MachineError, match="could not communicate"),
        lease(type(device).__name__.lower(), 1, 1, Event()),
    ):
        pass
    (tools / tool).unlink()
    assert device.find() == []


def test_mig_instances_stand_for_their_gpu(tools):
    listing = (
        "GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb  Device  0: (UUID: MIG-b)\n  MIG 1g.5gb  Device  1: (UUID: MIG-c)"
    )
    program(tools / "nvidia-smi", f"echo '{listing}\nGPU 1: A100 (UUID: GPU-d)'")
    assert [gpu.id for gpu in cuda.find()] == ["MIG-b", "MIG-c", "GPU-d"]


def test_cdi_is_used_only_where_a_specification_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(cdi, "FOLDERS", [tmp_path])
    gpus, engine = cuda.find()[1:3], EngineFacts(cdi=True)
    assert (cuda.assign(gpus, engine).driver, cuda.assign(gpus, engine).ids) == ("nvidia", tuple(CUDA_IDS[1:3]))
    (tmp_path / "nvidia.yaml").write_text(f"kind: nvidia.com/gpu\ndevices:\n- name: {CUDA_IDS[1]}\n- name: '2'\n")
    assignment = cuda.assign(gpus, engine)
    assert (assignment.driver, assignment.ids) == ("cdi", (f"nvidia.com/gpu={CUDA_IDS[1]}", "nvidia.com/gpu=2"))
    assert cuda.assign(gpus, EngineFacts()).driver == "nvidia"


def test_on_wsl2_the_only_cdi_device_is_all(tmp_path, monkeypatch):
    monkeypatch.setattr(cdi, "FOLDERS", [tmp_path])
    (tmp_path / "other.yaml").write_text("kind: management.nvidia.com/gpu\ndevices:\n- name: '1'\n")
    (tmp_path / "nvidia.json").write_text('{"kind":"nvidia.com/gpu","devices":[{"name":"all"}],"hookName":"1"}')
    assignment = cuda.assign(cuda.find()[1:2], EngineFacts(cdi=True))
    assert (assignment.ids, assignment.env["CUDA_VISIBLE_DEVICES"]) == (("nvidia.com/gpu=all",), CUDA_IDS[1])


def test_an_engine_that_lists_its_cdi_devices_is_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(cdi, "FOLDERS", [tmp_path])
    (tmp_path / "nvidia.yaml").write_text("kind: nvidia.com/gpu\ndevices:\n- name: all\n")
    gpus, listed = cuda.find()[:1], frozenset({"nvidia.com/gpu=0", "nvidia.com/gpu=all"})
    assert cuda.assign(gpus, EngineFacts(cdi=True, cdi_devices=listed)).ids == ("nvidia.com/gpu=0",)
    assert cuda.assign(gpus, EngineFacts(cdi=True, cdi_devices=frozenset())).driver == "nvidia"


def test_a_container_gets_the_groups_of_its_vendors_device_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(vendors, "DEVICE_FOLDER", tmp_path)
    (tmp_path / "dri").mkdir()
    for node, group in {"nvidia0": 44, "nvidiactl": 0, "dri/renderD128": 109, "mtgpu.0": 45, "sda": 6}.items():
        (tmp_path / node).touch()
        os.chown(tmp_path / node, -1, group)
    engine = EngineFacts(runtimes=frozenset({"mthreads"}))
    assert [device.assign(device.find(), engine).groups for device in (cuda, musa)] == [(44, 109), (45, 109)]
    assert [device.assign([], engine).groups for device in (cuda, musa)] == [(), ()]


def test_a_container_without_gpus_is_shown_none():
    engine = EngineFacts(runtimes=frozenset({"mthreads", "nvidia"}))
    for device, variable in ((cuda, "NVIDIA_VISIBLE_DEVICES"), (musa, "MTHREADS_VISIBLE_DEVICES")):
        assignment = device.assign([], engine)
        assert (assignment.env[variable], assignment.env["PIPELINE_GPUS"]) == ("void", "0")
        assert (assignment.runtime, assignment.driver) == (None, None)


def test_the_host_runtime_narrows_the_vendors_variable():
    assert musa.assign(musa.find()[2:], None).env["MUSA_VISIBLE_DEVICES"] == "2,3"
    assert cuda.assign(cuda.find()[3:], None).env["CUDA_VISIBLE_DEVICES"] == CUDA_IDS[3]


def test_musa_names_a_missing_runtime():
    with pytest.raises(MachineError, match="no 'mthreads' runtime"):
        musa.assign(musa.find(), EngineFacts())


def test_leases_are_disjoint_and_all_or_nothing():
    with lease("cuda", 1, 3, Event()) as first:
        with pytest.raises(Cancelled), lease("cuda", 2, 2, cancelled()):
            pass
        with lease("cuda", 1, None, Event()) as second:
            assert (indices(first), indices(second)) == ("012", "3")
    with (
        pytest.raises(MachineError, match=r"5 cuda GPU\(s\) needed, but this machine shows 4"),
        lease("cuda", 5, 5, Event()),
    ):
        pass


def test_a_lease_waits_for_another_process_and_outlives_none():
    holder = "import sys, threading; from pipeline.devices.leases import lease\n"
    holder += "with lease('musa', 4, 4, threading.Event()): print(flush=True); sys.stdin.read()"

    def wait():
        with lease("musa", 4, 4, Event()) as gpus:
            return indices(gpus)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as threads, subprocess.Popen([sys.executable, "-c", holder], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(Cancelled), lease("musa", 1, 1, cancelled()):
            pass
        waiting = threads.submit(wait)
        other.kill()
        assert waiting.result() == "0123"
