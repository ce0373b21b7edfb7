"""Stand-ins for the vendors' tools, hooks and runtimes. They show what is asked of an engine, not that a GPU works."""

import subprocess
import sys
import uuid

UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, f"stand-in {index}")) for index in range(4)]
CUDA_IDS = [f"GPU-{value}" for value in UUIDS]

NVIDIA_LIST = "".join(f"GPU {index}: NVIDIA A100 (UUID: {value})\n" for index, value in enumerate(CUDA_IDS))
MTHREADS_LIST = "".join(f"GPU {index} : MTT S4000 (UUID : {value})\n" for index, value in enumerate(UUIDS))
MTHREADS_TABLE = (
    "    mthreads-gmi:1.14.0          Driver Version:2.7.0\n"
    "ID   Name           |PCIe                |%GPU  Mem\n"
    "     Device Type    |Pcie Lane Width     |Temp  MPC Capable\n"
    + "".join(
        f"{index}    MTT S4000      |00000000:1{index}:00.0    |9%    50000MiB(49152MiB)\n"
        "     Physical       |16x(16x)            |43C   YES\n"
        for index in range(4)
    )
    + "Processes:\nID   PID       Process name      GPU Memory\n0    120       python            2MiB\n"
)

# Docker runs this before a container with a device request starts. Like the real hook, it brings nvidia-smi.
NVIDIA_HOOK = """
import json, pathlib, sys
bundle = pathlib.Path(json.load(sys.stdin)["bundle"])
spec = json.loads((bundle / "config.json").read_text())
env = dict(entry.split("=", 1) for entry in spec["process"]["env"])
given = [] if "STAND_IN_IGNORES_REQUESTS" in env else env["NVIDIA_VISIBLE_DEVICES"].split(",")
tool = bundle / spec["root"]["path"] / "usr/bin/nvidia-smi"
tool.write_text("#!/bin/sh\\n" + "".join(f"echo 'GPU {n}: A100 (UUID: {id})'\\n" for n, id in enumerate(given)))
tool.chmod(0o755)
"""

# runc, after adding a device node for each GPU that the container's variable names.
MTHREADS_RUNTIME = """
import json, os, pathlib, sys
if "create" in sys.argv:
    path = pathlib.Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
    spec = json.loads(path.read_text())
    env = dict(entry.split("=", 1) for entry in spec["process"]["env"])
    for index in [] if "STAND_IN_IGNORES_REQUESTS" in env else env["MTHREADS_VISIBLE_DEVICES"].split(","):
        spec["mounts"].append({"destination": f"/dev/mtgpu.{index}", "source": "/dev/null", "options": ["bind"]})
    path.write_text(json.dumps(spec))
os.execvp("runc", ["runc", *sys.argv[1:]])
"""

# The functions of libcuda that the probe calls. STAND_IN_FAULT is an error's number, or -1 for a flipped bit.
DRIVER = """
#include <stdlib.h>
#include <string.h>
#ifdef WITH_HEADER
#include <cuda.h>
#else
typedef int CUresult, CUdevice;
typedef void *CUcontext;
typedef unsigned long long CUdeviceptr;
#endif
static int fault(void) { return getenv("STAND_IN_FAULT") ? atoi(getenv("STAND_IN_FAULT")) : 0; }
CUresult cuInit(unsigned flags) { char *own = getenv("CUDA_VISIBLE_DEVICES"); return own && !*own ? 100 : 0; }
CUresult cuDriverGetVersion(int *version) { *version = 13000; return 0; }
CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = malloc(1); return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return context ? 0 : 201; }
CUresult cuMemAlloc_v2(CUdeviceptr *at, size_t size) { *at = (size_t)malloc(size); return fault() > 0 ? fault() : 0; }
CUresult cuMemsetD32_v2(CUdeviceptr at, unsigned value, size_t count) {
  while (count--) ((unsigned *)at)[count] = value ^ (fault() < 0 && count == 7);
  return 0;
}
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr at, size_t size) { memcpy(to, (void *)at, size); return 0; }
"""


def driver_library(folder, *flags):
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return folder


def program(path, text, interpreter="/bin/sh"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\n{text}\n")
    path.chmod(0o755)
    return path


def vendor_tools(folder):
    """Four GPUs of each vendor, for a process with the folder on its PATH."""
    program(folder / "nvidia-smi", f"printf %s '{NVIDIA_LIST}'")
    listing = f"printf %s '{MTHREADS_LIST}'; else printf %s '{MTHREADS_TABLE}'"
    program(folder / "mthreads-gmi", f'if [ "$1" = -L ]; then {listing}; fi')


def engine_plugins(folder):
    """Returns the flags of an engine that has the folder on its PATH."""
    program(folder / "nvidia-container-runtime-hook", NVIDIA_HOOK, f"{sys.executable} -S")
    runtime = program(folder / "mthreads-container-runtime", MTHREADS_RUNTIME, f"{sys.executable} -S")
    return [f"--add-runtime=mthreads={runtime}"]
