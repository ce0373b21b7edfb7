"""What an existing Python project needs to be built and tested, read from its own files. None of its code runs."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import ConfigError
from pipeline.project import blaming, read_text
from pipeline.sources.git import commit_of
from pipeline.sources.snapshot import is_litter, prefix_in_repository
from pipeline.trees import walk

_TESTING = ("test", "tests", "testing")
_REQUIREMENT_FILES = [
    pattern.format(name)
    for name in _TESTING
    for pattern in (
        "requirements/{}.txt",
        "requirements-{}.txt",
        "requirements_{}.txt",
        "{}-requirements.txt",
        "{}/requirements.txt",
    )
]
_BUILD_IMPORTS = {
    **{name: name for name in ("torch", "numpy", "pybind11", "nanobind", "cffi", "Cython", "packaging", "versioneer")},
    "skbuild": "scikit-build",
    "setuptools_rust": "setuptools-rust",
    "setuptools_scm": "setuptools-scm",
}
_PYTEST_PLUGINS = {
    r"--cov\b": "pytest-cov",
    r"(^|[\s\"'])(-n\s*(auto|\d)|--numprocesses)": "pytest-xdist",
    r"--timeout|^\W*timeout\W": "pytest-timeout",
    r"asyncio_mode": "pytest-asyncio",
}
_VERSION_FROM_GIT = r"(?i)setuptools[-_]scm|hatch[-_]vcs|versioneer|dynamic[-_]versioning"


@dataclass(frozen=True)
class Survey:
    pip: list[str]
    requirements: list[str]
    extras: list[str]
    needs_git: bool
    has_cuda: bool
    tests: list[str] | None
    """pytest's arguments, or None where there are no tests."""


def survey(root: Path) -> Survey:
    if not any((root / name).exists() for name in ("pyproject.toml", "setup.py")):
        raise ConfigError(f"{root} has neither a pyproject.toml nor a setup.py")
    with blaming(root / "pyproject.toml"):
        pyproject = tomllib.loads(_text(root / "pyproject.toml"))
    ini, (setup, imported) = _ini_files(root), _setup_call(root / "setup.py")
    build = [*pyproject.get("build-system", {}).get("requires", ["setuptools"]), *_strings(setup.get("setup_requires"))]
    build += _strings(ini.get("options", "setup_requires", fallback=None))
    if "build-system" not in pyproject:
        build += [_BUILD_IMPORTS[name] for name in imported if name in _BUILD_IMPORTS]
    if any(re.match(r"setuptools\s*[<=~]", requirement) for requirement in build):
        build.append("wheel")  # Older releases of setuptools cannot make one alone.
    files = [path for path, _ in walk(root, lambda path: is_litter(root, path) or path in ("build", "dist"))]
    settings = _pytest_settings(pyproject, ini)
    tests = _tests(files, settings)
    extras = [*pyproject.get("project", {}).get("optional-dependencies", ()), *(setup.get("extras_require") or ())]
    extras += ini.options("options.extras_require") if ini.has_section("options.extras_require") else []
    testing = ["pytest", *_strings(setup.get("tests_require")), *_groups(pyproject, _TESTING, ())]
    testing += [plugin for sign, plugin in _PYTEST_PLUGINS.items() if re.search(sign, settings, re.MULTILINE)]
    from_git = any(re.match(_VERSION_FROM_GIT, requirement) for requirement in build)
    return Survey(
        pip=list(dict.fromkeys(["build", *build, *(testing if tests is not None else ())])),
        requirements=[name for name in _REQUIREMENT_FILES if name in files and _names_only_packages(root / name)][:1],
        extras=[name for name in _TESTING if name in extras],
        needs_git=from_git and prefix_in_repository(root) is not None and commit_of(root, "HEAD") is not None,
        has_cuda=any(path.endswith(".cu") for path in files),
        tests=tests,
    )


def _text(file: Path) -> str:
    return read_text(file) if file.exists() else ""


def _strings(value: object) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    return [line.strip() for line in lines if isinstance(line, str) and line.strip()]


def _names_only_packages(file: Path) -> bool:
    """An image is built without the project, so it cannot install `-e .`."""
    return not re.search(r"^\s*(-e|\.)", read_text(file), re.MULTILINE)


def _ini_files(root: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    for name in ("setup.cfg", "tox.ini", "pytest.ini"):
        try:
            parser.read_string(_text(root / name), name)
        except configparser.Error as error:
            raise ConfigError(f"{root / name}: {error}") from None
    return parser


def _setup_call(file: Path) -> tuple[dict[str, Any], list[str]]:
    """The literal arguments of setup(), and the modules that the file imports."""
    try:
        nodes = list(ast.walk(ast.parse(_text(file))))
    except SyntaxError as error:
        raise ConfigError(f"{file}:{error.lineno}: {error.msg}") from None
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    arguments = {}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg:
            with suppress(ValueError, TypeError):
                arguments[node.arg] = ast.literal_eval(assigned.get(ast.unparse(node.value), node.value))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return arguments, [module.split(".")[0] for module in modules]


def _groups(pyproject: dict[str, Any], names: tuple[str, ...], within: tuple[str, ...]) -> Iterator[str]:
    for name in names:
        for item in pyproject.get("dependency-groups", {}).get(name, ()) if name not in within else ():
            yield from (
                [item] if isinstance(item, str) else _groups(pyproject, (item["include-group"],), (*within, name))
            )


def _pytest_settings(pyproject: dict[str, Any], ini: configparser.RawConfigParser) -> str:
    table = pyproject.get("tool", {}).get("pytest", {})
    items = [*table.get("ini_options", table).items()]
    items += [item for section in ("pytest", "tool:pytest") if ini.has_section(section) for item in ini.items(section)]
    return "\n".join(f"{key} {value}" for key, value in items)


def _tests(files: list[str], settings: str) -> list[str] | None:
    if re.search(r"^testpaths ", settings, re.MULTILINE):
        return []
    found = [path for path in files if re.search(r"(^|/)(test_[^/]*|[^/]*_test)\.py$", path)]
    roots = {match[0] if (match := re.match(rf"(.*?/)??({'|'.join(_TESTING)})(?=/)", path)) else path for path in found}
    usual = [name for name in _TESTING if name in roots]
    return usual or sorted(roots) or None
