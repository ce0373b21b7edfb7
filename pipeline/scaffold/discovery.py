"""Where the tests are: wherever pytest or unittest would find them."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from pipeline.model.trees import matches
from pipeline.scaffold.commands import can_run_in_a_step, words_of
from pipeline.scaffold.files import (
    DOC_FOLDERS,
    EXAMPLE_FOLDERS,
    NOT_BUILT,
    TEST_FOLDERS,
    VENDOR_FOLDERS,
    Files,
    is_within,
    strings,
    table,
)
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.python_source import parse, sibling_imports, top_level_imports

_PYTEST_FILES = ["test_*.py", "*_test.py"]
_DEFINES_TESTS = re.compile(rb"^\s*(async\s+)?def test|^\s*class (Test|\w+\([^)]*Test)", re.MULTILINE)
_HELPER = re.compile(r"(tests?_)?(helpers?|utils?|common|support)")
_SELECTING_OPTIONS = ("-k", "-m", "--ignore", "--ignore-glob", "--deselect", "--import-mode")


@dataclass(frozen=True)
class Tests:
    args: list[str]
    """pytest's arguments."""
    modules: list[str]
    """The test modules, their helpers and their conftest.py files."""
    settings: dict[str, str]
    """pytest's own configuration."""
    script: str | None = None
    """The project's own command, where pytest would find no test."""


def pytest_settings(files: Files) -> dict[str, str]:
    """Those of the one file that pytest would read."""
    tool = table(files.pyproject, "tool", "pytest")
    candidates = [
        *(table(files.toml(name), "pytest") for name in ("pytest.toml", ".pytest.toml")),
        *(table(files.ini(name), "pytest") for name in ("pytest.ini", ".pytest.ini")),
        table(tool, "ini_options") or tool,
        table(files.ini("tox.ini"), "pytest"),
        table(files.setup_cfg, "tool:pytest"),
    ]
    return {key: " ".join(strings(value)) for key, value in next(filter(None, candidates), {}).items()}


def find_tests(files: Files, package: str, command: str, notes: Notes) -> Tests | None:
    """`package` is the project's name, and `command` how the project's own CI runs them, if that is known."""
    settings = pytest_settings(files)
    patterns = settings.get("python_files", "").split() or _PYTEST_FILES
    skipped = settings.get("norecursedirs", "").split()
    python = [path for path in files.named(".py") if not any(_named(p, skipped) for p in PurePosixPath(path).parents)]
    collected = [path for path in python if _named(PurePosixPath(path), patterns)]
    others = [path for path in sorted(set(python) - set(collected)) if _is_other_test_module(files, path)]
    if "python_files" in settings and collected:
        others = []  # The project has said which files it means.

    chosen = _from_command(files, command)
    paths, options = chosen or ([], [])
    testpaths = [path for path in settings.get("testpaths", "").split() if any(matches(p, [path]) for p in files.paths)]
    doctests = _packages(files) if "--doctest-modules" in settings.get("addopts", "") else []
    roots = paths or testpaths or _roots(files, [*collected, *others], package, notes)
    if doctests and not (paths or testpaths):
        roots = sorted([*doctests, *(root for root in roots if not matches(root, doctests))])
    modules = [path for path in python if matches(path, roots)]
    tests = [path for path in modules if path in collected or path in others or path in roots]
    found = bool(tests) or (bool(roots) and "--doctest" in settings.get("addopts", ""))
    if command and not chosen:
        if not found and can_run_in_a_step(command, files):
            return Tests([], [path for path in python if path in re.split(r"\s+(?:\./)?", command)], {}, command)
        notes.add("cibuildwheel's test-command", command, "not a plain pytest command")
    if not found:
        return None
    if missed := [PurePosixPath(path).name for path in others if path in modules and path not in roots]:
        more = dict.fromkeys("test*.py" if name.startswith("test") else name for name in missed)
        options += ["-o", f"python_files={' '.join([*patterns, *more])}"]
    for path, helper in _without_helpers(files, tests).items():
        notes.add(path, f"import {helper}", "this sdist lacks that helper module, so the test step ignores the file")
        options.append(f"--ignore={path}")
        tests.remove(path)
        modules.remove(path)
    tests += [path for path in modules if path.endswith("conftest.py")]
    named = {"__init__", *re.findall(r"\w+", b" ".join(map(files.source, tests)).decode(errors="replace"))}
    helpers = [path for path in modules if is_within(path, TEST_FOLDERS) and PurePosixPath(path).stem in named]
    args = [] if roots is testpaths else [f"./{root}" if root.startswith("-") else root for root in roots]
    return Tests([*args, *options], sorted({*tests, *helpers, *filter(files.has, ["conftest.py"])}), settings)


