"""A package's wheels on the indexes that an image will use, and their metadata, without downloading a wheel.

pip cannot be asked for this: it downloads the whole wheel wherever an index does not announce its metadata.
"""

import io
import re
import ssl
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urldefrag, urljoin, urlparse

import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pip._internal.models.index import PyPI

from pipeline.common.errors import MachineError
from pipeline.common.masking import mask_urls
from pipeline.common.network import HostNetwork, is_remote

_TIMEOUT = (5, 60)


@dataclass(frozen=True)
class Wheel:
    version: Version
    tags: frozenset[Tag]
    location: str
    """A URL, or a file's path."""


class Indexes:
    """The host's indexes and find-links, with its certificates and proxies."""

    def __init__(self, network: HostNetwork) -> None:
        self._network = network
        self._session = requests.Session()
        self._session.mount("https://", _Trusting(network.certificates))
        self.faults: list[str] = []
        """Why an index gave no answer."""

    def wheels(self, name: str) -> list[Wheel]:
        settings = self._network.index
        indexes = [settings.get("PIP_INDEX_URL", PyPI.simple_url), *settings.get("PIP_EXTRA_INDEX_URL", "").split()]
        if settings.get("PIP_NO_INDEX", "0").lower() not in ("0", "false", "no", "off"):
            indexes = []
        locations = [str(file) for file in self._network.linked_files().values()]
        locations += [link for page in self._network.link_urls for link in self._links(page)]
        return [*_wheels(name, locations), *(wheel for index in indexes for wheel in self.wheels_on(index, name))]

    def wheels_on(self, index: str, name: str) -> list[Wheel]:
        return list(_wheels(name, self._links(f"{index.rstrip('/')}/{name}/")))

    def metadata(self, wheel: Wheel) -> str:
        try:
            if not is_remote(wheel.location):
                return _metadata_in(Path(wheel.location))
            if (answer := self._session.get(f"{wheel.location}.metadata", timeout=_TIMEOUT)).ok:
                return answer.content.decode(errors="replace")
            return _metadata_in(io.BufferedReader(_RemoteFile(self._session, wheel.location), 1 << 18))
        except (OSError, zipfile.BadZipFile) as error:
            raise MachineError(mask_urls(f"cannot read the metadata of {wheel.location}: {error}")) from None

    def _links(self, page: str) -> list[str]:
        try:
            answer = self._session.get(page, headers={"Accept": "text/html"}, timeout=_TIMEOUT)
        except requests.RequestException as error:
            self.faults.append(mask_urls(f"{page} does not answer ({type(error).__name__})"))
            return []
        if not answer.ok:
            if answer.status_code != 404:
                self.faults.append(mask_urls(f"{page} answers {answer.status_code}"))
            return []
        parser = _Links()
        parser.feed(answer.text)
        return [urldefrag(urljoin(answer.url, link)).url for link in parser.links]


def _wheels(name: str, locations: list[str]) -> Iterator[Wheel]:
    for location in locations:
        file = unquote(urlparse(location).path) if is_remote(location) else location
        try:
            found, version, _, tags = parse_wheel_filename(file.rpartition("/")[2])
        except InvalidWheelFilename:
            continue
        if found == name:
            yield Wheel(version, tags, location)


def _metadata_in(wheel: Path | IO[bytes]) -> str:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return archive.read(name).decode(errors="replace")
    raise zipfile.BadZipFile("it has no METADATA file")


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and "data-yanked" not in attributes and (link := attributes.get("href")):
            self.links.append(link)


class _Trusting(requests.adapters.HTTPAdapter):
    """Trusts the host's certificates, as pip does."""

    def __init__(self, certificates: bytes) -> None:
        self._context = ssl.create_default_context(cadata=certificates.decode("ascii", "ignore") or None)
        super().__init__()

    def build_connection_pool_key_attributes(self, *arguments: Any, **keywords: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **keywords)
        return host, {**pool, "ssl_context": self._context}


class _RemoteFile(io.RawIOBase):
    """Reads parts of a file over HTTP."""

    def __init__(self, session: requests.Session, url: str) -> None:
        self._session, self._url, self._position = session, url, 0
        self._size = int(self._part(0, 0).headers["Content-Range"].rpartition("/")[2])

    def _part(self, first: int, last: int) -> requests.Response:
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        answer = self._session.get(self._url, headers=headers, stream=True, timeout=_TIMEOUT)
        if answer.status_code != 206 or not re.search(r"/\d+$", answer.headers.get("Content-Range", "")):
            answer.close()
            raise OSError("the index serves neither a wheel's metadata nor parts of a wheel")
        return answer

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._part(self._position, end - 1).content if end > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
