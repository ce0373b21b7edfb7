"""Whether the git tag of a release names the version of its files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.version import VERSION_PATTERN, Version

from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
from pipeline.sources.git import try_git
from pipeline.steps.context import Release
from pipeline.steps.publish.distributions import Distribution

_VERSION_IN_TAG = re.compile(rf"(?<![\d.])(?=v\d|\d+\.\d)(?:{VERSION_PATTERN})(?![a-z\d]|\.\d)", re.VERBOSE | re.I)


def require_agreement(release: Release, found: list[Distribution]) -> list[Distribution]:
    """Returns the files, each with the reason `tag` if that was overruled."""
    if not (why := disagreement(found, release.checkout)):
        return found
    if "tag" not in release.despite:
        raise ConfigError(f"{release.name} is refused: {why}. To publish anyway, add --publish-despite tag.")
    release.progress.log(f"warning: {why}")
    return [
        replace(each, built_from=each.built_from | {"despite": sorted([*each.built_from["despite"], "tag"])})
        for each in found
    ]


def disagreement(found: Sequence[Distribution], checkout: Path) -> str | None:
    """One tag must name the version of one project, since a release may bring its upstream's wheel along."""
    versions = {Version(Version(each.version).public) for each in found}
    named = {tag: stated for tag in tags_of(found, checkout) if (stated := _versions_in(tag))}
    if not named or any(versions & stated for stated in named.values()):
        return None
    files = dict.fromkeys(f"{each.project} {Version(each.version).public}" for each in found)
    return f"the tag is {first_few(list(named))}, but the files are {first_few(list(files))}"


def tags_of(found: Sequence[Distribution], checkout: Path) -> list[str]:
    """The tag for which a CI service started the run, or else those of the commit. A nightly only happens on those."""
    if ref := os.environ.get("GITHUB_REF"):
        return [ref.removeprefix("refs/tags/")] if ref.startswith("refs/tags/") else []
    if tag := os.environ.get("CI_COMMIT_TAG"):
        return [tag]
    is_nightly = all(Version(each.version).is_devrelease for each in found)
    return [] if is_nightly else (try_git(checkout, "tag", "--no-column", "--points-at", "HEAD") or "").split()


def _versions_in(tag: str) -> set[Version]:
    """As in `v1.0`, `demo-1.0-rc1` or `release/v1_0`."""
    matches = _VERSION_IN_TAG.finditer(re.sub(r"(?<=\d)_(?=\d)", ".", tag))
    return {Version(Version(match[0]).public) for match in matches}
