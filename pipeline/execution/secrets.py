"""Secrets: finding their values, handing them to the steps that name them, and keeping them out of results."""

import mmap
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from pipeline.config.base import Step
from pipeline.errors import ConfigError
from pipeline.execution.workspace import Workspace
from pipeline.locations import ROOT


def _files(step: Step) -> dict[str, Path]:
    return {name: Path(os.environ[name]).resolve() for name in step.secret_files if os.environ.get(name)}


def values(steps: Iterable[Step]) -> list[str]:
    """A secret that is not set is simply absent, as it is for a pull request from a fork."""
    found = []
    for step in steps:
        found += [os.environ.get(name, "") for name in step.secrets]
        found += [file.read_text(errors="replace") for file in _files(step).values() if file.is_file()]
    return [value for value in found if value.strip()]


def hand_over(step: Step, workspace: Workspace) -> None:
    workspace.set({name: os.environ[name] for name in step.secrets if os.environ.get(name)})
    for name, file in _files(step).items():
        if not file.is_file():
            raise ConfigError(f"the secret file that {name} names does not exist")
        workspace.mount(file, f"secrets/{name}")
        workspace.set({name: f"{ROOT}/secrets/{name}"})


def leaking(step: Step, root: Path, found: Mapping[str, os.stat_result]) -> list[str]:
    """Those of the files that hold one of the step's secrets."""
    secrets = [value.strip().encode() for value in values([step])]
    leaks = []
    for path, status in found.items() if secrets else ():
        if stat.S_ISREG(status.st_mode) and status.st_size:
            with (root / path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                leaks += [path] if any(content.find(secret) >= 0 for secret in secrets) else []
    return leaks
