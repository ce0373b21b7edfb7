"""Finding a project, and reading its pipeline.toml."""

import tomllib
from decimal import Decimal
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.model.config.decode import decode
from pipeline.model.config.file import Config
from pipeline.model.config.validate import validate
from pipeline.model.project import CONFIG, Project, blaming
from pipeline.storage.files import read_text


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
