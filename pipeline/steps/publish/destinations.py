"""Sending each file of a release to its places. Every place is checked before any of them gets a file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from pipeline.common.errors import ConfigError, MachineError
from pipeline.steps.context import Release
from pipeline.steps.publish.bucket_index import BucketUpload
from pipeline.steps.publish.distributions import Distribution
from pipeline.steps.publish.github_release import GitHubUpload
from pipeline.steps.publish.settings import Destination, PublishStep
from pipeline.steps.publish.upload import ServerUpload


class Upload(Protocol):
    """Making one checks all that its place could refuse."""

    name: str
    files: Sequence[Distribution]

    @property
    def missing(self) -> Sequence[Distribution]:
        """Those of the files that the place lacks."""

    def send(self) -> str | None:
        """May return a remark for the summary."""


def upload(step: PublishStep, release: Release, files: Sequence[Distribution], folder: Path) -> str:
    """Returns a summary."""
    uploads, summaries = list(_checked_uploads(step, release, files, folder)), []
    for each in uploads:
        try:
            remark = each.send()
        except MachineError as error:
            raise MachineError(f"{error}\nRun again to go on: the files that have arrived are skipped.") from None
        sent = f"{len(each.missing)} uploaded to {each.name}" if uploads[1:] else f"{len(each.missing)} uploaded"
        there = len(each.files) - len(each.missing)
        summaries += [sent, f"{there} there already" if there else None, remark]
    return ", ".join(filter(None, summaries))


def _checked_uploads(
    step: PublishStep, release: Release, files: Sequence[Distribution], folder: Path
) -> Iterator[Upload]:
    """Servers come first, as the likeliest to refuse. GitHub comes last, since it announces the release."""
    for glob in step.variants:
        if "narrowed" not in release.despite and not any(_matches(each, glob) for each in files):
            found = ", ".join(sorted({each.variant for each in files if each.variant})) or "none"
            raise ConfigError(f"steps.{release.name}.variants: {glob!r} matches no local version. There are: {found}.")
    by_url: dict[str, Destination] = {}
    files_for: dict[str, list[Distribution]] = defaultdict(list)
    for_github = []
    for each in files:
        places = [to for glob, to in step.variants.items() if _matches(each, glob)] or [step.destination]
        by_url |= (own := {to.upload_url: to for to in places if to.url})
        for url in own:
            files_for[url].append(each)
        if any(step.github_release if to.github_release is None else to.github_release for to in places):
            for_github.append(each)
        elif not own:
            release.progress.log(f"warning: {each.file} has no `url`, and stays on this machine")
    for url, to in sorted(by_url.items(), key=lambda item: (not item[1].is_for_pypi, not item[1].is_server)):
        if to.is_server:
            yield ServerUpload(to, release, files_for[url], folder)
        else:
            yield BucketUpload(url, release.progress, files_for[url], folder)
    if for_github:
        yield GitHubUpload(release, for_github, folder)


def _matches(file: Distribution, glob: str) -> bool:
    return file.variant is not None and fnmatchcase(file.variant, glob)
