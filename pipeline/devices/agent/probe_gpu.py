"""probe_gpu.py cuda|hip: has the only visible GPU fill a buffer, and reads that back. It needs no compiler.

It fails only for a fault of the GPU or its driver. What it prints of the driver is read by the device's `capability`.
"""

from __future__ import annotations

import ctypes
import os
import site
import sys
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

COUNT, PATTERN = 1 << 18, 0x5A3C96E1
BUSY = (2, 46)
"""Out of memory, and used by another process in exclusive mode. The numbers are the same in CUDA and HIP."""


def cannot_tell(reason: str) -> None:
    print(f"not probed: {reason}", flush=True)
    os._exit(0)


def hip_libraries() -> list[str]:
    """PyTorch's own comes first, since it may know GPUs that the image's does not."""
    site.main()
    folders = [*(f"{path}/torch" for path in sys.path), os.environ.get("ROCM_PATH", "/opt/rocm")]
    return [*(f"{folder}/lib/libamdhip64.so" for folder in folders), "libamdhip64.so"]


class Driver:
    def __init__(self, paths: list[str]) -> None:
        for path in paths:
            try:
                self._library = ctypes.CDLL(path)
                return
            except OSError as error:
                reason = str(error)
        cannot_tell(reason)

    def __call__(self, function: str, *arguments: object) -> None:
        if (code := getattr(self._library, function)(*arguments)) in BUSY:
            cannot_tell(f"the GPU is busy: {function} returned error {code}")
        if code:
            sys.exit(f"{function} returned error {code}")


def main(api: str) -> None:
    call, values = Driver(["libcuda.so.1"] if api == "cuda" else hip_libraries()), (c_uint * COUNT)()
    buffer, size = c_void_p(), c_size_t(ctypes.sizeof(values))
    if api == "cuda":
        version, device, context = c_int(), c_int(), c_void_p()
        call("cuInit", 0)
        call("cuDriverGetVersion", byref(version))
        print(f"the driver runs CUDA {version.value // 1000}", flush=True)
        call("cuDeviceGet", byref(device), 0)
        call("cuDevicePrimaryCtxRetain", byref(context), device)
        call("cuCtxSetCurrent", context)
        call("cuMemAlloc_v2", byref(buffer), size)
        call("cuMemsetD32_v2", buffer, c_uint(PATTERN), c_size_t(COUNT))
        call("cuMemcpyDtoH_v2", values, buffer, size)
    else:
        if os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
            print("HSA_OVERRIDE_GFX_VERSION is set", flush=True)
        call("hipInit", 0)
        call("hipMalloc", byref(buffer), size)
        call("hipMemsetD32", buffer, c_int(PATTERN), c_size_t(COUNT))
        call("hipMemcpyDtoH", values, buffer, size)
    if wrong := COUNT - list(values).count(PATTERN):
        sys.exit(f"{wrong} of {COUNT} values came back wrong from the GPU")
    os._exit(0)  # The step may preload a sanitizer, whose leak check would fail the probe.


if __name__ == "__main__":
    main(sys.argv[1])
