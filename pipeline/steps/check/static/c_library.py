"""The names that every process has from its C library, whether or not a binary links to it."""

import re
from functools import cache
from typing import Any

_GLIBC = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1", "libresolv.so.2")
_NOT_IN_EVERY_GLIBC = re.compile(
    r"(__(?!cxa_(?!atexit|finalize)|gxx_|cuda)|_IO_|_dl)\w+|_init|_fini|_ns_flagdata|at_quick_exit|atexit|fgetln|fpurge|getdents"
    r"|h_errno|isastream|issetugid|membarrier|optreset|posix_(close|getdents)|pow10[fl]?|pthread_atfork|res_init|sigsetjmp"
    r"|stime|strlc(at|py)|tc[gs]etwinsize|crypt(_r)?|encrypt|setkey|[fl]?stat(at)?(64)?|mknod(at)?"
)
"""Internal names, which differ between processors and C libraries, and what musl exports beyond glibc."""


def may_define(name: str) -> bool:
    """Asks the host's glibc. A host that has none cannot rule out any C name."""
    if name.startswith("_Z"):
        return False
    libraries = _host_libraries()
    return not libraries or bool(_NOT_IN_EVERY_GLIBC.fullmatch(name)) or any(_has(lib, name) for lib in libraries)


def _has(library: Any, name: str) -> bool:
    try:
        library[name]
    except (AttributeError, UnicodeError):
        return False
    return True


@cache
def _host_libraries() -> list[Any]:
    import ctypes

    try:
        return [ctypes.CDLL(name) for name in _GLIBC]
    except OSError:
        return []
