"""Running a publish step: the index, and the upload."""

from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE
from pipeline.common.network import is_remote
from pipeline.steps.context import Release
from pipeline.steps.publish import static_index, tags
from pipeline.steps.publish.destinations import upload
from pipeline.steps.publish.distributions import Distribution, describe, differing_pythons, require_one_version
from pipeline.steps.publish.remote_index import Client
from pipeline.steps.publish.settings import PublishStep


def run(release: Release) -> None:
    step = release.settings
    assert isinstance(step, PublishStep)
    found = [
        replace(
            describe(file.name, file.path, file.sha256),
            built_from=file.built_from,
            tested_by=file.tested_by,
            checked_by=file.checked_by,
            test_runs=file.test_runs,
            gpu_code=file.gpu_code,
        )
        for file in release.files
    ]
    require_one_version(found)
    found = _refuse_or_note(release, found, "requires-python", differing_pythons(found))
    wrong_tag = tags.disagreement(found, release.checkout)
    if not wrong_tag and step.uploads():
        wrong_tag = tags.tagged_elsewhere(found, release.checkout)
    found = _refuse_or_note(release, found, "tag", wrong_tag)
    earlier = () if step.add_to is None else _earlier(release, step.add_to)
    release.add_results(static_index.index_files(static_index.joined(earlier, found, step.add_to or "")))
    if step.uploads():
        with release.checked_copy() as folder:
            release.findings.summary = upload(step, release, found, folder)


def _refuse_or_note(release: Release, found: list[Distribution], reason: str, why: str | None) -> list[Distribution]:
    """Returns the files, each with the reason if that was overruled."""
    if not why:
        return found
    if reason not in release.despite:
        raise ConfigError(f"{release.name} is refused: {why}. To publish anyway, add --publish-despite {reason}.")
    release.progress.log(f"warning: {why}")
    return [
        replace(each, built_from=each.built_from | {"despite": sorted([*each.built_from["despite"], reason])})
        for each in found
    ]


def _earlier(release: Release, location: str) -> Sequence[Distribution]:
    checkout = release.checkout
    if not is_remote(location) and (checkout / location).resolve().is_relative_to((checkout / STATE).resolve()):
        raise ConfigError(f"steps.{release.name}.add-to: each run replaces {location}. Keep the index somewhere else.")
    earlier = static_index.read_earlier(location, checkout, Client(release.progress))
    if earlier is None and "new-index" not in release.despite:
        raise ConfigError(
            f"{release.name} is refused: {location} shows no {static_index.MANIFEST}, so the new index would list "
            "nothing of an earlier release. If this is the first, add --publish-despite new-index."
        )
    return earlier or ()
