"""Attaching files to the GitHub release of the commit's tag."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests
from packaging.version import Version

from pipeline.common import http
from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.progress import Progress
from pipeline.sources.git import commit_of, try_git
from pipeline.steps.context import Release
from pipeline.steps.publish.distributions import Distribution, require_no_other
from pipeline.steps.publish.settings import GITHUB_TOKEN
from pipeline.steps.publish.tags import tags_of

FILE_LIMIT = 2 << 30
_MOST_ASSETS = 1000
_OUR_DRAFT = "<!-- nox-pipeline publishes this draft once it has all its files. -->"


class GitHubUpload:
    """A new release is a draft until it has every file, since GitHub can make a published one immutable."""

    def __init__(self, release: Release, files: Sequence[Distribution], folder: Path) -> None:
        env = {name: value for name, value in {**os.environ, **release.env}.items() if value}
        tag = _tag(files, release.checkout)
        self.name, self.files, self._folder = f"the GitHub release {tag}", files, folder
        if GITHUB_TOKEN not in env:
            raise ConfigError(f"`github-release` needs {GITHUB_TOKEN}, with the permission `contents: write`")
        if refused := [each.file for each in files if each.size >= FILE_LIMIT or "!" in each.file]:
            raise ConfigError(f"GitHub takes only files under 2 GiB, and renames those with an epoch: {refused[0]}")
        self._token, self._progress = env[GITHUB_TOKEN].strip(), release.progress
        api = env.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        repository = f"{api}/repos/{env.get('GITHUB_REPOSITORY') or _origin(release.checkout)}"
        # For a tag that it lacks, GitHub would tag the default branch.
        tagged = self._call("GET", f"{repository}/commits/refs/tags/{quote(tag)}")["sha"]
        if tagged != commit_of(release.checkout, "HEAD"):
            raise ConfigError(f"on GitHub the tag {tag} is at {tagged[:12]}, which is not the commit that was built")
        self._release = self._progress.retrying(partial(self._find_or_draft, f"{repository}/releases", tag))
        assets = self._assets()
        there = self._compare(files, assets)
        self.missing = [each for each in files if each.file not in there]
        if self.missing and self._release.get("immutable"):
            raise ConfigError(f"{self.name} is immutable, so {self.missing[0].file} cannot be added")
        if len(assets.keys() | {each.file for each in files}) > _MOST_ASSETS:
            raise ConfigError(f"{self.name} would have more than {_MOST_ASSETS} files, which is GitHub's limit")

    def send(self) -> str | None:
        for each in self.missing:
            self._progress.log(f"uploading {each.file} to {self.name}")
            self._progress.retrying(partial(self._upload, each))
        there = self._compare(self.files, self._assets())
        if lacking := [each.file for each in self.files if each.file not in there]:
            raise MachineError(f"{self.name} does not list {', '.join(lacking)}")
        if not self._release["draft"]:
            return None
        if _OUR_DRAFT not in (body := self._release["body"] or ""):
            return "the release is still a draft"
        self._call("PATCH", self._release["url"], json={"draft": False, "body": body.replace(_OUR_DRAFT, "")})
        return None

    def _find_or_draft(self, url: str, tag: str) -> Any:
        """Asking by tag would find no draft. Making one also shows, before any upload, that the token may write."""
        if found := [each for each in self._list(url) if each["tag_name"] == tag]:
            return min(found, key=lambda each: each["draft"])
        is_early = any(Version(each.version).is_prerelease for each in self.files)
        draft = {"tag_name": tag, "name": tag, "body": _OUR_DRAFT, "draft": True, "prerelease": is_early}
        return self._request("POST", url, json=draft).json()

    def _upload(self, file: Distribution) -> None:
        assets = self._assets()
        if self._compare([file], assets):
            return
        if file.file in assets:  # An interrupted upload leaves an empty entry, which holds the name.
            self._request("DELETE", assets[file.file]["url"])
        url = f"{self._release['upload_url'].partition('{')[0]}?name={quote(file.file)}"
        with _CancellableFile(self._folder / file.file, self._progress) as content:
            self._request("POST", url, data=content, headers={"Content-Type": "application/octet-stream"})

    def _assets(self) -> dict[str, Any]:
        return {each["name"]: each for each in self._list(self._release["assets_url"])}

    def _compare(self, files: Sequence[Distribution], assets: dict[str, Any]) -> dict[str, bool]:
        """Those of the files that are there whole. Raises if one has other content."""
        there = {
            each.file: (asset.get("digest") or self._digest(asset)) == f"sha256:{each.sha256}"
            for each in files
            if (asset := assets.get(each.file)) and asset["state"] == "uploaded"
        }
        require_no_other(files, there, self.name)
        return there

    def _digest(self, asset: Any) -> str:
        """GitHub lists none for older assets."""
        download = partial(self._request, "GET", asset["url"], headers={"Accept": "application/octet-stream"})
        return f"sha256:{hashlib.sha256(self._progress.retrying(download).content).hexdigest()}"

    def _list(self, url: str) -> list[Any]:
        found, page = [], f"{url}?per_page=100"
        while page:
            response = self._progress.retrying(partial(self._request, "GET", page))
            found += response.json()
            page = response.links.get("next", {}).get("url", "")
        return found

    def _call(self, method: str, url: str, **options: Any) -> Any:
        return self._progress.retrying(partial(self._request, method, url, **options)).json()

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        self._progress.check()
        with http.translating_errors(f"cannot publish to {self.name}: {method} {url}"):
            response = http.request(method, url, auth=self._sign, **options)
            if not response.ok:
                response.reason += f": {' '.join(response.text.split())[:600]}"
            response.raise_for_status()
            return response

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """requests would replace a plain header by a login from ~/.netrc."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _CancellableFile(io.FileIO):
    def __init__(self, path: Path, progress: Progress) -> None:
        super().__init__(path)
        self._progress = progress

    def read(self, size: int | None = -1, /) -> bytes:
        self._progress.check()
        return super().read(size)


def _tag(files: Sequence[Distribution], checkout: Path) -> str:
    if len(tags := tags_of(files, checkout)) != 1:
        found = ", ".join(tags) or "none"
        raise ConfigError(f"`github-release` needs one tag, and this run has {found}. Set GITHUB_REF=refs/tags/TAG.")
    return tags[0]


def _origin(checkout: Path) -> str:
    url = try_git(checkout, "config", "remote.origin.url") or ""
    if not (found := re.search(r"[/@]github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", url)):
        raise ConfigError("the remote `origin` is not on GitHub. Set GITHUB_REPOSITORY to OWNER/NAME.")
    return found[1]
