"""Where the tests are: wherever pytest or unittest would find them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from pipeline.model.trees import matches
from pipeline.scaffold.commands import can_run_in_a_step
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
from pipeline.scaffold.invocations import Invocation, invocations
from pipeline.scaffold.notes import Notes
from pipeline.scaffold.python_source import parse, sibling_imports, top_level_imports

_PYTEST_FILES = ["test_*.py", "*_test.py"]
_DEFINES_TESTS = re.compile(rb"^\s*(async\s+)?def test|^\s*class (Test|\w+\([^)]*Test)", re.MULTILINE)
_TEST_FOLDER = re.compile(rf"(?i)(.*?/)??({'|'.join(TEST_FOLDERS)})(?=/)")
_HELPER = re.compile(r"(tests?_)?(helpers?|utils?|common|support)")
_OTHER_RUNNER = re.compile(r"\b(?:ctest|(?:cargo|meson|bazel|go) test)\b.*")
_RUNS_A_TEST_FILE = re.compile(r"(?m)^\s*((?:python[\d.]*|bash|sh) +(?:-\w +)*\S*test\S*\.(?:py|sh)\b.*)")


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
    folder: str = "."
    """Where the project starts its tests."""
    runs: tuple[Invocation, ...] = ()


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


def find_tests(files: Files, package: str, scripts: dict[str, str], notes: Notes) -> Tests | None:
    """`package` is the project's name. `scripts` may run its tests, and the first that does decides."""
    settings = pytest_settings(files)
    runs = next(filter(None, (list(invocations(files, script)) for script in scripts.values())), [])
    usual = settings.get("python_files", "").split() or _PYTEST_FILES
    patterns = list(dict.fromkeys([*usual, *(run.pattern for run in runs if run.pattern)]))
    skipped = settings.get("norecursedirs", "*.egg _darcs build CVS dist node_modules venv").split()
    python = [path for path in files.named(".py") if not any(_named(p, skipped) for p in PurePosixPath(path).parents)]
    collected = [path for path in python if _named(PurePosixPath(path), patterns)]
    others = [path for path in sorted(set(python) - set(collected)) if _is_other_test_module(files, path)]
    if "python_files" in settings and collected:
        others = []  # The project has said which files it means.

    testpaths = [path for path in settings.get("testpaths", "").split() if any(matches(p, [path]) for p in files.paths)]
    roots = [path for run in runs for path in run.paths]
    doctest = sorted({option[0] for run in runs for option in run.options if option[0].startswith("--doctest")})
    addopts = " ".join([settings.get("addopts", ""), *doctest])
    if not (runs and all(run.paths for run in runs)):
        doctests = _packages(files) if "--doctest-modules" in addopts else []
        roots += testpaths or [*doctests, *_roots(files, [*collected, *others], package)]
    roots = sorted({root for root in roots if not matches(root, [other for other in roots if other != root])})
    modules = [path for path in python if matches(path, roots)]
    tests = [path for path in modules if path in collected or path in others or path in roots]
    found = bool(tests) or (bool(roots) and "--doctest" in addopts)
    if script := _own_script(files, scripts, notes, wanted=not found):
        tests = [path for path in python if path in re.split(r"\s+(?:\./)?", script)]
    if not found:
        _note_left_out(files, tests, notes)
        return Tests([], tests, {}, script) if script else None

    # An option that only one of several commands has would leave out the tests of the others.
    shared = [option for run in runs[:1] for option in run.options if all(option in each.options for each in runs)]
    options = [word for option in shared for word in option if word not in doctest] + doctest
    missed = [PurePosixPath(path).name for path in others if path in modules and path not in roots]
    patterns += dict.fromkeys("test*.py" if name.startswith("test") else name for name in missed)
    options += ["-o", f"python_files={' '.join(patterns)}"] if patterns != usual else []
    folder = runs[0].folder if len({run.folder for run in runs}) == 1 else "."
    lacking = _without_helpers(files, tests) if files.has("PKG-INFO") else {}
    for path, helper in lacking.items():
        notes.add(path, f"import {helper}", "this sdist lacks that helper module, so the test step ignores the file")
        options.append(f"--ignore={posixpath.relpath(path, folder)}")
    ignored = re.findall(r"--ignore[-\w]*[= ](\S+)", " ".join(options))
    ignored = [posixpath.normpath(f"{folder}/{path}") for path in ignored]
    modules = [path for path in modules if not matches(path, ignored)]
    tests = [path for path in modules if path in tests or path.endswith("conftest.py")]
    named = {"__init__", *re.findall(r"\w+", b" ".join(map(files.source, tests)).decode(errors="replace"))}
    helpers = [path for path in modules if is_within(path, TEST_FOLDERS) and PurePosixPath(path).stem in named]
    _note_left_out(files, [*tests, *lacking], notes)
    paths = [] if roots == sorted(testpaths) and folder == "." else [posixpath.relpath(root, folder) for root in roots]
    args = [*(f"./{path}" if path.startswith("-") else path for path in paths), *options]
    return Tests(
        args, sorted({*tests, *helpers, *filter(files.has, ["conftest.py"])}), settings, folder=folder, runs=tuple(runs)
    )


