"""The files of a release: what each says about itself, and whether they fit together."""

import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.metadata import RawMetadata, parse_email
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.wheels import require_true_record, wheel_metadata
from pipeline.steps.check import torch_version
from pipeline.steps.check.packages import open_package


class Distribution(msgspec.Struct, frozen=True, kw_only=True):
    """One wheel or sdist. This is also its entry in manifest.json."""

    file: str
    project: str
    """Normalized, as in the URL of its page."""
    version: str
    sha256: str
    size: int
    requires_python: str | None = None
    built_from: dict[str, Any] = {}
    tested_by: dict[str, str] = {}
    """By test job that counts as its test: that job's summary."""
    checked_by: dict[str, str] = {}
    test_runs: dict[str, Any] = {}
    """By test job that passed with it installed: the hardware."""
    gpu_code: str = "unknown"
    """`ran`, `not run` or `none`. An older release did not say."""

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")

    @property
    def variant(self) -> str | None:
        """Its local version, such as `cu130`."""
        return Version(self.version).local


def name_and_version(file: str) -> tuple[str, Version]:
    """Raises ValueError unless `file` is the plain name of a wheel or an sdist."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+!-]*", file):
        raise ValueError(f"{file!r} is not the name of a wheel or an sdist")
    return parse_wheel_filename(file)[:2] if file.endswith(".whl") else parse_sdist_filename(file)


def describe(file: str, path: str, sha256: str) -> Distribution:
    """`path` holds the content of the file named `file`."""
    try:
        project, version = name_and_version(file)
        metadata = read_metadata(file, path)
        inside = canonicalize_name(metadata.get("name", "")), Version(metadata.get("version", ""))
        SpecifierSet(metadata.get("requires_python", ""))  # Raises ValueError.
        if file.endswith(".whl"):
            require_true_record(path)
    except (ValueError, KeyError, EOFError, tarfile.TarError, zlib.error) as error:
        raise WorkFailed(f"{file} cannot be published: {error}") from None
    if inside != (project, version):
        raise WorkFailed(f"{file} cannot be published: its metadata says that it is {inside[0]} {inside[1]}")
    if file.endswith(".whl"):
        _require_bound_to_torch(file, path)
    return Distribution(
        file=file,
        project=project,
        version=str(version),
        sha256=sha256,
        size=os.path.getsize(path),
        requires_python=metadata.get("requires_python"),
    )


def _require_bound_to_torch(file: str, path: str) -> None:
    """A wheel step adds the bound itself, so this is for wheels that were built otherwise."""
    with tempfile.TemporaryDirectory() as folder:
        (wheel := Path(folder, file)).symlink_to(path)
        package = open_package(wheel, Path(folder, "unpacked"))
        if (library := torch_version.tied_library(package)) and not torch_version.is_bound(package):
            raise WorkFailed(
                f"{file} cannot be published: {library.path} works only with the version of PyTorch that it was built "
                "against, and the wheel accepts others. Add torch==VERSION to its dependencies, or use a wheel step."
            )


def read_metadata(file: str, path: str) -> RawMetadata:
    if file.endswith(".whl"):
        return parse_email(wheel_metadata(path))[0]
    with tarfile.open(path, "r:gz") as tar:
        content = tar.extractfile(f"{file.removesuffix('.tar.gz')}/PKG-INFO")
        return parse_email(content.read() if content else b"")[0]


def require_one_version(found: Sequence[Distribution]) -> None:
    """A build that cannot see git's tags often falls back to a version such as 0.0.0."""
    first: dict[str, Distribution] = {}
    for each in found:
        other = first.setdefault(each.project, each)
        if Version(Version(other.version).public) != Version(Version(each.version).public):
            raise ConfigError(
                f"{other.file} and {each.file} are different versions of one project. "
                "If the version comes from git, give `git = true` to every step that builds."
            )


def differing_pythons(found: Sequence[Distribution]) -> str | None:
    """pip would build the sdist where it passes a wheel over, and other tools read one file's metadata for all."""
    first: dict[str, Distribution] = {}
    for each in found:
        other = first.setdefault(each.project, each)
        if SpecifierSet(other.requires_python or "") != SpecifierSet(each.requires_python or ""):
            return ", but ".join(
                f"{one.file} requires Python {one.requires_python or 'of any version'}" for one in (other, each)
            )
    return None


def require_no_other(found: Sequence[Distribution], existing: Mapping[str, bool], where: str) -> None:
    """`existing` says, for each name that an index has already, whether that is the same file."""
    if others := [each.file for each in found if not existing.get(each.file, True)]:
        raise ConfigError(
            f"{where} already has another file under the name {', '.join(others)}. "
            "A published file is never replaced: raise the version."
        )
