"""Programs that tests and benchmarks need from the package registries."""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from pipeline.storage.locks import locked

_INSTALL = """
import asyncio, os, sys, rattler

async def main(prefix, name):
    records = await rattler.solve(["conda-forge"], [name], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
"""


def conda_program(name, program=None):
    """The path of a program of the package, by default the one of the same name. It is installed once."""
    prefix, program = Path(tempfile.gettempdir(), "nox-pipeline-tools", name), program or name
    with locked(prefix.with_suffix(".lock")):
        if not (prefix / "bin" / program).exists():
            subprocess.run([sys.executable, "-c", _INSTALL, prefix, name], check=True)
    return prefix / "bin" / program


def cuda_code(wheel, folder):
    """What NVIDIA's cuobjdump finds in the wheel's libraries, such as `sm_80.cubin` and `sm_90.ptx`."""
    subprocess.run([sys.executable, "-m", "pip", "install", "-qt", folder, "nvidia-cuda-cuobjdump==13.*"], check=True)
    with zipfile.ZipFile(wheel) as archive:
        libraries = [archive.extract(member, folder) for member in archive.namelist() if member.endswith(".so")]
    command = [next(folder.rglob("bin/cuobjdump")), "-lelf", "-lptx"]
    listings = (subprocess.run([*command, each], capture_output=True, text=True).stdout for each in libraries)
    return set(re.findall(r"sm_\d+\.(?:cubin|ptx)", "".join(listings)))
