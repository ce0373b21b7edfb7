"""Whether git's tags agree with the version of a release's files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import VERSION_PATTERN, Version

from pipeline.common.wording import first_few
from pipeline.sources.git import try_git
from pipeline.steps.publish.distributions import Distribution

_VERSION_IN_TAG = re.compile(rf"(?<![\d.])(?=v\d|\d+\.\d)(?:{VERSION_PATTERN})(?![a-z\d]|\.\d)", re.VERBOSE | re.I)


def disagreement(found: Sequence[Distribution], checkout: Path) -> str | None:
    """One tag must name the version of one project, since a release may bring its upstream's wheel along."""
    versions = _public_versions(found)
    named = {tag: stated for tag in tags_of(found, checkout) if (stated := _versions_in(tag))}
    if not named or any(versions & stated for stated in named.values()):
        return None
    files = dict.fromkeys(f"{each.project} {Version(each.version).public}" for each in found)
    return f"the tag is {first_few(list(named))}, but the files are {first_few(list(files))}"


def tagged_elsewhere(found: Sequence[Distribution], checkout: Path) -> str | None:
    """A version that has a tag is built from that tag's files. A local version may stand for a later commit."""
    tags = (try_git(checkout, "tag", "--no-column") or "").split()
    files = try_git(checkout, "rev-parse", "HEAD:./")
    for project, version in sorted({(each.project, each.version) for each in found if not each.variant}):
        naming = [tag for tag in tags if Version(version) in _versions_in(tag)]
        is_here = any(try_git(checkout, "rev-parse", f"refs/tags/{tag}:./") == files for tag in naming)
        if not is_here and (own := [tag for tag in naming if _is_for(project, tag)]):
            return f"the files are {project} {version}, but the tag {own[0]} is on a commit with other files"
    return None


def _is_for(project: str, tag: str) -> bool:
    """One repository may tag several projects, as in `other-v1.0`."""
    before = re.sub(r"[\W_]+", "-", _VERSION_IN_TAG.split(_dotted(tag))[0].lower()).strip("-")
    return re.sub(r"^(rel(eases?)?|ver(sions?)?)(-|$)", "", before) in ("", project)


def tags_of(found: Sequence[Distribution], checkout: Path) -> list[str]:
    """The tag for which a CI service started the run, or else the commit's.

    Those that name the project or its version go before others. A lone `stable-2.0` counts, since nothing tells whether
    it is another project's. A nightly only happens to be on a commit with tags.
    """
    if ref := os.environ.get("GITHUB_REF"):
        return [ref.removeprefix("refs/tags/")] if ref.startswith("refs/tags/") else []
    if tag := os.environ.get("CI_COMMIT_TAG"):
        return [tag]
    if all(Version(each.version).is_devrelease for each in found):
        return []
    tags = (try_git(checkout, "tag", "--no-column", "--points-at", "HEAD") or "").split()
    own = [tag for tag in tags if any(_is_for(each.project, tag) for each in found)]
    return own or [tag for tag in tags if _versions_in(tag) & _public_versions(found)] or tags


def _public_versions(found: Sequence[Distribution]) -> set[Version]:
    return {Version(Version(each.version).public) for each in found}


def _versions_in(tag: str) -> set[Version]:
    """As in `v1.0`, `demo-1.0-rc1` or `release/v1_0`."""
    return {Version(Version(match[0]).public) for match in _VERSION_IN_TAG.finditer(_dotted(tag))}


def _dotted(tag: str) -> str:
    return re.sub(r"(?<=\d)_(?=\d)", ".", tag)
