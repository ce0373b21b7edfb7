"""A user's project: its folder and its validated pipeline.toml."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from pipeline.config.decode import BadKey, decode
from pipeline.config.model import Config
from pipeline.config.validate import validate
from pipeline.errors import ConfigError
from pipeline.locations import STATE

CONFIG = "pipeline.toml"
_LARGEST_TEXT = 16 << 20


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

    def state(self) -> Path:
        """The folder `.pipeline`, made on first use."""
        folder = self.root / STATE
        if not (folder / ".gitignore").exists():
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder


def read_text(path: Path) -> str:
    """A file that a user wrote, without a BOM and with plain line ends."""
    try:
        if path.stat().st_size > _LARGEST_TEXT:
            raise ConfigError(f"{path} is larger than {_LARGEST_TEXT >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name before any fault of a key."""
    try:
        yield
    except (BadKey, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def load(path: Path) -> Project:
    """`path` is the configuration file or its folder."""
    path = path / CONFIG if path.is_dir() else path
    if not path.exists():
        raise ConfigError(f"{path} does not exist. `pipeline init` writes one.")
    with blaming(path):
        config = validate(decode(tomllib.loads(read_text(path), parse_float=Decimal), Config))
    return Project(path.parent.resolve(), config, path.name)


def find(given: Path | None = None) -> Project:
    """The given project, or else the nearest one from the current folder upwards."""
    here = Path.cwd()
    return load(given or next((folder for folder in (here, *here.parents) if (folder / CONFIG).exists()), here))
