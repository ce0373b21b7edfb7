"""Decides, in every Python process under a test step, whether a module comes from a wheel or from the source tree.

The product comes from the installed wheels, however the source tree gets onto `sys.path`. Tests come from the source
tree, also those inside a package. The host writes the wheels' top-level names to the file `installed` beside this one.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every process down.
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_WORKSPACE = os.path.realpath(os.path.join(_HERE, "..", "..")) + os.sep
_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external")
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
        self._outside_wheels: set[str] = set()
        """The top-level modules that only the source tree has, and that tests have imported."""
        self._late_imports: set[tuple[str, str, str, int]] = set()
        """Imports of a source module that was loaded already: its name, and the wheel's module, file and line."""

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> ModuleSpec | None:
        *package, _ = parts = name.split(".")
        if parts[0] not in self.names:
            if self.names and not package:
                self._refuse_if_product(name)
            return self._find_outside_wheels(name, path) if self.names else None
        folders = [str(entry) for entry in (sys.path if path is None else path)]
        installed = self._find(name, [folder for folder in folders if not is_source(folder)])
        roots = [*self._roots, *filter(is_source, map(str, sys.path))]
        beside = [folder for folder in folders if is_source(folder)] if package else []
        source = self._find(name, beside + [os.path.join(root, *package) for root in roots])
        if source is None or (installed and not str(installed.origin or ".py").endswith(".py")):
            return installed
        importer = self._wheel_module_asking_for(name)
        if not importer and (self._in_test_package(package) or self._is_test(source, shipped=bool(installed))):
            if installed and source.submodule_search_locations is not None:  # The build may have added to it.
                source.submodule_search_locations += installed.submodule_search_locations or []
            self._from_source.add(name)
            return source if installed else self._watched(source)
        if installed is None and (package or source.origin):
            raise _not_in_wheel(name, importer)
        return installed

    def _find_outside_wheels(self, name: str, path: Iterable[str] | None) -> ModuleSpec | None:
        """Project code that only tests may import. None leaves any other module to the usual finders."""
        folders = [str(entry) for entry in (sys.path if path is None else path)]
        if "." not in name and name not in sys.builtin_module_names:
            spec = self._find(name, list(filter(is_source, folders)))
            if spec and is_source(_place(spec)) and not self._find(name, [f for f in folders if not is_source(f)]):
                self._outside_wheels.add(name)
        spec = self._find(name, folders) if name.partition(".")[0] in self._outside_wheels else None
        return self._watched(spec) if spec and spec.origin else None

    def _watched(self, spec: ModuleSpec) -> ModuleSpec:
        """No finder is asked for a module that is loaded already, but every import reads its `_initializing`."""

        from opcode import opname

        def read(own: ModuleSpec) -> object:
            caller = sys._getframe(1)
            statement = opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_NAME"
            if (statement or _is_machinery(caller)) and (importer := self._wheel_module_asking_for(own.name)):
                frame = _importing_frame()
                self._late_imports.add((own.name, importer, frame.f_code.co_filename, frame.f_lineno))
            return vars(own).get("_initializing", False)

        def write(own: ModuleSpec, value: object) -> None:
            vars(own)["_initializing"] = value

        def as_plain(own: ModuleSpec, protocol: int) -> object:
            """For pickle and copy, which cannot find this class by its name."""
            return plain, (own.name, own.loader), vars(own)

        plain = type(spec)
        members = {"_initializing": property(read, write), "__reduce_ex__": as_plain}
        spec.__class__ = type(plain.__name__, (plain,), members)
        return spec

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
        """Raise if a wheel imports a module that is only in the source tree. Tests may, unless the wheels are empty."""
        importer = self._wheel_module_asking_for(name)
        if not importer and NO_MODULES not in self.names:
            return
        spec = None if name in sys.builtin_module_names else self._find(name, [str(entry) for entry in sys.path])
        if spec is None or not is_source(place := _place(spec)):
            return
        if self._find(name, [entry for entry in map(str, sys.path) if not is_source(entry)]):
            return  # The source tree only hides a copy that users have too.
        if importer:
            raise _not_in_wheel(name, importer)
        project, folder = os.path.realpath(os.environ.get("PIPELINE_SRC", ".")), os.path.dirname(place)
        is_test = self.tests.is_folder(place, shipped=True) if os.path.isdir(place) else self.tests.is_module(place)
        if not is_test and (os.path.realpath(folder) == project or not self.tests.is_folder(folder)):
            raise _not_in_wheel(name, None)

    def _wheel_module_asking_for(self, name: str) -> str | None:
        """The wheel's module that is importing `name`, if its own code names it and it is not importing for a test."""
        frame = _importing_frame()
        importer, code = str(frame.f_globals.get("__name__")), frame.f_code
        if importer.partition(".")[0] not in self.names or is_source(code.co_filename):
            return None
        words = [word for word in code.co_names + code.co_consts if isinstance(word, str)]
        return importer if any(name.rpartition(".")[2] in word.split(".") for word in words) else None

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

    def locate(self, path: str) -> tuple[str, str] | None:
        """For a file in the source of a wheel's package: the folder that holds the package, and the module's name."""
        if not is_source(path) or not path.endswith(".py"):
            return None
        parts = os.path.realpath(path)[: -len(".py")].split(os.sep)
        sites = [entry for entry in map(str, sys.path) if not is_source(entry)]
        for start in reversed(range(_WORKSPACE.count(os.sep), len(parts))):
            root, names = os.sep.join(parts[:start]), parts[start:]
            if names[0] in self.names and any(_is_source_of(root, names, site) for site in sites):
                if root not in self._roots:
                    self._roots.append(root)
                return root, ".".join(names[:-1] if names[-1] == "__init__" else names)
        return None

    def bypassed_imports(self) -> list[str]:
        """Errors for source imports that bypassed this finder: modules loaded by path, or imported by a test first."""
        files = {name: _file_of(module) for name, module in list(sys.modules.items())}
        sources = {name for name, file in files.items() if file and is_source(file)}
        found = [
            str(_not_in_wheel(name, importer))
            for name, importer, file, line in list(self._late_imports)
            if not _is_optional(file, line)
        ]
        for name, file in files.items():
            if name.partition(".")[0] not in self.names:
                continue
            if name in sources and not self._may_be_source(name, file):
                found.append(f"{file} was imported in place of the installed wheel's module")
            elif name not in sources and file.endswith(".py"):
                for needed in _top_level_imports(name, file, sources):
                    sites = [entry for entry in map(str, sys.path) if not is_source(entry)]
                    if not self._find(needed, [os.path.join(site, *needed.split(".")[:-1]) for site in sites]):
                        found.append(str(_not_in_wheel(needed, name)))
        return sorted(found)

    def _may_be_source(self, name: str, file: str) -> bool:
        return name in self._from_source or name.partition(".")[0] in ("tests", "test") or self.tests.is_module(file)


