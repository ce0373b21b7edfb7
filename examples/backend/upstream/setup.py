"""Generates generated/devices.h in the source tree, as PyTorch does its operator headers. No wheel holds it."""

import os
from pathlib import Path

from setuptools import Extension, setup

devices = Path("devices.txt").read_text().split()
Path("generated").mkdir(exist_ok=True)
Path("generated/devices.h").write_text(
    f"enum Device {{ {', '.join(f'DEVICE_{name.upper()}' for name in devices)} }};\n"
)

flags = ["-O0", "-g"] if os.environ.get("DEBUG") == "1" else ["-O2", "-g0"]
flags += ["-fsanitize=address"] if os.environ.get("USE_ASAN") == "1" else []
module = Extension(
    "picotensor._C", ["csrc/module.c"], include_dirs=["."], extra_compile_args=flags, extra_link_args=flags
)
setup(ext_modules=[module])
