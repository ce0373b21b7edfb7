"""Decides, in every Python process under a test step, whether a module comes from a wheel or from the source tree.

The product comes from the installed wheels, however the source tree gets onto `sys.path`. Tests come from the source
tree, also those inside a package. The host writes the wheels' top-level names to the file `installed` beside this one.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every process down.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_WORKSPACE = os.path.realpath(os.path.join(_HERE, "..", "..")) + os.sep
_MACHINERY = (__name__, "importlib", "_frozen_importlib", "_frozen_importlib_external")
NO_MODULES = "-"
"""Listed in `installed` when the wheels contain no module at all."""


_in_source: dict[str, bool] = {}


def is_source(path: str) -> bool:
    """Whether a path lies in the project, an upstream source or a build folder."""
    if path in _in_source:
        return _in_source[path]
    try:
        real = os.path.realpath(path) + os.sep
    except FileNotFoundError:  # A relative path, and a test has removed the current folder.
        return False
    ours = real.startswith(os.path.realpath(_HERE) + os.sep)
    found = (
        real.startswith(_WORKSPACE) and not ours and not {"site-packages", "dist-packages"} & set(real.split(os.sep))
    )
    if os.path.isabs(path):
        _in_source[path] = found
    return found


def _read(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_copy(path: str, installed: str) -> bool:
    return path.endswith(".py") and _read(path) == _read(installed) != b""


def _has_code(path: str) -> bool:
    import ast

    return any(not isinstance(statement, ast.Expr) for statement in ast.parse(_read(path), path).body)


class Tests:
    """What pytest collects. The settings are in the environment, so that the tests' own processes agree."""

    def __init__(self) -> None:
        self.patterns = os.environ.get("PIPELINE_TEST_FILES", "test_*.py\n*_test.py").split("\n")
        self.paths = set(os.environ.get("PIPELINE_TEST_PATHS", "").split("\n"))

    def configure(self, patterns: Sequence[str], paths: Iterable[str]) -> None:
        """From pytest's `python_files`, and the files and folders that it was given."""
        self.patterns, self.paths = list(patterns), set(map(os.path.realpath, paths))
        os.environ["PIPELINE_TEST_FILES"] = "\n".join(self.patterns)
        os.environ["PIPELINE_TEST_PATHS"] = "\n".join(sorted(self.paths)[:200])  # A variable's size is limited.

    def is_module(self, path: str, *, shipped: bool = False) -> bool:
        """Whether a file is a test module. For a file `shipped` in a wheel, a catch-all pattern does not count."""
        from fnmatch import fnmatch

        name = os.path.basename(path)
        if name == "__init__.py" or not name.endswith(".py"):
            return False
        patterns = [each for each in self.patterns if not (shipped and fnmatch("__init__.py", each))]
        matches = any(fnmatch(path, f"*/{each}") if "/" in each else fnmatch(name, each) for each in patterns)
        return matches or name == "conftest.py" or (not shipped and os.path.realpath(path) in self.paths)

    def is_folder(self, folder: str, *, shipped: bool = False) -> bool:
        """Whether all of a folder is test code. One that mixes tests and other modules may be a part of the product."""
        name = os.path.basename(folder)
        if name == "tests":
            return True
        declared = name == "test" or (not shipped and os.path.realpath(folder) in self.paths)
        holds_tests = False
        for file in (os.path.join(at, each) for at, _, names in os.walk(folder) for each in names):
            if self.is_module(file, shipped=shipped):
                holds_tests = True
            elif file.endswith(".py") and not declared and (not file.endswith("/__init__.py") or _has_code(file)):
                return False
        return holds_tests


