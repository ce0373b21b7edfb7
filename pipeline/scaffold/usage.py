"""What the tests use, going by their code and pytest's settings."""

import re
import sys
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from pipeline.scaffold import known
from pipeline.scaffold.discovery import Tests
from pipeline.scaffold.files import TEST_FOLDERS, Files, is_within, strings, table
from pipeline.scaffold.older_tools import pytest_limit
from pipeline.scaffold.python_source import parse, top_level_imports
from pipeline.scaffold.requirements import name_of


@dataclass(frozen=True)
class Usage:
    code: str
    required: set[str]
    """The modules of other packages that the tests cannot do without."""
    optional: set[str]
    """Those that they import under a condition, or skip without."""
    tools: list[Requirement]
    """pytest and its plugins."""
    pytest_limit: SpecifierSet


def read_usage(files: Files, tests: Tests) -> Usage:
    code = b"\n".join(map(files.source, tests.modules)).decode(errors="replace")
    trees = [parse(files, path) for path in tests.modules]
    tools = _plugins(tests, code) + ([Requirement("pytest")] if "pytest" in (tests.script or "pytest") else [])
    required = top_level_imports(trees, optional=False)
    if "pytest-cov" in map(name_of, tools):
        required |= _coverage_plugins(files)
    if "torch.testing._internal" in code:  # It imports this, and torch does not declare it.
        required.add("expecttest")
    optional = top_level_imports(trees) | set(re.findall(r"""importorskip\(\s*["'](\w+)""", code))
    required |= set(re.findall(r"""(?:import_module|\bpatch)\(\s*["'](\w+)""", code)) & known.MODULES.keys()
    present = _own_modules(files) | sys.stdlib_module_names
    return Usage(code, required - present, optional - required - present, tools, pytest_limit(trees))


def provider(module: str) -> str:
    """The name under which a module's package would be listed."""
    return name_of(Requirement(known.MODULES[module])) if module in known.MODULES else canonicalize_name(module)


def _own_modules(files: Files) -> set[str]:
    """The names that the project's own files may be imported under. `package/numpy.py` is not `numpy`."""
    names = set()
    for file in map(PurePosixPath, files.named(".py", ".pyx", ".pyi")):
        for path in (file, *file.parents):
            if is_within(str(path), TEST_FOLDERS) or not files.has(f"{path.parent}/__init__.py"):
                names.add(path.stem)
    return names


def _plugins(tests: Tests, code: str) -> list[Requirement]:
    texts = {"settings": "\n".join(f"{key} {value}" for key, value in tests.settings.items()), "code": code}
    names = re.findall(r"(?<!\S)[A-Za-z][\w-]*[A-Za-z0-9]", tests.settings.get("required_plugins", ""))
    for name, signs in known.PYTEST_PLUGINS.items():
        if any(re.search(sign, texts[where], re.MULTILINE) for where, sign in signs.items()):
            names.append(name)
    return list(map(Requirement, names))


def _coverage_plugins(files: Files) -> set[str]:
    """The modules that coverage.py imports as it starts."""
    settings = (
        table(files.ini(".coveragerc"), "run")
        or table(files.setup_cfg | files.ini("tox.ini"), "coverage:run")
        or table(files.pyproject, "tool", "coverage", "run")
    )
    return set(re.findall(r"(?<![\w.])\w+", " ".join(strings(settings.get("plugins")))))
