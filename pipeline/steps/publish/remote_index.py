"""Asking a package index what it holds."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import requests

from pipeline.common import http
from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.steps.publish.distributions import Distribution

_HASHES = ("sha256", "sha384", "sha512", "sha224", "sha1", "md5")
_MOST_REDIRECTS = 10
_HTML = "text/html, */*;q=0.1"


def _server(url: str) -> tuple[str, str]:
    return urlsplit(url).scheme, urlsplit(url).netloc.lower()


class Client:
    def __init__(self, progress: Progress, login: tuple[str, str] | None = None, login_for: Sequence[str] = ()) -> None:
        """The login is sent only to the servers of the URLs in `login_for`, and only if they ask for one."""
        self._progress, self._login, self._trusted = progress, login, set(map(_server, login_for))

    def get(
        self, url: str, *, same_host: bool = False, accept: str = _HTML, missing: Sequence[int] = (404,)
    ) -> requests.Response | None:
        """None if there is no such page. With `same_host`, also if the server points to another host for it."""
        return self._progress.retrying(lambda: self._get(url, same_host, accept, missing))

    def _get(self, url: str, same_host: bool, accept: str, missing: Sequence[int]) -> requests.Response | None:
        host = urlsplit(url).hostname
        with http.translating_errors(f"cannot read {url}"):
            for _ in range(_MOST_REDIRECTS):
                response = _request(url, None, accept)
                if not response.ok and self._login and _server(url) in self._trusted:  # Some hide a project behind 404.
                    response = _request(url, self._login, accept)
                if not response.is_redirect:
                    break
                url = urljoin(url, response.headers["Location"])
                if same_host and urlsplit(url).hostname != host:  # pypiserver sends pip to PyPI for what it lacks.
                    return None
            if (status := response.status_code) in (200, *missing):
                return response if status == 200 else None
            if status in (401, 403) and self._trusted:
                response.reason += ". Check the user name and the password"
            raise requests.HTTPError(response=response)


def _request(url: str, login: tuple[str, str] | None, accept: str) -> requests.Response:
    headers = {"Accept": accept, "Cache-Control": "max-age=0"}
    return http.get(url, auth=login, headers=headers, allow_redirects=False, verify=os.getenv("TWINE_CERT") or True)


class _Links(HTMLParser):
    def __init__(self, page: requests.Response) -> None:
        super().__init__()
        self._base, self.by_file = page.url, dict[str, str]()
        self.feed(page.text)

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attributes).get("href")):
            url = urljoin(self._base, href)
            self.by_file[unquote(urlsplit(url).path.rpartition("/")[2])] = url


def existing(client: Client, index: str, found: Sequence[Distribution], folder: Path) -> dict[str, bool]:
    """For each of the files in `folder` whose name the index has: whether it has the same content."""
    links: dict[str, str] = {}
    for project in sorted({each.project for each in found}):
        if (page := client.get(f"{index}{project}/", same_host=True)) is not None:
            links |= _Links(page).by_file
    return {each.file: _is_same(client, links, each, folder) for each in found if each.file in links}


def _is_same(client: Client, links: Mapping[str, str], ours: Distribution, folder: Path) -> bool:
    url, fragment = urldefrag(links[ours.file])
    algorithm, _, theirs = fragment.partition("=")
    if algorithm in _HASHES:
        with (folder / ours.file).open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == theirs.lower()
    if (response := client.get(url)) is None:
        raise ConfigError(f"the index lists {ours.file} without a hash, and its link {url} is broken")
    return hashlib.sha256(response.content).hexdigest() == ours.sha256
