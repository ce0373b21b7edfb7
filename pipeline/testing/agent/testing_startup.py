"""The `sitecustomize` of every Python process under a test step, the tests' own subprocesses included.

It has the installed wheels win over the source tree, however that gets onto `sys.path`, and starts coverage.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every process down.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _is_below(path: str, folder: str) -> bool:
    return (os.path.realpath(path) + os.sep).startswith(os.path.realpath(folder) + os.sep)


def _is_source(entry: str) -> bool:
    """Whether an entry of `sys.path` lies in the project, an upstream source or a build folder."""
    in_workspace = _is_below(entry, os.environ.get("PIPELINE_ROOT", "/pipeline"))
    return in_workspace and not {"site-packages", "dist-packages"} & set(entry.split(os.sep))


def _is_test_code(name: str) -> bool:
    return name in ("tests", "test", "conftest") or name.startswith("test_") or name.endswith("_test")


def _holds_tests(path: str) -> bool:
    """A package's `test` folder can also be a part of the product, like `django.test`."""
    if os.path.basename(path) == "test":
        return any(name.startswith("test_") for _, _, names in os.walk(path) for name in names)
    return os.path.isdir(path) or os.path.isfile(path + ".py")


class InstalledFirst:
    """Finds the wheels' modules where they are installed, and test modules within them in the source tree."""

    nox_pipeline = True

    def __init__(self, names: Sequence[str]) -> None:
        self._names = set(names) - {"", "tests", "test", "conftest"}

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        *package, module = name.split(".")
        if (package[0] if package else module) not in self._names:
            return None
        if not package:
            return self._installed(name)
        if _is_test_code(module):
            folders = [os.path.join(entry, *package) for entry in map(str, sys.path) if _is_source(entry)]
            return self._find(name, [folder for folder in folders if _holds_tests(os.path.join(folder, module))])
        return None

    def owns(self, name: str) -> bool:
        """Whether a module has to come from a wheel."""
        top, *below = name.split(".")
        return top in self._names and not any(map(_is_test_code, below))

    def strays(self) -> list[str]:
        """The files of those that were loaded from the source tree all the same, by their path."""
        modules = [module for name, module in list(sys.modules.items()) if self.owns(name)]
        files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        return sorted(file for file in files if isinstance(file, str) and os.path.isabs(file) and _is_source(file))

    def _installed(self, name: str) -> ModuleSpec | None:
        spec = self._find(name, [entry for entry in map(str, sys.path) if not _is_source(entry)])
        source = None if spec else self._find(name, [entry for entry in map(str, sys.path) if _is_source(entry)])
        if source and source.origin:
            raise ModuleNotFoundError(f"{name!r} is in the source tree, but not in the installed wheel", name=name)
        return spec

    def _find(self, name: str, folders: list[str]) -> ModuleSpec | None:
        """Ask the other finders, so that pytest still rewrites assertions."""
        for finder in sys.meta_path if folders else ():
            if not hasattr(finder, "nox_pipeline") and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, folders)
                if spec is not None:
                    if spec.submodule_search_locations is not None:  # A namespace package would follow `sys.path`.
                        spec.submodule_search_locations = list(spec.submodule_search_locations)
                    return spec
        return None


def start_coverage() -> None:
    """The image's own coverage.py wins over the copy that the host lends."""
    sys.path.append(os.environ["PIPELINE_LENT"])
    try:
        import coverage
    except (ImportError, SyntaxError):  # The lent copy is too new for this Python. The step's end says so.
        open(os.path.join(os.environ["PIPELINE_COVERAGE_DATA"], "python-failed"), "w").close()
    else:
        coverage.process_startup()


def run_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != os.path.dirname(__file__)])
    if spec is not None and spec.origin is not None:
        with open(spec.origin, "rb") as file:
            exec(compile(file.read(), spec.origin, "exec"), {"__name__": "sitecustomize", "__file__": spec.origin})


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, InstalledFirst(os.environ.get("PIPELINE_INSTALLED", "").split(",")))
    if "PIPELINE_LENT" in os.environ:
        start_coverage()
    run_hidden_sitecustomize()
