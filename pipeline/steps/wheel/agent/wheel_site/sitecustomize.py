"""Runs in every Python of a GPU target's build, and wraps `torch.cuda.is_available()` or its MUSA twin.

With `assume-gpu` the project's code is told that there is a GPU. Without it, a "no" is noted as the likely cause of a
wheel without device code. PyTorch's own code always gets the true answer, so that it does not try to use a GPU.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Watcher:
    def __init__(self, module: str, assume: bool, note: str) -> None:
        self.module, self.assume, self.note = module, assume, note
        self.searching = False

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.module or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_wrap(module: Any) -> None:
                load(module)
                module.is_available = self.wrap(module.is_available)

            spec.loader.exec_module = load_and_wrap
        return spec  # type: ignore[no-any-return]

    def wrap(self, real: Any) -> Any:
        caller_frame, packages = sys._getframe, ("torch", self.module)

        def is_available() -> bool:
            caller = caller_frame(1)
            if caller.f_globals.get("__name__", "").partition(".")[0] in packages:
                return bool(real())
            if self.assume or real():
                return True
            with open(self.note, "w", errors="replace") as file:
                file.write(os.path.basename(caller.f_globals.get("__file__", "the build")))
            return False

        return is_available


if "PIPELINE_GPU_QUESTION" in os.environ:
    sys.meta_path.insert(0, Watcher(*json.loads(os.environ["PIPELINE_GPU_QUESTION"])))

if __name__ == "sitecustomize":  # Now the one that this file hides, if there is one.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)
