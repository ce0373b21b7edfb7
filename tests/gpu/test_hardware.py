"""What stand-ins show elsewhere, on real NVIDIA GPUs. PyTorch says which GPUs there are."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from pipeline import devices
from tests.builds.test_example import tinyops
from tests.check.artifacts import fat_binary, wheel
from tests.check.conftest import compiler  # noqa: F401
from tests.support.projects import Project
from tests.testing.suites import Sample

pytestmark = pytest.mark.gpu

TARGET = '[image]\n[targets.cuda]\ndevice = "cuda"\n'
ASK_TORCH = """import json, torch
found = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
print(json.dumps({"GPU-" + str(gpu.uuid): str(gpu.major) + str(gpu.minor) for gpu in found}))
"""
# It writes at the index that it is given, in a buffer of 4 values.
WRITER = r"""
#include <stdio.h>
#include <stdlib.h>
__global__ void store(int* values, long index) { values[index] = 1; }
int main(int, char** argv) {
  int* values;
  cudaMalloc(&values, 4 * sizeof(int));
  store<<<1, 1>>>(values, atol(argv[1]));
  cudaError_t status = cudaDeviceSynchronize();
  if (status) fprintf(stderr, "%s\n", cudaGetErrorName(status)), abort();
}
"""


class OnHost(Project):
    """Its commands end when the session's time is up, and their output goes into the report."""

    def __init__(self, folder, deadline):
        super().__init__(folder / "project", folder.parent / "cache")
        self._deadline = deadline

    def command(self, module):
        left = self._deadline - time.monotonic()
        assert left > 1, "the session's time is up"
        return ["timeout", "--kill-after=10", f"{left:.0f}", *super().command(module)]

    def pipeline(self, *arguments, expect=0, **options):
        runtime = [] if arguments[0] == "report" else ["--runtime=host"]
        ran = super().pipeline(*arguments, *runtime, expect=None, **options)
        print("$ pipeline", *arguments, *runtime, f"\n{ran.output}")
        assert expect in (None, ran.code), ran.output[-3000:]
        return ran


@pytest.fixture(scope="module")
def deadline():
    return time.monotonic() + float(os.environ.get("PIPELINE_GPU_TEST_SECONDS", 420))


@pytest.fixture(scope="module", autouse=True)
def gpus(deadline, record_testsuite_property):
    """Their architectures, by id."""
    assert devices.get("cuda").find(), "this machine has no NVIDIA GPU"
    found = json.loads(subprocess.check_output([sys.executable, "-c", ASK_TORCH], timeout=120))
    assert found, "PyTorch sees no GPU"
    for command in ("nvidia-smi", "nvcc --version"):
        record_testsuite_property(command, subprocess.getoutput(command))
    return found


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, deadline):
    return lambda: OnHost(tmp_path_factory.mktemp("gpu"), deadline)


def test_the_gpus_are_those_that_pytorch_sees(gpus):
    cuda = devices.get("cuda")
    assert {gpu.id: cuda.capability(gpu, "").architecture for gpu in cuda.find()} == gpus


def test_the_probe_passes_each_gpu_and_fails_with_none(gpus):
    def probe(visible):
        command = ["env", f"CUDA_VISIBLE_DEVICES={visible}", "bash", "-c", devices.get("cuda").probe_script()]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    for done in map(probe, gpus):
        assert (done.returncode, done.stderr) == (0, "")
        assert re.fullmatch(r"the driver runs CUDA \d\d\n", done.stdout)
    assert probe("").returncode == 1


def test_doctor_runs_a_kernel_on_each_gpu(gpus, new_project):
    printed = new_project().configure(TARGET).pipeline("doctor", "--gpu").output
    assert {*re.findall(r"\((\S+)\): a kernel computed", printed)} == {*gpus}


def test_a_step_sees_only_the_gpus_that_it_leased(gpus, new_project):
    steps = "".join(f"[steps.sees{n}]\ngpus = {n}\nrun = 'python ask.py >$PIPELINE_OUT/seen'\n" for n in (0, 1))
    project = new_project().configure(TARGET + steps, {"ask.py": ASK_TORCH})
    project.run("sees0-cuda", "sees1-cuda", env={"CUDA_VISIBLE_DEVICES": (last := [*gpus][-1])})
    assert [[*json.loads((project.out(f"sees{n}", "cuda") / "seen").read_text())] for n in (0, 1)] == [[], [last]]


def test_two_runs_take_turns(gpus, new_project, tmp_path):
    step = f"[steps.hold]\ngpus = {len(gpus)}\nrun = 'mkdir {tmp_path}/held; sleep 4; rmdir {tmp_path}/held'"
    runs = [new_project().configure(TARGET + step).start("run", "hold-cuda", "--runtime=host") for _ in range(2)]
    print(printed := "".join(each.communicate()[0] for each in runs))
    assert [each.returncode for each in runs] == [0, 0]
    assert "waiting for" in printed


