"""What a package's pyproject.toml says about how it is built."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.storage.files import read_inside


class BuildSystem(msgspec.Struct, frozen=True, rename="kebab"):
    """The defaults are those that PEP 517 gives to a project with only a setup.py."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0",)
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


class _Maturin(msgspec.Struct, frozen=True, rename="kebab"):
    manifest_path: str = "Cargo.toml"


class _Tools(msgspec.Struct, frozen=True):
    maturin: _Maturin = _Maturin()


class Pyproject(msgspec.Struct, frozen=True, rename="kebab"):
    build_system: BuildSystem = BuildSystem()
    tool: _Tools = _Tools()


def read_pyproject(workspace: Path, package: Path) -> Pyproject:
    try:
        text = read_inside(workspace, package / "pyproject.toml").decode("utf-8-sig")
        found = msgspec.convert(tomllib.loads(text), Pyproject)
    except (FileNotFoundError, NotADirectoryError):
        return Pyproject()
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise WorkFailed(f"pyproject.toml is not valid: {error}") from None
    check_requirements(found.build_system.requires, "`requires` in pyproject.toml")
    return found


def require_package(package: Path, step: str) -> None:
    if not any((package / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise ConfigError(
            f"steps.{step} finds neither a pyproject.toml nor a setup.py. If the package is in a subfolder, "
            "name that in `package-dir`. If the step has `inputs`, they must include that file."
        )


def check_requirements(lines: Sequence[str], origin: str) -> None:
    """They become arguments of pip, which would take a line such as `--index-url ...` as an option."""
    for line in lines:
        try:
            Requirement(line)
        except InvalidRequirement:
            raise WorkFailed(f"{line!r}, from {origin}, is not a valid requirement") from None