def _own_script(files: Files, scripts: dict[str, str], notes: Notes, *, wanted: bool) -> str | None:
    """The project's commands that run tests without pytest or unittest. Those that no step gets are listed."""
    for where, script in scripts.items():
        whole = where.startswith("cibuildwheel") and script and not any(invocations(files, script))
        commands = [script] if whole else list(dict.fromkeys(_RUNS_A_TEST_FILE.findall(script)))
        for command in _OTHER_RUNNER.findall(script):
            notes.add(where, command, "no step runs it. Add a `ctest` or a `scripts` step")
        if commands and wanted and can_run_in_a_step("\n".join(commands), files):
            return "\n".join(commands)
        for command in commands:
            notes.add(where, command, "not a plain pytest or unittest command, so no step runs it")
    return None


def _note_left_out(files: Files, run: list[str], notes: Notes) -> None:
    """Lists the files that define tests and do not run. A folder stands for its files if none of them runs."""
    left = []
    for path in files.named(".py"):
        if path in run and re.search(rb"(?m)^def load_tests\(", files.source(path)):
            notes.add(path, "load_tests", "pytest does not call it. To run what it adds, add a `scripts` step")
        if "test" in path.lower() and path not in run and _DEFINES_TESTS.search(files.source(path)):
            folder = _TEST_FOLDER.match(path)
            left.append(folder[0] if folder and not any(matches(other, [folder[0]]) for other in run) else path)
    if left:
        advice = "no step runs these. To run one, add it to the test step's `args`"
        notes.add("test files", ", ".join(dict.fromkeys(left)), advice, whole=True)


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
    for path in tests:
        tree = parse(files, path)
        imported = set(filter(_HELPER.fullmatch, top_level_imports([tree], optional=False)))
        if not files.has(str(PurePosixPath(path).with_name("__init__.py"))):  # It could define these names.
            imported |= set(sibling_imports(tree))
        if missing := sorted(imported - present):
            found[path] = missing[0]
    return found if len(found) < len(tests) else {}


def _roots(files: Files, modules: list[str], package: str) -> Iterator[str]:
    """The folders of tests, and the test modules in no such folder. Not those of examples or of other projects."""
    others = {name for name in (*VENDOR_FOLDERS, *DOC_FOLDERS, *EXAMPLE_FOLDERS) if canonicalize_name(name) != package}
    for path in modules:
        root = folder[0] if (folder := _TEST_FOLDER.match(path)) else path
        is_own = not is_within(root, others) and not matches(path, files.submodules)
        if is_own and (folder or _DEFINES_TESTS.search(files.source(path))):
            yield root


def _packages(files: Files) -> list[str]:
    """The project's top-level packages."""
    found = {path.rpartition("/")[0] for path in files.named("/__init__.py", outside=(*NOT_BUILT, *VENDOR_FOLDERS))}
    return sorted(folder for folder in found if not found & set(map(str, PurePosixPath(folder).parents)))
