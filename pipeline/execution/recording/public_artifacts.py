"""Anyone who is signed in to GitHub can download the artifacts of a public repository's workflow."""

import os
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.config.file import Config
from pipeline.storage.files import read_text


class _Repository(msgspec.Struct):
    private: bool = False


class _Event(msgspec.Struct):
    repository: _Repository = msgspec.field(default_factory=_Repository)


def are_public() -> bool:
    """Whether this is a job on GitHub, and its event does not say that the repository is private."""
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return False
    try:
        return not msgspec.json.decode(read_text(Path(path)), type=_Event).repository.private
    except msgspec.DecodeError as error:
        raise ConfigError(f"GITHUB_EVENT_PATH: {path} is not an event of GitHub: {error}") from None


def private_steps(config: Config) -> set[str]:
    """Those that may hand on what a secret has unlocked. Wheels, sdists and test reports are made to be seen."""
    installed = {name for step in config.steps.values() for name in step.installs()}
    return {
        name
        for name, step in config.steps.items()
        if (step.secrets or step.secret_files)
        and not (step.BUILDS or step.RUNS_TESTS or step.CHECKS_FILES or step.PUBLISHES or name in installed)
        and name not in config.ci.may_be_public
    }
