"""What PyPI would refuse. It judges one file at a time, so a late refusal would leave half a release."""

import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pipeline.common.errors import ConfigError
from pipeline.steps.publish.distributions import Distribution, name_and_version, read_metadata
from pipeline.steps.publish.remote_index import Client

FILE_LIMIT = 100 << 20
PROJECT_LIMIT = 10 << 30
_OPEN_FOR = timedelta(days=14)


class _File(msgspec.Struct, rename="kebab"):
    filename: str
    size: int
    upload_time: datetime | None = None


class _Project(msgspec.Struct):
    files: list[_File] = []


def require_acceptable(found: Sequence[Distribution], folder: Path) -> None:
    """`twine check` has validated the metadata."""
    _refuse([f"{each.file} {fault}" for each in found for fault in _faults(each, folder / each.file)])


def _faults(file: Distribution, path: Path) -> Iterator[str]:
    if file.variant:
        yield f"has the local version +{file.variant}. Send it elsewhere with `variants`, or remove `local-version`"
    if file.is_wheel and any(tag.platform.startswith("linux_") for tag in parse_wheel_filename(file.file)[3]):
        yield 'has a plain linux tag. Give its target a `platform`, such as "manylinux_2_28"'
    name = file.project.replace("-", "_")
    normalized = f"{name}-{file.file.partition('-')[2]}" if file.is_wheel else f"{name}-{file.version}.tar.gz"
    if file.file != normalized:
        yield f"must be named {normalized}. Use a newer build backend"
    metadata = read_metadata(file.file, str(path))
    for requirement in map(Requirement, metadata.get("requires_dist", ())):
        if requirement.url:
            yield f"requires {requirement.name} from a URL"
    for classifier in metadata.get("classifiers", ()):
        if classifier.startswith("Private ::"):
            yield f"has the classifier {classifier!r}"
    if Version(metadata["metadata_version"]) >= Version("2.4") and (named := set(metadata.get("license_files", ()))):
        for lacking in sorted(named - _where_licences_go(file, path)):
            yield f"lacks its License-File {lacking}"


def _where_licences_go(file: Distribution, path: Path) -> set[str]:
    if file.is_wheel:
        with zipfile.ZipFile(path) as wheel:
            return {name.partition(".dist-info/licenses/")[2] for name in wheel.namelist()}
    with tarfile.open(path) as sdist:
        return {name.partition("/")[2] for name in sdist.getnames()}


def require_within_limits(client: Client, index: str, new: Sequence[Distribution]) -> None:
    faults: list[str] = []
    for project in sorted({each.project for each in new}):
        page = client.get(f"{index}{project}/", accept="application/vnd.pypi.simple.v1+json")
        try:
            listed = [] if page is None else msgspec.json.decode(page.content, type=_Project).files
        except msgspec.DecodeError as error:
            faults.append(f"{index} does not give the sizes and dates of the files of {project}: {error}")
        else:
            faults += _over_limits([each for each in new if each.project == project], listed)
    _refuse(faults, " If PyPI allows this project more, add --publish-despite pypi-limits.")


def _over_limits(new: Sequence[Distribution], listed: Sequence[_File]) -> Iterator[str]:
    """PyPI does not tell a project's limits. One that the project is over already has been raised."""
    if all(each.size <= FILE_LIMIT for each in listed):
        for each in (each for each in new if each.size > FILE_LIMIT):
            yield f"{each.file} has {each.size / (1 << 20):.1f} MiB, and the limit is {FILE_LIMIT >> 20} MiB"
    if (used := sum(each.size for each in listed)) <= PROJECT_LIMIT < used + sum(each.size for each in new):
        yield f"the files of {new[0].project} would exceed the limit of {PROJECT_LIMIT >> 30} GiB"
    dates = [each.upload_time for each in listed if each.upload_time and _is_of_release(each.filename, new[0])]
    if dates and datetime.now(UTC) - min(dates) > _OPEN_FOR:
        yield f"version {new[0].version} is over {_OPEN_FOR.days} days old, and takes no new file. Raise the version"


def _is_of_release(name: str, ours: Distribution) -> bool:
    try:
        return name_and_version(name) == name_and_version(ours.file)
    except ValueError:  # Such as an egg.
        return False


def _refuse(faults: Sequence[str], advice: str = "") -> None:
    if faults:
        raise ConfigError(f"PyPI would refuse this release, so nothing was uploaded: {'; '.join(faults)}.{advice}")
