"""Makes a folder of wrappers that note each call of a compiler, and then make that call.

Usage: debug_compilers.py WRAPPERS CALLS. A note is a file in CALLS with the working folder, the program and its
arguments, each ended by a zero byte. This sees every build tool, also setuptools, which keeps no record itself.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

_COMPILER = re.compile(r"([\w.]+-)*(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?|nvcc|s?ccache")
_WRAPPER = """\
#!/bin/bash
own={folder}
PATH=${{PATH//"$own:"/}}  # ccache looks for the compiler there, and would find this script.
printf '%s\\0' "$PWD" {program} "$@" >"$(mktemp {calls}/XXXXXXXXXX)"
exec {program} "$@"
"""


def main(wrappers: Path, calls: Path) -> None:
    wrappers.mkdir()
    calls.mkdir(exist_ok=True)
    for folder in filter(os.path.isdir, os.get_exec_path()):
        for name in filter(_COMPILER.fullmatch, os.listdir(folder)):
            if os.access(program := os.path.join(folder, name), os.X_OK) and not (wrappers / name).exists():
                paths = {"folder": wrappers, "program": program, "calls": calls}
                (wrappers / name).write_text(_WRAPPER.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
                (wrappers / name).chmod(0o755)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
