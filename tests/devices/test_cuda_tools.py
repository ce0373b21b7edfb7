"""Where nvcc, the host's compiler, CMake and PyTorch disagree."""

import os
import subprocess
import sys

from tests.devices.stand_ins import program
from tests.support.projects import REPOSITORY, write

TORCH = """
import os
def _get_cuda_arch_flags(cflags=None):
    numbers = [int(arch.replace(".", "")) for arch in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers]
"""


def test_pytorch_is_made_to_build_for_a_family(tmp_path):
    write(tmp_path, {"torch/utils/cpp_extension.py": TORCH})
    path = f"{REPOSITORY / 'pipeline/steps/wheel/agent/wheel_site'}:{tmp_path}"
    code = "from torch.utils.cpp_extension import _get_cuda_arch_flags as flags; print(*flags(), *flags())"
    env = {"PYTHONPATH": path, "TORCH_CUDA_ARCH_LIST": "9.0;10.0f;12.1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.split() == [f"-gencode=arch=compute_{n},code=sm_{n}" for n in ("90", "100f", "121")] * 2


def test_a_gcc_that_nvcc_refuses_gives_way_to_the_newest_that_it_accepts(tmp_path):
    def fit(present):
        program(tmp_path / "bin/gcc", f"echo {present}")
        command = [REPOSITORY / "images/cuda/host-compiler/fit-host-compiler", tmp_path / present]
        subprocess.run(command, env={"PATH": str(tmp_path / "bin"), "CUDA_HOME": str(tmp_path)}, check=True)
        return {link.name: os.readlink(link) for link in tmp_path.glob(f"{present}/*")}

    write(tmp_path, {"include/crt/host_config.h": "#if defined(__GNUC__)\n#if __GNUC__ > 13\n#error\n#endif\n#endif"})
    program(tmp_path / "bin/install-packages", f'echo "$@" >>{tmp_path}/installed')
    for name in ("grep", "cut", "mkdir", "ln", "uname"):  # As on a manylinux base, there is no apt-get.
        (tmp_path / "bin" / name).symlink_to(f"/usr/bin/{name}")
    assert fit("13.3.1") == {}
    assert fit("14")["c++"] == "/opt/rh/gcc-toolset-13/root/usr/bin/g++"
    assert (tmp_path / "installed").read_text() == "gcc-toolset-13-gcc-c++\n"