def _is_machinery(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in (__name__, *_MACHINERY)


def _importing_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and _is_machinery(frame):
        frame = frame.f_back
    return frame


def _is_optional(file: str, line: int) -> bool:
    """Whether the import on this line may fail, because it is inside `try` with `except`, or `with suppress`."""
    import ast

    return any(
        node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0)
        for node in ast.walk(ast.parse(_read(file) if file.endswith(".py") else "", file))
        if (isinstance(node, ast.Try) and node.handlers)
        or (isinstance(node, ast.With) and any("suppress" in ast.dump(item) for item in node.items))
    )


def _not_in_wheel(name: str, importer: str | None) -> ModuleNotFoundError:
    needed = f", whose module {importer} imports it" if importer else ""
    return ModuleNotFoundError(f"{name!r} is in the source tree, but not in the installed wheel{needed}", name=name)


def _place(spec: ModuleSpec) -> str:
    """A package's folder, or a module's file."""
    return os.path.abspath(next(iter(spec.submodule_search_locations or ()), spec.origin or os.sep))


def _file_of(module: ModuleType) -> str:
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


def _top_level_imports(name: str, file: str, among: set[str]) -> set[str]:
    """The modules in `among` that this module imports at its top level."""
    import ast
    from importlib.util import resolve_name

    text = _read(file)
    if not any(each.rpartition(".")[2].encode() in text for each in among):
        return set()
    package = name if os.path.basename(file) == "__init__.py" else name.rpartition(".")[0]
    named: list[str] = []
    for statement in ast.parse(text, file).body:
        if isinstance(statement, ast.Import):
            named += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.level <= len(package.split(".")) * bool(package):
            base = resolve_name("." * statement.level + (statement.module or ""), package)
            named += [base, *(f"{base}.{alias.name}" for alias in statement.names)]
    return among.intersection(named)
