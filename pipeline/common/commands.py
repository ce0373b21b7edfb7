"""The commands that messages tell the user to run. Pasted into the same shell, each acts on the same project."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.common.locations import CONFIG, nearest_project

_config: Path | None = None


@contextmanager
def naming_project(config: Path | None) -> Iterator[None]:
    """`config` is the value of --config. Commands in the block repeat it, unless the project is found without it."""
    global _config
    if config is not None:
        file = (config / CONFIG if config.is_dir() else config).absolute()
        file = file.parent.resolve() / file.name
        if file != nearest_project() / CONFIG:
            _config = file.parent if file.name == CONFIG else file
    try:
        yield
    finally:
        _config = None


def command(*words: str, in_any_clone: bool = False) -> str:
    """Such as `pipeline lock`. With `in_any_clone`, the command finds the project's folder by itself."""
    if _config is None or (in_any_clone and _config.is_dir()):
        return shlex.join(["pipeline", *words])
    path = _config.relative_to(Path.cwd()) if _config.is_relative_to(Path.cwd()) else _config
    return shlex.join(["pipeline", *words, "--config", str(path)])
