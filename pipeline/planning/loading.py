"""Finding a project, and reading its pipeline.toml."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from msgspec import structs

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import CONFIG, nearest_project
from pipeline.common.progress import Progress
from pipeline.model.config.decode import BadKey, decode
from pipeline.model.config.devices import register_devices
from pipeline.model.config.file import Config
from pipeline.model.config.validate import validate
from pipeline.model.project import Project, errors_in_file
from pipeline.storage.files import read_text
from pipeline.storage.store import Store


def load(path: Path) -> Project:
    """`path` is the configuration file or its folder."""
    path = path / CONFIG if path.is_dir() else path
    if not path.exists():
        raise ConfigError(f"{path} does not exist. `pipeline init` writes one.")
    with errors_in_file(path):
        config = decode(tomllib.loads(read_text(path), parse_float=Decimal), Config)
        register_devices(config.devices, path.parent.resolve())
        config = validate(config)
        for name, step in config.steps.items():
            if (twin := step.trial_of()) and twin not in config.steps:
                raise BadKey(f"steps.{name}.trial", f"unknown step {twin!r}. {suggest(twin, config.steps)}")
            config = structs.replace(config, steps={**config.steps, **step.implied_steps(name, config.steps)})
    return Project(path.parent.resolve(), config, path.name)


def find(given: Path | None = None) -> Project:
    """The given project, or else the nearest one from the current folder upwards."""
    return load(given or nearest_project())


@contextmanager
def rebased(project: Project, onto: str | None, store: Store, progress: Progress) -> Iterator[Project]:
    """The project as --rebase-onto makes it. The base may have changed pipeline.toml too, so that is read again."""
    if not onto:
        yield project
        return
    from pipeline.sources.rebase import rebase

    with store.temporary() as folder:
        copy, base = rebase(project.root, onto, folder, progress)
        yield replace(project, config=load(copy / project.file).config, copy=copy, rebased_onto=base)
