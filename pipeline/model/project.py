"""A user's project: its folder and its validated pipeline.toml."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.locations import CONFIG
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    file: str = CONFIG
    """The configuration's name within `root`."""
    copy: Path | None = None
    """A rebased copy, to be read in place of `root`."""
    rebased_onto: str | None = None

    @property
    def tree(self) -> Path:
        """Where the project's files are read."""
        return self.copy or self.root


@contextmanager
def errors_in_file(path: Path) -> Iterator[None]:
    """Prefix the file's path to any configuration error raised in the block."""
    try:
        yield
    except (BadKey, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from None
