"""Compiles source files to bitcode."""

from __future__ import annotations

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import CompileFailed, Refused


def compile_all(commands: list[dict[str, Any]], root: str, jobs: int, torch_include: str | None) -> None:
    """Run each {source, directory, argv, output, needs_torch}. Relative folders and outputs start at `root`."""
    launcher = ["ccache"] if shutil.which("ccache") else []
    folders = [torch_include, f"{torch_include}/torch/csrc/api/include"] if torch_include else []

    def run(command: dict[str, Any]) -> None:
        compiler, *flags = command["argv"]
        if not shutil.which(compiler):
            raise Refused(f"{compiler} is not installed. Install it, or set the step's `clang` to a version that is.")
        if command["needs_torch"]:
            flags += [f"-isystem{folder}" for folder in folders]
        directory, output = os.path.join(root, command["directory"]), os.path.join(root, command["output"])
        os.makedirs(os.path.dirname(output), exist_ok=True)
        try:
            os.makedirs(directory, exist_ok=True)  # The build that wrote the commands may have been another step.
        except OSError as error:
            raise Refused(
                f"the compile command of {command['source']} starts in {directory}: {error.strerror}"
            ) from None
        print(f"compiling {command['source']}", flush=True)
        argv = [*launcher, compiler, *flags, "-c", "-emit-llvm", "-o", output]
        if subprocess.run(argv, cwd=directory).returncode:
            raise CompileFailed(f"{compiler} could not compile {command['source']} to bitcode")

    with ThreadPoolExecutor(jobs) as pool:
        for _ in pool.map(run, commands):  # The first failure cancels those that have not started.
            pass
