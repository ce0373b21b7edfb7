"""Creates a virtual environment that also sees the running Python's packages, even those of its own venv."""

from __future__ import annotations

import re
import shlex
import site
import sys
import venv
from pathlib import Path


def create(folder: Path, *, layered: bool = True) -> None:
    venv.create(folder, symlinks=True)
    if not layered:
        return
    outer_packages = [path for path in sys.path if path in site.getsitepackages() or path.endswith("-packages")]
    packages = next(folder.glob("lib/python*/site-packages"))  # python3.14t, if it is free-threaded.
    (packages / "layers.pth").write_text(
        "".join(f"import site; site.addsitedir({path!r})\n" for path in outer_packages)
    )
    # The shebang of a command such as `pytest` names the outer Python, so wrap it to use the new environment's.
    for script in Path(sys.executable).parent.iterdir():
        wrapper = folder / "bin" / script.name
        if script.is_file() and not wrapper.exists():
            with script.open("rb") as file:
                is_python = re.match(rb"#!(\S*python|/bin/sh\n('''exec'|exec) .*python)", file.read(512))
            if is_python:
                own = script.read_text(errors="replace").partition(' "$@" # layered')
                program = shlex.split(own[0])[-1] if own[1] else str(script)
                command = shlex.join([str(folder / "bin/python"), program])
                wrapper.write_text(f'#!/bin/sh\nexec {command} "$@" # layered\n')
                wrapper.chmod(0o755)


if __name__ == "__main__":
    create(Path(sys.argv[1]))
