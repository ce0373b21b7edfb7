"""Finding the runs that `pipeline report` was given. None is left out, however early it ended."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE
from pipeline.model.plan import Plan
from pipeline.model.record import Record
from pipeline.storage.run_folders import read_record

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


@dataclass
class StoredRun:
    folder: Path
    record: Record
    plan: Plan | None
    """None if the run was killed, or failed in planning."""

    @property
    def passed(self) -> bool:
        return not self.record.exit_code and self.record.status in ("passed", "cached", "skipped")


def find_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """A path is a run's folder, its run.json, or a folder with runs somewhere below it."""
    runs: list[StoredRun] = []
    for path in paths:
        try:
            folders = {folder.resolve() for folder in _run_folders(path)} if path.is_dir() else set()
        except OSError as error:
            raise ConfigError(f"{error.filename} cannot be searched for runs: {error.strerror}") from None
        if not (folders or path.is_file()):
            raise ConfigError(f"{path} holds no run. A run's folder is {STATE}/runs/<id>, and has run.json.")
        runs += map(_read, [folder / "run.json" for folder in sorted(folders)] or [path])
    return runs


def _run_folders(folder: Path, *, search: bool = True) -> Iterator[Path]:
    """A link is followed only if it leads straight to a run. A run's results may hold any file, and are passed over."""
    names = os.listdir(folder)
    if is_run := _is_run(folder):
        yield folder
    for below in (folder / name for name in names if search and not (is_run and name == "results")):
        if below.is_dir():
            yield from _run_folders(below, search=not below.is_symlink())


def _is_run(folder: Path) -> bool:
    if _RUN_ID.fullmatch(folder.resolve().name):
        return True
    if not (folder / "run.json").is_file():
        return False
    if (folder / "plan.json").exists():
        return True
    try:
        msgspec.json.decode((folder / "run.json").read_bytes(), type=Record)
    except msgspec.DecodeError as error:
        return not isinstance(error, msgspec.ValidationError)  # Valid JSON of another shape is another program's.
    return True


def _read(file: Path) -> StoredRun:
    folder, plan = file.parent, file.with_name("plan.json")
    if not file.exists():
        record = Record(id=folder.name, status="error", exit_code=3, reason="it has no run.json")
        return StoredRun(folder, record, None)
    run = StoredRun(folder, read_record(file), None)
    if plan.exists() or run.passed:
        try:
            run.plan = msgspec.json.decode(plan.read_bytes(), type=Plan)
        except (OSError, msgspec.DecodeError) as error:
            raise ConfigError(f"{plan} is not a readable plan: {error}") from None
    return run
