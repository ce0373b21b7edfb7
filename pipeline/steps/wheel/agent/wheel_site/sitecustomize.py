"""Runs in every Python of a build, and watches what the project's code asks of its surroundings.

The names of the environment variables that it reads go into the build record. On a GPU target,
`torch.cuda.is_available()` or its MUSA twin is wrapped. And setuptools keeps Python's optimisation beside `CFLAGS`.

With `assume-gpu` the project's code is told that there is a GPU. Without it, a "no" is noted as the likely cause of a
wheel without device code. PyTorch's own code always gets the true answer, so that it does not try to use a GPU.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

ARCHS = "TORCH_CUDA_ARCH_LIST"


class Wrapper:
    """Wraps a function of a module as soon as that is imported."""

    def __init__(self, module: str, function: str, wrap: Callable[[Any], Any]) -> None:
        self.module, self.function, self.wrap = module, function, wrap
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
                if hasattr(module, self.function):
                    setattr(module, self.function, self.wrap(getattr(module, self.function)))

            spec.loader.exec_module = load_and_wrap
        return spec  # type: ignore[no-any-return]


def watch_question(module: str, assume: bool, note: str) -> None:
    caller_frame, packages = sys._getframe, ("torch", module)

    def wrap(real: Any) -> Any:
        def is_available() -> bool:
            caller = caller_frame(1)
            if caller.f_globals.get("__name__", "").partition(".")[0] in packages:
                return bool(real())
            if assume or real():
                return True
            with open(note, "w", errors="replace") as file:
                file.write(os.path.basename(caller.f_globals.get("__file__", "the build")))
            return False

        return is_available

    sys.meta_path.insert(0, Wrapper(module, "is_available", wrap))


def with_families(real: Any) -> Any:
    """PyTorch refuses an architecture such as 10.0f. So it is asked for the flags of 10.0, which then get their `f`."""

    def flags(*arguments: Any, **keywords: Any) -> Any:
        if "f" not in (archs := os.environ.get(ARCHS, "")):
            return real(*arguments, **keywords)
        os.environ[ARCHS] = re.sub(r"(?<=\d)f", "", archs)
        try:
            found = real(*arguments, **keywords)
        finally:
            os.environ[ARCHS] = archs
        for major, minor in re.findall(r"(\d+)\.(\d)f", archs):
            found = [re.sub(rf"_{major}{minor}\b", r"\g<0>f", flag) for flag in found]
        return found

    return flags


def watch_variables(root: str) -> None:
    """`os.getenv`, `os.environ.get` and `in` all end in `__getitem__`."""
    real, noted = type(os.environ).__getitem__, set()
    project = (f"{root}/src/", f"{root}/sources/")

    def read(environment: Any, name: Any) -> Any:
        caller: Any = sys._getframe(1)
        default = caller.f_locals.get("default") if caller.f_code.co_name == "get" else None
        while caller and caller.f_code.co_name in ("get", "getenv", "__contains__", "setdefault"):
            if caller.f_globals.get("__name__") not in ("os", "_collections_abc", "collections.abc"):
                break
            caller = caller.f_back
        file = caller and caller.f_globals.get("__file__")
        if file and isinstance(name, str) and name not in noted and os.path.realpath(file).startswith(project):
            noted.add(name)
            entry = {"type": "Switch", "kind": "env", "name": name, "is_set": os.fsencode(name) in environment._data}
            with contextlib.suppress(OSError), open(f"{root}/scratch/build-log.jsonl", "a") as log:
                log.write(json.dumps({**entry, "value": None if default is None else str(default)}) + "\n")
        if name in ("CFLAGS", "CXXFLAGS") and caller and "distutils." in caller.f_globals.get("__name__", ""):
            return with_optimisation(real(environment, name))
        return real(environment, name)

    type(os.environ).__getitem__ = read  # type: ignore[method-assign]


def with_optimisation(flags: str) -> str:
    """setuptools takes CFLAGS in place of Python's own flags, and would lose their -O. A level in `flags` still wins.

    Only setuptools is given this, since CMake and Meson choose the level by the build type.
    """
    import sysconfig

    levels = [flag for flag in (sysconfig.get_config_var("CFLAGS") or "").split() if flag.startswith("-O")]
    return " ".join([*levels[-1:], flags])


if "PIPELINE_ROOT" in os.environ:
    watch_variables(os.path.realpath(os.environ["PIPELINE_ROOT"]))
if "PIPELINE_GPU_QUESTION" in os.environ:
    watch_question(*json.loads(os.environ["PIPELINE_GPU_QUESTION"]))
if "f" in os.environ.get(ARCHS, ""):
    sys.meta_path.insert(0, Wrapper("torch.utils.cpp_extension", "_get_cuda_arch_flags", with_families))

if __name__ == "sitecustomize":  # Now the one that this file hides, if there is one.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)
