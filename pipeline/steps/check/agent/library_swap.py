"""Imports a package with one of its libraries replaced by another: `library_swap.py REQUEST`.

A package may hold a CPU and a GPU build of the same PyTorch operators and load one, because loading both crashes.
The other build works if the package can be imported with that one instead.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import sys
from contextlib import suppress
from typing import Any

SWAPPED = 77
"""The exit code for success. It is not 0, because a library may itself call `exit(0)`."""


def main(request: dict[str, Any]) -> int:
    sys.path[:] = request["path"]
    for supplier in request["suppliers"]:
        with suppress(ImportError):
            importlib.import_module(supplier)
    open_library, swapped = ctypes.CDLL.__init__, []

    def open_replacement(self: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        is_replaced = name is not None and os.path.realpath(os.fsdecode(name)) == request["replaced"]
        open_library(self, request["replacement"] if is_replaced else name, *arguments, **options)
        if is_replaced:
            swapped.append(name)

    ctypes.CDLL.__init__ = open_replacement  # type: ignore[method-assign]
    importlib.import_module(request["package"])
    return SWAPPED if swapped else 1


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
