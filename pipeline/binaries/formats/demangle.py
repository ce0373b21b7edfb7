"""C++ names as people write them, by the demangler of the host's C++ library.

The demangler runs in a child, which is this file: a crafted name can crash it, or make it grow without end.
"""

import sys
from collections.abc import Sequence

_SECONDS = 20
_MEMORY = 400 << 20
_NO_LIBRARY = 3


def demangle(names: Sequence[bytes]) -> list[str]:
    """In the same order. A name that is not C++ comes back as it is. Raises Malformed."""
    import subprocess

    from pipeline.binaries.formats.base import Malformed
    from pipeline.errors import MachineError

    if not names:
        return []
    command = [sys.executable, "-I", "-S", __file__]
    try:
        child = subprocess.run(
            command, input=b"\0".join(names), capture_output=True, timeout=_SECONDS + len(names) / 1e3
        )
    except subprocess.TimeoutExpired:
        raise Malformed("it is corrupt: a symbol's name does not demangle in any reasonable time") from None
    if child.returncode == _NO_LIBRARY:
        raise MachineError("reading C++ names needs libstdc++.so.6. Install your distribution's libstdc++ package.")
    if child.returncode:
        raise Malformed("it is corrupt: a symbol's name crashes the C++ demangler")
    return child.stdout.decode(errors="replace").split("\0")[:-1]


def _serve() -> None:
    import ctypes
    import resource

    try:
        runtime = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:
        sys.exit(_NO_LIBRARY)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        resource.setrlimit(resource.RLIMIT_CPU, (_SECONDS, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    convert, free = runtime["__cxa_demangle"], runtime["free"]
    convert.restype = ctypes.c_void_p
    free.argtypes = [ctypes.c_void_p]
    for name in sys.stdin.buffer.read().split(b"\0"):
        readable = convert(name, None, None, None) if name.startswith(b"_Z") else None
        sys.stdout.buffer.write((ctypes.string_at(readable) if readable else name) + b"\0")
        free(readable)


if __name__ == "__main__":
    _serve()
