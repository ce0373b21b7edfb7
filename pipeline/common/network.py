"""The host's CA bundle, proxies and package index, which are passed on to builds."""

import configparser
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from pipeline.common.errors import ConfigError

PROXIES = (
    *(case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper)),
    "CARGO_HTTP_PROXY",
)
CA_VARIABLES = ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


@dataclass(frozen=True)
class HostNetwork:
    certificates: bytes
    proxies: dict[str, str]
    index: dict[str, str]
    """pip's variables for the package index. They may hold credentials."""
    link_urls: tuple[str, ...]
    link_folders: tuple[Path, ...]

    def without_credentials(self) -> "HostNetwork":
        def bare(urls: str) -> str:
            return re.sub(r"(^|(?<=://))[^/\s]+@", "", urls)

        proxies, index = ({name: bare(url) for name, url in urls.items()} for urls in (self.proxies, self.index))
        return replace(self, proxies=proxies, index=index, link_urls=tuple(map(bare, self.link_urls)))

    def linked_files(self) -> dict[str, Path]:
        return {file.name: file for folder in self.link_folders for file in sorted(folder.iterdir()) if file.is_file()}


def is_remote(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def local_path(location: str) -> Path:
    return Path(unquote(urlparse(location).path) if location.startswith("file:") else location).expanduser()


def _pip_settings() -> dict[str, str]:
    """pip's settings as PIP_* variables: those of its configuration files, overridden by the environment.

    Every run needs them, so pip is not asked: `pip config list` takes 0.6 s, which is more than a whole cached run.
    """
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    user = Path(os.environ.get("XDG_CONFIG_HOME", "~/.config")) / "pip/pip.conf"
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", user, f"{sys.prefix}/pip.conf", chosen]
    parser = configparser.RawConfigParser(strict=False)
    if chosen == os.devnull:  # With that, pip reads no file at all.
        files = []
    for file in map(os.path.expanduser, map(str, files)):
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Their messages quote a line, which may hold a password.
            raise ConfigError(f"{file} must be in UTF-8, with `key = value` lines under a [section]") from None
    settings = {
        f"PIP_{key.upper().replace('-', '_')}": value
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
    return settings | {name: value for name, value in os.environ.items() if value}


def host_network() -> HostNetwork:
    settings = _pip_settings()
    bundles = dict.fromkeys([*(settings.get(name, "") for name in CA_VARIABLES), *_SYSTEM_BUNDLES])
    links = settings.get("PIP_FIND_LINKS", "").split()
    index = {
        name: " ".join(filter(is_remote, settings.get(name, "").split()))
        for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
    } | {name: settings.get(name, "") for name in ("PIP_TRUSTED_HOST", "PIP_NO_INDEX", "PIP_DEFAULT_TIMEOUT")}
    folders = (local_path(link).resolve() for link in links if not is_remote(link))
    return HostNetwork(
        certificates=b"\n".join(Path(bundle).read_bytes() for bundle in bundles if os.path.isfile(bundle)),
        proxies={name: os.environ[name] for name in PROXIES if name in os.environ},
        index={name: value for name, value in index.items() if value},
        link_urls=tuple(filter(is_remote, links)),
        link_folders=tuple(folder for folder in folders if folder.is_dir()),
    )
