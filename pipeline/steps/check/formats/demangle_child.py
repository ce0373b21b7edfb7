"""A filter like c++filt, for names that end in NUL, on the host's C++ library. It exits 3 if there is none."""

import ctypes
import resource
import sys

_LIMITS = {resource.RLIMIT_DATA: 300 << 20, resource.RLIMIT_CPU: 10}


def main() -> None:
    try:
        runtime = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:
        sys.exit(3)
    if sys.platform == "linux":
        for kind, limit in _LIMITS.items():
            if resource.getrlimit(kind)[0] == resource.RLIM_INFINITY:
                resource.setrlimit(kind, (limit, resource.RLIM_INFINITY))
    convert, free = runtime["__cxa_demangle"], runtime["free"]
    convert.restype = ctypes.c_void_p
    free.argtypes = [ctypes.c_void_p]
    status = ctypes.c_int()
    with open(sys.stdout.fileno(), "wb", buffering=1 << 16, closefd=False) as output:
        for name in sys.stdin.buffer.read().split(b"\0")[:-1]:
            readable = convert(name, None, None, ctypes.byref(status)) if name.startswith(b"_Z") else None
            if status.value == -1:
                raise MemoryError
            output.write((ctypes.string_at(readable) if readable else name) + b"\0")
            free(readable)


if __name__ == "__main__":
    main()
