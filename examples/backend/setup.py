"""Builds the backend against the upstream's tree. With MUSA_ARCH mcc compiles the kernel, and otherwise it is C."""

import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

precision = "-DREAL=double" if os.environ.get("ENABLE_COMPILE_FP64") == "1" else "-DREAL=float"
flags = ["-O0", "-g"] if os.environ.get("DEBUG") == "1" else ["-O2", "-g0"]
flags += ["-fsanitize=address"] if os.environ.get("USE_ASAN") == "1" else []


class BuildWithKernel(build_ext):
    def build_extension(self, extension):
        if arch := os.environ.get("MUSA_ARCH"):
            os.makedirs(self.build_temp, exist_ok=True)
            kernel = f"{self.build_temp}/scale_musa.o"
            mcc = ["mcc", "-x", "musa", f"--offload-arch=mp_{arch}", precision, "-fPIC"]
            subprocess.check_call([*mcc, "-c", "csrc/scale.mu", "-o", kernel])
            extension.extra_objects += [kernel, f"-L{os.environ['MUSA_HOME']}/lib", "-lmusart", "-lstdc++"]
        else:
            extension.sources.append("csrc/scale.c")
        super().build_extension(extension)


module = Extension(
    "picotensor_musa._C",
    ["csrc/module.c"],
    include_dirs=[os.environ["PICOTENSOR_REPO_PATH"]],
    extra_compile_args=[*flags, precision],
    extra_link_args=flags,
)
setup(ext_modules=[module], cmdclass={"build_ext": BuildWithKernel})
