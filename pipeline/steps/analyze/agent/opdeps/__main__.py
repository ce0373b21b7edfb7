"""`python -m opdeps FOLDER` answers the request.json there with an answer.json. analyser.py is the host's side."""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import CompileFailed, Refused, clang


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_bytes())
    try:
        answer = _answer(request, folder)
    except Refused as error:
        answer = {"refused": str(error)}
    except CompileFailed as error:
        answer = {"failed": str(error)}
    (folder / "answer.json").write_text(json.dumps(answer))
    gc.freeze()  # Skips freeing every symbol at exit, which is slow.


def _answer(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    try:
        from .analysis import analyze
    except ModuleNotFoundError as error:
        raise Refused(f"the analyser needs the Python package {error.name}, which {sys.executable} lacks") from None
    root = os.environ["PIPELINE_ROOT"] if request["in_step"] else ""
    if request["in_step"]:
        request["torch_include"] = _installed_torch_include()
    clang.compile_all(request["commands"], root, request["jobs"], request["torch_include"])

    def paths() -> Iterator[str]:
        for path in request["bitcode"]:
            (folder / "reading").write_bytes(os.fsencode(path))  # LLVM aborts on some damaged files.
            yield os.path.join(root, path)
        (folder / "reading").write_bytes(b"")

    sys.setrecursionlimit(10_000)  # Each global that is initialised from another takes a few frames.
    gc.disable()  # The program's symbols live to the end, and scanning them again and again is not linear.
    return analyze(paths(), request)


def _installed_torch_include() -> str | None:
    spec = importlib.util.find_spec("torch")
    include = Path(spec.origin).with_name("include") if spec and spec.origin else None
    return str(include) if include and (include / "ATen" / "ops").is_dir() else None


if __name__ == "__main__":
    main(Path(sys.argv[1]))