class InstalledFirst:
    """The first finder of `sys.meta_path`."""

    nox_pipeline = True

    def __init__(self) -> None:
        self.names = set(_read(os.path.join(_HERE, "installed")).decode().split())
        self.tests = Tests()
        self._roots: list[str] = []
        self._from_source: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        if self.names:
            builtins.__import__ = self._checking(builtins.__import__)

    def _checking(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        """An `__import__` that hides the source tree from the wheels' modules, even what a test has loaded from it."""

        def checked(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            module = plain(name, globals, locals, fromlist, level)
            if globals and not isinstance(fromlist, list) and self._is_wheels(globals):  # C code passes a list.
                base = getattr(module, "__name__", "") if level else name
                for each in (base, *(f"{base}.{member}" for member in fromlist or ())):
                    if (file := _file_of(sys.modules.get(each))) and is_source(file) and not self._is_installed(each):
                        raise _not_in_wheel(each, globals["__name__"])
            return module

        # Under such a name, `warnings` and pytest's tracebacks pass over its frame.
        checked.__code__ = checked.__code__.replace(co_filename="<nox-pipeline importlib._bootstrap>")
        return checked

    def _is_wheels(self, namespace: dict[str, Any]) -> bool:
        file = namespace.get("__file__")
        return (
            str(namespace.get("__name__")).partition(".")[0] in self.names and bool(file) and not is_source(str(file))
        )

    def _importer(self) -> tuple[str | None, tuple[object, ...]]:
        """The wheel's module that is importing now, if it is one, and the constants of its running code."""
        frame = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _MACHINERY:
            frame = frame.f_back
        return (frame.f_globals["__name__"], frame.f_code.co_consts) if self._is_wheels(frame.f_globals) else (None, ())

    def _is_installed(self, name: str) -> bool:
        return bool(self._find(name, [os.path.join(site, *name.split(".")[:-1]) for site in _sites()]))

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> ModuleSpec | None:
        *package, _ = parts = name.split(".")
        if parts[0] not in self.names:
            if self.names and not package and name not in sys.builtin_module_names:
                self._refuse_if_product(name)
            return None
        folders = [str(entry) for entry in (sys.path if path is None else path)]
        installed = self._find(name, [folder for folder in folders if not is_source(folder)])
        roots = [*self._roots, *filter(is_source, map(str, sys.path))]
        beside = [folder for folder in folders if is_source(folder)] if package else []
        source = self._find(name, beside + [os.path.join(root, *package) for root in roots])
        if source is None or (installed and not str(installed.origin or ".py").endswith(".py")):
            return installed
        if self._in_test_package(package) or self._is_test(source, shipped=bool(installed)):
            if installed and source.submodule_search_locations is not None:  # The build may have added to it.
                source.submodule_search_locations += installed.submodule_search_locations or []
            self._from_source.add(name)
            return source
        if installed is None and (package or source.origin):
            raise _not_in_wheel(name, self._importer()[0])
        return installed

    def _in_test_package(self, package: list[str]) -> bool:
        spec = getattr(sys.modules.get(".".join(package)), "__spec__", None)
        return bool(spec and (package[1:] or spec.origin) and is_source(_place(spec)))

    def _is_test(self, spec: ModuleSpec, *, shipped: bool) -> bool:
        if spec.submodule_search_locations is None:
            return self.tests.is_module(_place(spec), shipped=shipped)
        if "." not in spec.name and spec.name not in ("tests", "test"):  # A wheel's package is the product.
            return False
        return self.tests.is_folder(_place(spec), shipped=shipped)

    def _refuse_if_product(self, name: str) -> None:
        """Raise if only the source tree has it, and the wheels are empty or one calls `import_module("name")`."""
        module, constants = self._importer()
        importer = module if name in (text.partition(".")[0] for text in constants if isinstance(text, str)) else None
        spec = self._find(name, list(map(str, sys.path))) if importer or NO_MODULES in self.names else None
        if spec is None or not is_source(place := _place(spec)) or self._is_installed(name):
            return
        project, folder = os.path.realpath(os.environ.get("PIPELINE_SRC", ".")), os.path.dirname(place)
        is_test = self.tests.is_folder(place, shipped=True) if os.path.isdir(place) else self.tests.is_module(place)
        if importer or not (is_test or (os.path.realpath(folder) != project and self.tests.is_folder(folder))):
            raise _not_in_wheel(name, importer)

    def _find(self, name: str, folders: list[str]) -> ModuleSpec | None:
        """Ask the other finders, so that pytest still rewrites assertions."""
        if not folders:
            return None
        for finder in sys.meta_path:
            if not hasattr(finder, "nox_pipeline") and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, folders)
                if spec is not None:
                    if spec.submodule_search_locations is not None:  # A namespace package would follow `sys.path`.
                        spec.submodule_search_locations = list(spec.submodule_search_locations)
                    return spec
        return None

    def locate(self, path: str) -> tuple[str, str] | None:
        """For a file in the source of a wheel's package: the folder that holds the package, and the module's name."""
        if not is_source(path) or not path.endswith(".py"):
            return None
        parts = os.path.realpath(path)[: -len(".py")].split(os.sep)
        for start in reversed(range(_WORKSPACE.count(os.sep), len(parts))):
            root, names = os.sep.join(parts[:start]), parts[start:]
            if names[0] in self.names and any(_is_source_of(root, names, site) for site in _sites()):
                if root not in self._roots:
                    self._roots.append(root)
                return root, ".".join(names[:-1] if names[-1] == "__init__" else names)
        return None

    def bypassed_imports(self) -> list[str]:
        """An error for each source file that was loaded by its path, under the name of a wheel's module."""
        own = self.names - {"tests", "test"}
        files = [
            _file_of(m) for n, m in [*sys.modules.items()] if n.split(".")[0] in own and n not in self._from_source
        ]
        bypassed = sorted(file for file in files if file and is_source(file) and not self.tests.is_module(file))
        return [f"{file} was imported in place of the installed wheel's module" for file in bypassed]


def _sites() -> list[str]:
    return [entry for entry in map(str, sys.path) if not is_source(entry)]


def _not_in_wheel(name: str, importer: str | None) -> ModuleNotFoundError:
    needed = f", whose module {importer} imports it" if importer else ""
    return ModuleNotFoundError(f"{name!r} is in the source tree, but not in the installed wheel{needed}", name=name)


def _place(spec: ModuleSpec) -> str:
    """A package's folder, or a module's file."""
    return os.path.abspath(next(iter(spec.submodule_search_locations or ()), spec.origin or os.sep))


def _file_of(module: object) -> str:
    """A module's `__file__`, read without triggering the import of a lazy module."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) and os.path.isabs(file) else ""


def _is_source_of(root: str, names: list[str], site: str) -> bool:
    """A folder of tests can be named like the package that it tests, so the files have to agree too."""
    if len(names) == 1:
        return _is_copy(os.path.join(root, names[0] + ".py"), os.path.join(site, names[0] + ".py"))
    for depth in range(1, len(names)):
        source, installed = os.path.join(root, *names[:depth]), os.path.join(site, *names[:depth])
        if not os.path.isdir(installed):
            return False
        if depth == 1 and _is_package(source) and not _is_package(root):
            return True  # pytest would give it this name too.
        if any(_is_copy(os.path.join(source, file), os.path.join(installed, file)) for file in os.listdir(installed)):
            return True
    return False
