"""`pipeline init --torch` and `nox -s build-cuda`, with no edit and no GPU, against the real CUDA build of PyTorch."""

import json
import platform
import zipfile

import pytest

from tests.support.sdists import unpack_sdist
from tests.support.tools import cuda_code

pytestmark = pytest.mark.torch

ONLY_ASKS_TORCH = {
    "setup.py": """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        kernels = [CUDAExtension("asks._C", ["kernel.cu"])] if torch.cuda.is_available() else []
        setup(name="asks", version="1", packages=["asks"], ext_modules=kernels, cmdclass={"build_ext": BuildExtension})
    """,
    "kernel.cu": "__global__ void one(int *x) { *x = 1; }",
    "asks/__init__.py": "import torch",
}


def init_and_build(project):
    project.pipeline("init", "--torch", "2.11.0", env={"PIPELINE_TORCH_CPU_INDEX": ""})
    project.nox("-s", "build-cuda")
    (wheel,) = project.out("build", "cuda").glob("*.whl")
    checked = project.pipeline("check", wheel, "--only", "gpu-archs", "--archs", "80,90+PTX", "--json")
    facts = json.loads(checked.output)["checks"][0]["facts"]
    assert (facts["sass"], facts["ptx"], facts["partial"]) == (["80", "90"], ["90"], {})
    return wheel


@pytest.mark.parametrize(("name", "version"), [("chamferdist", "1.0.3"), ("torch-spline-conv", "1.2.2")])
def test_an_extension_from_pypi(project, tmp_path, name, version):
    unpack_sdist(name, version, project.root)
    assert cuda_code(init_and_build(project), tmp_path / "dump") == {"sm_80.cubin", "sm_90.cubin", "sm_90.ptx"}

    # Neither wheel declares torch, and both import it.
    checks = project.run("check-cuda").step("check-cuda")["findings"]["checks"]
    assert {"imports", "dependencies", "gpu-archs"} <= {
        check["name"] for check in checks if check["status"] == "passed"
    }


def test_a_setup_py_that_only_asks_torch_for_a_gpu(project):
    init_and_build(project.write(ONLY_ASKS_TORCH))
    config = project.root / "pipeline.toml"
    config.write_text(config.read_text().replace("assume-gpu = true", "assume-gpu = false"))
    assert (
        "setup.py asked torch.cuda.is_available()" in project.run("build-cuda", expect=1).step("build-cuda")["reason"]
    )


def test_the_example_gives_a_portable_cuda_wheel_and_its_image_has_one_cublas(project):
    config = project.copy_example("torch-extension").root / "pipeline.toml"
    look = "find /opt /usr/local -type f | grep -E '/lib(cublas|cusolver|cusparse)[.]so' >$PIPELINE_OUT/found"
    config.write_text(f'{config.read_text()}\n[steps.look]\nrun = "{look}"\n')
    ran = project.run("check-wheel-cuda", "look-cuda")
    (wheel,) = project.out("wheel", "cuda").glob("*.whl")
    assert wheel.name == f"sigops-0.1.0+cu130-cp311-cp311-manylinux_2_28_{platform.machine()}.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert [name.partition(".")[0] for name in archive.namelist() if ".so" in name] == ["sigops/_C"]
    passed = {c["name"] for c in ran.step("check-wheel-cuda")["findings"]["checks"] if c["status"] == "passed"}
    assert {"imports", "dependencies", "gpu-archs", "platform-tag", "rpath"} <= passed
    project.pipeline("check", "--static", wheel, "--archs", "80,90")
    assert len((project.out("look", "cuda") / "found").read_text().splitlines()) == 3
