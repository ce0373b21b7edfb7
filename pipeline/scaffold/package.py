"""What the package declares about itself, in pyproject.toml, setup.cfg or setup.py."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pipeline.scaffold.files import Files, strings, table
from pipeline.scaffold.python_source import build_scripts, setup_arguments

DEFAULT_PYTHON = "3.11"
"""That of the default base image."""
PYTHONS = (DEFAULT_PYTHON, "3.12", "3.13", "3.14", "3.10", "3.9", "3.8")
"""In the order in which they are chosen."""


@dataclass(frozen=True)
class Package:
    files: Files
    name: str
    python: str
    backend: str
    """The build backend's top module."""
    scripts: dict[str, ast.Module]
    """The Python files that run during the build."""
    build_requires: list[Requirement]
    """Those of `[build-system]`."""
    setup_requires: list[Requirement]
    dependencies: list[Requirement]
    extras: dict[str, list[str]]
    tests_require: list[str]


def read_package(files: Files) -> Package:
    scripts = build_scripts(files)
    setup = setup_arguments(scripts["setup.py"]) if "setup.py" in scripts else {}
    project, system = table(files.pyproject, "project"), table(files.pyproject, "build-system")
    options = {key.replace("-", "_"): value for key, value in table(files.setup_cfg, "options").items()}

    def declared(key: str, setup_key: str) -> list[str]:
        return strings(project.get(key)) or strings(setup.get(setup_key)) or strings(options.get(setup_key))

    names = declared("name", "name") or strings(table(files.setup_cfg, "metadata").get("name"))
    names += strings(table(files.pyproject, "tool", "poetry").get("name"))
    extras = table(files.setup_cfg, "options.extras_require") | table(setup, "extras_require")
    extras |= table(project, "optional-dependencies")
    for name, source in table(files.pyproject, "tool", "setuptools", "dynamic", "optional-dependencies").items():
        extras[name] = [f"-r {path}" for path in strings(table(source).get("file"))]
    return Package(
        files=files,
        name=canonicalize_name(names[0]) if names else "",
        python=_python(",".join(declared("requires-python", "python_requires"))),
        backend=str(system.get("build-backend", "setuptools")).partition(".")[0],
        scripts=scripts,
        build_requires=list(_valid(strings(system.get("requires")))),
        setup_requires=list(_valid(declared("", "setup_requires"))),
        dependencies=list(_valid(declared("dependencies", "install_requires"))),
        extras={canonicalize_name(name): strings(lines) for name, lines in extras.items()},
        tests_require=declared("", "tests_require"),
    )


def _valid(lines: list[str]) -> Iterator[Requirement]:
    """These lines are not copied into pipeline.toml, and the build backend reports a wrong one."""
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)


def _python(requires: str) -> str:
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(requires)
        return next((python for python in PYTHONS if f"{python}.2" in allowed), DEFAULT_PYTHON)
    return DEFAULT_PYTHON
