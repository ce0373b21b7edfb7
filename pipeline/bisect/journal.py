"""The trials of an unfinished bisection, kept on disk so that the same command resumes it."""

import os
from pathlib import Path

import msgspec

from pipeline.bisect.trials import Trial
from pipeline.common.errors import ConfigError
from pipeline.storage.files import write_atomically


class Journal(msgspec.Struct):
    seed: int = msgspec.field(default_factory=lambda: int.from_bytes(os.urandom(3)) + 1)
    """Every probe shuffles its tests in the same way."""
    pins: dict[str, str] = {}
    """The commits of the sources that are not bisected, by a hash of their URL and ref."""
    trials: list[Trial] = []

    @classmethod
    def read(cls, file: Path) -> "Journal":
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls) if file.exists() else cls()
        except msgspec.DecodeError as error:
            raise ConfigError(f"{file} is damaged ({error}). Add --restart to begin again.") from None

    def add(self, trial: Trial, file: Path) -> None:
        self.trials.append(trial)
        write_atomically(file, msgspec.json.encode(self))
