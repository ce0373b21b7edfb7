"""Demangles C++ names in a child process, because a crafted name can crash a demangler or keep it busy for ever.

This uses GNU's demangler, whose spelling users copy from `nm -C` into `forbid-symbols`. The operator analyser's
pydemumble spells 2,643 of libstdc++'s 5,866 names differently (`>>` for `> >`), so such globs would stop matching.
"""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.common.errors import MachineError
from pipeline.steps.check.formats.base import Malformed

_CHILD = (sys.executable, "-I", "-S", str(Path(__file__).with_name("demangle_child.py")))
_NO_LIBRARY = 3
_SECONDS = 20
_MANY = 2000
_STILL_MANGLED = re.compile(r"_Z[\w.]{1,1024}", re.ASCII)


def demangle(names: Sequence[bytes]) -> list[str]:
    """In the same order. A name that is not C++ comes back as it is. Raises Malformed."""
    readable = _in_two_processes(names) if len(names) > _MANY else _through(_CHILD, names, b"\0")
    # libstdc++ is on every host, but an older one does not know all of C++20's manglings. binutils often does.
    rest = [index for index, name in enumerate(readable) if _STILL_MANGLED.fullmatch(name)]
    if rest and (cxxfilt := shutil.which("c++filt")):
        for index, name in zip(rest, _through([cxxfilt, "-n"], [names[index] for index in rest], b"\n"), strict=True):
            readable[index] = name
    return readable


def _in_two_processes(names: Sequence[bytes]) -> list[str]:
    from concurrent.futures import ThreadPoolExecutor

    middle = len(names) // 2
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda half: _through(_CHILD, half, b"\0"), (names[:middle], names[middle:]))
    return first + second


def _through(command: Sequence[str], names: Sequence[bytes], end: bytes) -> list[str]:
    import subprocess

    if not names:
        return []
    try:
        child = subprocess.run(
            command, input=end.join(names) + end, capture_output=True, timeout=_SECONDS + len(names) / 1000
        )
    except subprocess.TimeoutExpired:
        raise Malformed("it is corrupt: a symbol's name does not demangle in any reasonable time") from None
    if child.returncode == _NO_LIBRARY:
        raise MachineError("reading C++ names needs libstdc++.so.6. Install your distribution's libstdc++ package.")
    if child.returncode:
        raise Malformed("it is corrupt: a symbol's name crashes the C++ demangler")
    return child.stdout.decode(errors="replace").split(end.decode())[:-1]