def test_a_wheel_for_another_gpu_is_refused(gpus, new_project, compiler, tmp_path):  # noqa: F811
    other = wheel(tmp_path, {"libold.so": compiler.with_section("libold.so", ".nv_fatbin", fat_binary([35]))})
    steps = "[steps.build]\nrun = 'cp *.whl $PIPELINE_OUT'\n[steps.use]\ninstall = ['build']\ngpus = 1\nrun = 'true'"
    ran = new_project().configure(TARGET + steps, {other.name: other.read_bytes()}).run("use-cuda", expect=1)
    assert f"whose architecture is {next(iter(gpus.values()))}" in ran.step("use-cuda")["reason"]


@pytest.fixture(scope="module")
def shards(gpus, new_project):
    """The example, for this machine's toolkit and GPUs. The host runtime has no tools to make a portable wheel."""
    project = tinyops(new_project())
    text = re.sub(r"(?m)^(toolkit|platform) = .*", "", (project.root / "pipeline.toml").read_text())
    text = text.replace('["sm_80", "sm_90"]', json.dumps(sorted({*gpus.values()})))
    project.write({"pipeline.toml": text.replace("gpus = 1", "gpus = 1\nworkers-per-gpu = 2")})
    project.run("build-cuda", "check-cuda")
    runs = [Sample(project, "cuda").run(f"--shard={index}/3") for index in (1, 2, 3)]
    return runs, Sample(project, "cuda").report(*runs)


def test_the_examples_shards_run_each_test_once_on_a_gpu(gpus, shards):
    assert len(ids := [test.id for run in shards[0] for test in run.suite.tests if test.attempts]) == len({*ids}) == 12
    for run in shards[0]:
        assert len({process.worker for process in run.suite.processes}) >= 2
        assert all(len(process.gpus) == 1 and process.gpus[0] in gpus for process in run.suite.processes)
        assert not re.search("not probed|set aside", run.output)


def test_the_examples_kernels_give_the_right_values(shards):
    assert (shards[1].code, "12 passed" in shards[1].output) == (0, True), shards[1].output


@pytest.fixture(scope="module")
def writer(gpus, new_project):
    steps = f"""
        [steps.build]
        run = 'nvcc -lineinfo -arch=sm_{min(gpus.values(), key=int)} writer.cu -o $PIPELINE_OUT/writer'
        [steps.sanitize]
        kind = "scripts"
        needs = ["build"]
        gpus = 1
        scripts.inside.run = 'compute-sanitizer --error-exitcode 1 $PIPELINE_STEP_BUILD/writer 3'
        scripts.outside.run = 'compute-sanitizer --error-exitcode 1 $PIPELINE_STEP_BUILD/writer 4'
        [steps.test]
        kind = "pytest"
        needs = ["build"]
        gpus = 1
    """
    tests = """
        import os
        def test_crashes(): os.execl(os.environ["PIPELINE_STEP_BUILD"] + "/writer", "writer", str(1 << 40))
        def test_runs_after_it(): pass
    """
    return new_project().configure(TARGET + steps, {"writer.cu": WRITER, "test_a.py": tests})


def test_compute_sanitizer_finds_a_write_past_a_buffer(writer):
    ran = writer.run("sanitize-cuda", expect=1)
    assert ran.step("sanitize-cuda")["findings"]["summary"] == "1 passed, 1 failed"
    assert "Invalid __global__ write" in ran.output


@pytest.fixture(scope="module")
def crash(writer):
    return Sample(writer, "cuda").run()


def test_a_crash_is_the_tests_fault_and_replays(writer, crash):
    assert (crash.code, crash.step.findings.summary) == (1, "1 passed, 1 crashed")
    trusting = ("--allow-network", "--allow-credentials")
    assert "The same failure" in writer.pipeline("repro", crash.folder / "repro.tar.gz", *trusting, expect=1).output


def test_the_crash_came_from_the_kernel(crash):
    assert "cudaErrorIllegalAddress" in crash.test("test_a.py::test_crashes").attempts[0].output


def test_pytorchs_gpu_checks_pass(new_project):
    names = [f"cuda-{name}" for name in ("startup", "cudnn", "linalg", "rnn", "cnn", "exceptions")]
    ran = new_project().pipeline("check", "--profile=pytorch", "--gpus=1", f"--only={','.join(names)}")
    assert {*re.findall(r"(?m)^passed +(\S+)", ran.output)} >= {*names}
