"""What a CUDA target's shell and database have. No GPU is needed, and none is used."""

import os

import pytest

from tests.debugging import clangd
from tests.debugging.test_develop import piped

pytestmark = pytest.mark.torch

CONFIG = """
[image]
[targets.cuda]
device = "cuda"
archs = ["80"]
[steps.build]
gpus = 1
run = 'nvcc -std=c++17 -DSIZE=4 -c kernel.cu -o "$PIPELINE_BUILD/kernel.o"'
"""
KERNEL = """
    __global__ void fill(float *to) { to[threadIdx.x] = SIZE; }
    void launch(float *to) { fill<<<1, SIZE>>>(to); cudaDeviceSynchronize(); }
"""


def test_the_shell_has_compute_sanitizer_and_the_database_has_the_toolkits_headers(project):
    project.configure(CONFIG, {"kernel.cu": KERNEL})
    output = piped(project, "compute-sanitizer --version\n", "shell", "build-cuda", "--gpus=0")
    assert "NVIDIA (R) Compute Sanitizer" in output
    project.pipeline("compdb", "build-cuda")
    arguments = clangd.database(project)["kernel.cu"]
    assert {"-xcuda", "-DSIZE=4", "-std=c++17"} < set(arguments)
    assert any(os.path.exists(f"{word}/cuda_runtime.h") and word.startswith(str(project.root)) for word in arguments)
    assert clangd.errors(project, "kernel.cu") == []
