"""Four stand-in GPUs of each vendor, handed to workers by a real engine."""

import json
import os

import pytest

from pipeline.runtimes.debian import BOOTSTRAPPED
from tests.devices.stand_ins import CUDA_IDS, engine_plugins, program, vendor_tools
from tests.testing.suites import Sample

# The images need no toolkit.
TEMPLATE = "{% extends device_template %}{% block device %}{% endblock %}"
TARGETS = f"""
[targets.cuda]
device = "cuda"
image.template = "bare.j2"
[targets.musa]
device = "musa"
image = {{ template = "bare.j2", base = "{BOOTSTRAPPED}" }}
"""

# Each process notes the devices that the engine really put into its container.
TESTS = r"""
import glob, json, os, re, subprocess
import pytest

def note(name):
    listed = subprocess.run("nvidia-smi -L", shell=True, capture_output=True, text=True).stdout
    seen = re.findall(r"UUID: (\S+)\)", listed) + [node[-1] for node in sorted(glob.glob("/dev/mtgpu.*"))]
    assert len(seen) == int(os.environ["PIPELINE_GPUS"])
    with open(os.environ["PIPELINE_OUT"] + "/" + name + "-" + os.environ["PIPELINE_WORKER"], "w") as file:
        json.dump(seen, file)

@pytest.mark.parametrize("n", range(8))
def test_single(n): pass
@pytest.mark.pipeline(gpus=2)
@pytest.mark.parametrize("n", range(2))
def test_pair(n): pass

note("workers" + os.environ["PIPELINE_GPUS"])
"""

SCRIPTS = """
[steps.test.scripts]
plain = { run = 'test "$PIPELINE_GPUS" = 0' }
all = { run = 'test "$PIPELINE_GPUS" = 4', gpus = "all" }
"""


@pytest.fixture
def machine(project, tmp_path):
    vendor_tools(tmp_path / "bin")
    project.env |= {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PIPELINE_GPU_LOCKS": str(tmp_path / "locks")}
    project.env |= {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "MUSA_VISIBLE_DEVICES": "0,1,2,3"}
    return project.write({"bare.j2": TEMPLATE})


def seen(sample, name):
    return sorted(json.loads(path.read_text()) for path in sample.results.glob(f"{name}-*"))


@pytest.mark.slow
def test_workers_see_disjoint_devices(machine, private_engine, tmp_path):
    Sample(machine).fill({"test_a.py": TESTS}, "gpus = 1" + TARGETS)
    images = [image["tag"] for image in machine.run("image-cuda", "image-musa").record["images"].values()]
    flags = engine_plugins(tmp_path / "plugins")
    path = f"{tmp_path / 'plugins'}:{os.environ['PATH']}:/usr/sbin:/sbin"
    machine.env["DOCKER_HOST"] = private_engine(*images, flags=flags, env={"PATH": path}).host

    for device, ids in (("cuda", CUDA_IDS), ("musa", list("0123"))):
        sample = Sample(machine, device).fill({}, "gpus = 1" + TARGETS)
        run = sample.run()
        no_libcuda = f" (GPUs not probed: {', '.join(sorted(ids))})" if device == "cuda" else ""
        assert (run.code, run.step.findings.summary) == (0, f"10 passed{no_libcuda}"), run.output
        assert seen(sample, "workers1") == sorted([one] for one in ids)
        assert seen(sample, "workers2") == sorted([ids[:2], ids[2:]])
        for test in run.suite.tests:
            assert len(run.suite.processes[test.attempts[0].process].gpus) == (2 if "pair" in test.id else 1)

        narrowed = sample.run("-k", "single", env={f"{device.upper()}_VISIBLE_DEVICES": "3,1"})
        assert (narrowed.code, seen(sample, "workers1")) == (0, sorted([[ids[1]], [ids[3]]]))

        assert sample.fill({}, SCRIPTS + TARGETS, "scripts").run().verdicts() == {"plain": "passed", "all": "passed"}

        ignored = sample.fill({}, "gpus = 1\nenv.STAND_IN_IGNORES_REQUESTS = 1" + TARGETS).run()
        assert ignored.code == 3, ignored.output
        assert "did not reach the container" in ignored.step.reason


@pytest.mark.slow
@pytest.mark.each_engine
def test_without_a_gpu_a_step_or_script_exits_3_or_is_skipped(machine, tmp_path):
    program(tmp_path / "bin/nvidia-smi", "echo No devices were found")
    sample = Sample(machine, "cuda").fill({"test_a.py": TESTS}, "gpus = 1" + TARGETS)
    assert sample.run().code == 3
    skipped = sample.run("--without-gpu")
    assert (skipped.code, skipped.step.status) == (0, "skipped")
    assert "GPU" in skipped.step.reason

    sample.fill({}, SCRIPTS + TARGETS, "scripts")
    assert sample.run().code == 3
    partly = sample.run("--without-gpu")
    assert (partly.code, partly.verdicts()) == (0, {"plain": "passed", "all": "skipped"})
    assert "1 passed, 1 skipped (1 skipped for lack of GPUs)" in partly.output

    sample.fill({}, 'scripts.only = { run = "true", gpus = 2 }' + TARGETS, "scripts")
    assert sample.run("--without-gpu").step.status == "skipped"
