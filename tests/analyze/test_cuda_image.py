"""What CUDA extensions expect of the image. The example's own CUDA build is several GB, and so is no test."""

import pytest

from tests.support.projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_the_driver_links_without_a_gpu_and_nvcc_is_cached(project):
    targets = (REPOSITORY / "examples/tinyops/pipeline.toml").read_text().partition("[options]")[0]
    source = "#include <cuda.h>\nint main(void) { CUdeviceptr p; return cuInit(0) || cuMemAlloc(&p, 1); }\n"
    script = 'cc -I"$CUDA_HOME/include" main.c -lcuda -o main; readelf -d main >"$PIPELINE_OUT/needs"'
    script += '; readlink "$(command -v nvcc)" | grep ccache'
    project.configure(f"{targets}[steps.link]\nrun = '{script}'\n", {"main.c": source}).run("link-cuda")
    assert "[libcuda.so.1]" in (project.out("link", "cuda") / "needs").read_text()
