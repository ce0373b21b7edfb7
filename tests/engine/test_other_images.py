"""Other Pythons, toolkits and bases. Each test builds images of its own, so they run in `nox -s tests-images`.

No image registry is used. A vendor's image is a stand-in: our Debian image, changed to have that image's layout.
"""

import io
import json
import platform
from textwrap import dedent

import pytest

pytestmark = pytest.mark.images

MACHINE = platform.machine()
WHEEL = """
[steps.build]
kind = "wheel"
[steps.check]
kind = "check"
needs = ["build"]
assertions = ["import tiny; assert tiny.__name__ == 'tiny'"]
"""
EXTENSION = {
    "setup.py": 'from setuptools import *\nsetup(name="tiny", version="1", ext_modules=[Extension("tiny", ["t.c"])])',
    "t.c": '#include <Python.h>\nstatic PyModuleDef d = {PyModuleDef_HEAD_INIT, "tiny"};\n'
    "PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&d); }",
}
KERNEL = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(k CXX CUDA)
        add_library(k SHARED k.cu)
    """,
    "k.cu": """
        #include <cub/cub.cuh>
        #include <nvtx3/nvToolsExt.h>
        #include <string>
        __global__ void k(float *x) { *x = 1; }
        std::string start(float *x) { k<<<1, 1>>>(x); return std::to_string(cudaGetLastError()); }
    """,
}
COMPILE = """
[steps.build]
run = 'nvcc --version; cmake -GNinja -B b; cmake --build b; cp b/libk.so "$PIPELINE_OUT"'
"""


@pytest.fixture
def stand_in(project, api):
    """Makes a base out of the image of a configuration and a script. Returns its name."""

    def make(name, config, session, script, env=""):
        image = project.configure(config).run(session).step(session)["image"]
        script = dedent(script) + "\nrm -rf /opt/pipeline /usr/local/lib/pipeline /usr/lib/ccache/{cc,c++}"
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        lines = [f"FROM {image}", f"RUN {json.dumps(['bash', '-ec', script])}", f"ENV {path}", f"ENV {env or path}"]
        events = list(api.build(fileobj=io.BytesIO("\n".join(lines).encode()), tag=name, rm=True, network_mode="none"))
        assert b"Successfully tagged" in events[-1], events[-5:]
        return name

    return make


def wheel(project, target):
    (found,) = project.out("build", target).glob("*.whl")
    return found.name


def test_the_oldest_python_and_the_newest_free_threaded_one(project):
    targets = "".join(
        f'[targets.{name}]\npython = "{python}"\nplatform = "manylinux_2_28"\n'
        for name, python in (("old", "3.9"), ("free", "3.14t"))
    )
    test = '[steps.test]\nkind = "pytest"\ninstall = ["build"]\ninputs = ["test_it.py"]\n'
    files = {**EXTENSION, "test_it.py": "def test_it():\n    import tiny"}
    project.configure(targets + WHEEL + test, files).run("ci-old", "ci-free")
    assert wheel(project, "old") == f"tiny-1-cp39-cp39-manylinux_2_28_{MACHINE}.whl"
    assert wheel(project, "free") == f"tiny-1-cp314-cp314t-manylinux_2_28_{MACHINE}.whl"


def test_a_base_laid_out_like_a_manylinux_image(project, stand_in):
    """It has dnf and rpm as scripts, a toolset compiler, a Python in /opt/python, and no apt, ccache or Ninja."""
    script = r"""
        program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
        program /usr/bin/dnf 'if [ "$1" = install ]; then echo "$@" >>/var/log/dnf; fi'
        program /usr/bin/rpm 'echo rpm:glibc 2.36-1.el8'
        for name in cc gcc c++ g++ x86_64-linux-gnu-gcc aarch64-linux-gnu-gcc; do
          program /opt/rh/gcc-toolset-14/root/usr/bin/$name "exec /usr/bin/$name -DTOOLSET \"\$@\""
        done
        program /opt/python/cp311-cp311/bin/python3 'echo "$@" >>/var/log/python; exec /usr/bin/python3.11 "$@"'
        ln -s python3 /opt/python/cp311-cp311/bin/python
        rm -r /usr/bin/{apt,apt-get,dpkg,dpkg-query,ccache,ninja,python3} /usr/lib/ccache
    """
    base = stand_in("stand-in/manylinux", "", "image-cpu", script, "PATH=/opt/rh/gcc-toolset-14/root/usr/bin:$PATH")
    config = f"""
        [targets.cpu]
        python = "3.11"
        platform = "manylinux_2_36"
        image = {{ base = "{base}", packages = ["libyaml-devel"] }}
        env.CC = "gcc"  # As the real one's Python has it.
        [steps.look]
        run = "cat /var/log/dnf /var/log/python; ninja --version; test ! -e /opt/pipeline/toolchain"
    """
    files = {**EXTENSION, "t.c": "#ifndef TOOLSET\n#error another compiler\n#endif\n" + EXTENSION["t.c"]}
    ran = project.configure(dedent(config) + WHEEL, files).run("ci-cpu")
    assert wheel(project, "cpu") == f"tiny-1-cp311-cp311-manylinux_2_36_{MACHINE}.whl"
    assert ran.step("build-cpu")["ccache"] == [0, 1]
    calls = [line.split()[3:] for line in ran.output.splitlines() if line.startswith("[look-cpu] install -y")]
    assert [[word for word in call if word[0] != "-"] for call in calls] == [["ca-certificates"], ["libyaml-devel"]]
    assert "[look-cpu] -m venv /opt/pipeline/venv" in ran.output
    assert ran.record["images"]["cpu"]["packages"]["rpm:glibc"] == "2.36-1.el8"


def test_a_base_with_nvcc_gets_the_components_that_it_lacks_and_the_lock_pins_them(project, stand_in):
    script = (
        "rm /usr/local/cuda; mv /opt/pipeline/cuda/nvidia/cu13 /usr/local/cuda-13.0; ln -s cuda-13.0 /usr/local/cuda"
    )
    script += "; cd /usr/local/cuda/lib; for f in *.so; do ln -sf $f.?? $f; done; touch ../include/cublas_v2.h"
    cuda = '[targets.cuda]\ndevice = "cuda"\narchs = [80]\n'
    base = stand_in("stand-in/cuda-devel", cuda, "image-cuda", script)
    project.configure(f'{cuda}components = ["cublas", "nvtx"]\nimage.base = "{base}"\n{COMPILE}', KERNEL)
    project.run("build-cuda")
    project.pipeline("lock")
    pins = json.loads((project.root / "pipeline.lock").read_text())["images"]["cuda"]["pip"]["toolkit"]
    assert [pin.partition("=")[0] for pin in pins] == ["cuda-toolkit", "nvidia-nvtx"]
    project.run("build-cuda", "--locked")


@pytest.mark.parametrize("version", ["13.0.1", "12.8.1"])
def test_a_base_laid_out_like_nvidias_runtime_image(project, stand_in, version):
    script = """
        home=/usr/local/cuda-of-nvidia; mkdir -p $home/targets/any/lib $home/compat; ln -s targets/any/lib $home/lib64
        echo 'int f;' | cc -shared -xc - -Wl,-soname,libtheirs.so.1 -o $home/lib64/libtheirs.so.1
        ln -s $home /etc/alternatives/cuda; ln -s /etc/alternatives/cuda /usr/local/cuda
    """
    base = stand_in(f"stand-in/cuda-runtime:{version}", "", "image-cpu", script, f"CUDA_VERSION={version}")
    config = f'[targets.cuda]\ndevice = "cuda"\narchs = [80]\ncomponents = ["nvtx"]\nimage.base = "{base}"\n{COMPILE}'
    load = "test -d /usr/local/cuda/compat; python -c \\\"import ctypes; ctypes.CDLL('libtheirs.so.1')\\\""
    project.configure(f'{config}[steps.load]\nrun = "{load}"\n', KERNEL)
    if version.startswith("13"):
        assert "release 13.0" in project.run("ci-cuda").output
    else:
        assert 'toolkit to "12.8"' in project.run("image-cuda", expect=1).step("image-cuda")["reason"]


def test_cuda_11_8(project):
    """The step `plain` has the compiler of a target without a `platform`."""
    config = """
        [targets.cuda]
        device = "cuda"
        toolkit = "11.8"
        archs = [37, 90]
        components = ["nvtx"]
        platform = "manylinux_2_28"
        [steps.plain]
        run = 'PATH=/usr/local/bin:/usr/bin:$CUDA_HOME/bin; c++ --version; nvcc -shared -Xcompiler -fPIC k.cu'
    """
    ran = project.configure(dedent(config) + COMPILE, KERNEL).run("ci-cuda")
    assert "release 11.8" in ran.output
    assert "(Debian 11." in ran.output
    expected = ["--archs", "37,90", "--platform-tag", f"manylinux_2_28_{MACHINE}"]
    project.pipeline("check", project.out("build", "cuda") / "libk.so", "--only", "gpu-archs,platform-tag", *expected)
