"""The user's clone. Only its configuration, never the bundle, says which upstreams, images and devices to trust."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.locations import CONFIG
from pipeline.common.network import is_remote, local_path
from pipeline.model.config.decode import decode
from pipeline.model.config.devices import DeviceDescription
from pipeline.model.config.file import Config
from pipeline.sources.host_git import HostGit
from pipeline.sources.resolve import absolute_url
from pipeline.storage.files import read_text

_MAIN_BRANCHES = ("refs/remotes/origin/HEAD", "refs/remotes/origin/main", "refs/heads/main", "refs/heads/master")


@dataclass(frozen=True)
class Clone:
    root: Path
    """The project's folder."""
    file: str = CONFIG

    @cached_property
    def top(self) -> Path | None:
        found = HostGit(self.root).rev_parse("--show-toplevel", with_exceptions=False)
        return Path(found) if found else None

    @cached_property
    def origin(self) -> str | None:
        url = HostGit(self.root).remote("get-url", "origin", with_exceptions=False)
        return absolute_url(url, self.top) if url and self.top else None

    @cached_property
    def configs(self) -> list[Config]:
        """The working tree's pipeline.toml, then the main branch's, since the first may be missing or invalid."""
        found = []
        for text in filter(None, self._texts()):
            with suppress(ConfigError, tomllib.TOMLDecodeError):
                found.append(decode(tomllib.loads(text.removeprefix("\ufeff"), parse_float=Decimal), Config))
        return found

    def _texts(self) -> Iterator[str | None]:
        with suppress(ConfigError):
            yield read_text(self.root / self.file)
        if self.top:
            for branch in _MAIN_BRANCHES:
                yield HostGit(self.root).cat_file("blob", f"{branch}:./{self.file}", with_exceptions=False)

    def source_urls(self, name: str) -> list[str]:
        urls = (config.sources[name].url for config in self.configs if name in config.sources)
        return list(dict.fromkeys(absolute_url(url, self.root) for url in urls))

    def download_url(self, sha256: str) -> str | None:
        downloads = (download for config in self.configs for download in config.downloads.values())
        url = next((download.url for download in downloads if download.sha256.lower() == sha256), None)
        return url if url is None or is_remote(url) else str(self.root / local_path(url))

    def bases(self) -> set[str]:
        images = (i for config in self.configs for i in (config.image, *(t.image for t in config.targets.values())))
        return {image.base for image in images if image.base}

    def devices(self) -> dict[str, DeviceDescription]:
        return {name: each for config in reversed(self.configs) for name, each in config.devices.items()}

    def registry(self) -> str | None:
        return next((config.ci.registry for config in self.configs if config.ci.registry), None)


def find_clone(given: Path | None, prefix: str = "") -> Clone:
    """`given` is the value of --config. `prefix` is the recorded project's folder within its repository."""
    if given:
        if not (root := given if given.is_dir() else given.parent).is_dir():
            raise ConfigError(f"--config: {root} does not exist")
        return Clone(root.resolve(), CONFIG if given.is_dir() else given.name)
    here = Path.cwd()
    top = Clone(here).top
    if top and prefix and (top / prefix / CONFIG).is_file() and (top / prefix).resolve() == top / prefix:
        return Clone(top / prefix)
    return Clone(next((folder for folder in (here, *here.parents) if (folder / CONFIG).exists()), top or here))