def _named(path: PurePosixPath, patterns: list[str]) -> bool:
    """As pytest matches: a pattern with a slash is for the end of the path."""
    return any(fnmatchcase(f"/{path}", f"*/{p}") if "/" in p else fnmatchcase(path.name, p) for p in patterns)


def _is_other_test_module(files: Files, path: str) -> bool:
    """unittest's `test*.py`, and any module of test cases in a folder of tests."""
    name = PurePosixPath(path).name
    if name.startswith("test") and not name.startswith("testing"):
        return bool(_DEFINES_TESTS.search(files.source(path)))
    if is_within(path, TEST_FOLDERS) and re.search(r"(?i)tests?\.py$", name) and name != "conftest.py":
        return bool(re.search(rb"(?s)class \w+\([^)]*TestCase\).*def test", files.source(path)))
    return False


def _without_helpers(files: Files, tests: list[str]) -> dict[str, str]:
    """The test modules of an unpacked sdist that import a helper which it lacks, unless that is all of them.

    setuptools puts `tests/test*.py` into an sdist by itself, and none of the files beside them.
    """
    present = {PurePosixPath(part).stem for path in files.named(".py") for part in path.split("/")}
    found = {}
    for path in tests if files.has("PKG-INFO") else ():
        tree = parse(files, path)
        imported = set(filter(_HELPER.fullmatch, top_level_imports([tree], optional=False)))
        if not files.has(str(PurePosixPath(path).with_name("__init__.py"))):  # It could define these names.
            imported |= set(sibling_imports(tree))
        if missing := sorted(imported - present):
            found[path] = missing[0]
    return found if len(found) < len(tests) else {}


def _roots(files: Files, modules: list[str], package: str, notes: Notes) -> list[str]:
    """The folders of tests, and the test modules that lie in no such folder."""
    submodules = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", files.source(".gitmodules").decode(errors="replace"))
    others = {name for name in (*VENDOR_FOLDERS, *DOC_FOLDERS, *EXAMPLE_FOLDERS) if canonicalize_name(name) != package}
    roots = set()
    for path in modules:
        folder = re.match(rf"(?i)(.*?/)??({'|'.join(TEST_FOLDERS)})(?=/)", path)
        root = folder[0] if folder else path
        if not (folder or _DEFINES_TESTS.search(files.source(path))):
            continue
        if is_within(root, others) or matches(path, submodules):
            notes.add("tests", root, "left out as an example's or another project's. To run them, add this to `args`")
        else:
            roots.add(root)
    return sorted(roots)


def _packages(files: Files) -> list[str]:
    """The project's top-level packages."""
    found = {path.rpartition("/")[0] for path in files.named("/__init__.py", outside=(*NOT_BUILT, *VENDOR_FOLDERS))}
    return sorted(folder for folder in found if not found & set(map(str, PurePosixPath(folder).parents)))


def _from_command(files: Files, command: str) -> tuple[list[str], list[str]] | None:
    """The paths of a plain pytest command, and those of its options that choose tests."""
    words = words_of(command) or []
    start = next((index for index, word in enumerate(words) if word in ("pytest", "py.test")), None)
    if start is None:
        return None
    paths, options, rest = [], [], iter(words[start + 1 :])
    for word in rest:
        if word in _SELECTING_OPTIONS:
            options += [word, next(rest, "")]
        elif word.partition("=")[0] in _SELECTING_OPTIONS:
            options.append(word)
        elif word in ("-c", "--rootdir", "--cov", "--config-file", "--pyargs"):
            next(rest, "")
        elif (path := str(PurePosixPath(word))) != "." and any(matches(name, [path]) for name in files.paths):
            paths.append(path)
    return paths, options
