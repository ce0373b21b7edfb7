"""Builds sigops._C with PyTorch's cpp_extension, and with the CUDA kernel where PyTorch has CUDA."""

from glob import glob

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

sources = sorted(glob("csrc/*.cpp"))
# Python's own flags ask for debug information, which is slow to compile.
flags = {"cxx": ["-g0"], "nvcc": ["-O2"]}
if torch.version.cuda:
    extension = CUDAExtension("sigops._C", [*sources, "csrc/scale.cu"], extra_compile_args=flags)
else:
    extension = CppExtension("sigops._C", sources, extra_compile_args=flags)

setup(
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
    # An extension works only with the release of PyTorch that it was compiled against.
    install_requires=[f"torch=={torch.__version__.partition('+')[0]}"],
)
