"""A project's `.pipeline` folder, and the folders of its runs in it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE, STATE_VARIABLE
from pipeline.model.record import VERSION, Record
from pipeline.storage import ownership
from pipeline.storage.files import remove_half_written
from pipeline.storage.locks import locked, locked_if_free

KEPT = 100
_RECENT = 10
_IN_A_RUN_FOLDER = (
    "run.json",
    "plan.json",
    "junit.xml",
    "report.html",
    "repro.tar.gz",
    "logs",
    "results",
    "builds",
    ".*.tmp",
)
"""For the folder of a run that was killed before it could list its files."""
_WRITTEN_BY_RUNS = ("*/", "*/*/", "work/*/*/", "work/*/*/*/")


def new_run_folder(state: Path) -> Path:
    """Create a run's folder, whose name is the run's id, and delete the oldest ones. Ids sort by time."""
    runs = state / "runs"
    seconds, fraction = divmod(time.time(), 1)
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(seconds))}-{int(fraction * 256):02x}{os.urandom(2).hex()}"
    (runs / name / "logs").mkdir(parents=True)
    link = runs / name / "latest"
    link.symlink_to(name)
    link.replace(runs / "latest")
    with locked(state / "locks/runs"):
        folders = run_folders(state)
        for old in folders[:-KEPT]:
            remove_run_folder(old)
        # A run without a report was killed, or is still going.
        if not all((folder / "report.html").exists() for folder in folders[-_RECENT:] if folder.name != name):
            for folder in (each for pattern in _WRITTEN_BY_RUNS for each in state.glob(pattern)):
                remove_half_written(folder)
    return runs / name


def run_folders(state: Path) -> list[Path]:
    """The oldest first."""
    return [folder for folder in sorted(state.glob("runs/[0-9]*")) if os.path.isdir(f"{folder}/logs")]


@contextmanager
def in_progress(folder: Path) -> Iterator[None]:
    """Keep a run's folder from being removed. Afterwards, note which files the run left there."""
    with locked(folder / ownership.SEAL):
        try:
            yield
        finally:
            with suppress(OSError):
                ownership.seal(folder)


def remove_run_folder(folder: Path) -> None:
    """Unless its run is still going."""
    with locked_if_free(folder / ownership.SEAL) as has_ended:
        pass  # NFS cannot remove a folder that holds an open file.
    if has_ended:
        ownership.remove_sealed(folder, folder.parents[1], unsealed=_IN_A_RUN_FOLDER)


def remove_all_runs(state: Path) -> None:
    for folder in run_folders(state):
        remove_run_folder(folder)
    if (state / "runs/latest").is_symlink():
        (state / "runs/latest").unlink()
    with suppress(OSError):
        (state / "runs").rmdir()


def read_record(path: Path) -> Record:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"{path} is not a readable run record: {error}") from None
    if record.version > VERSION:
        raise ConfigError(f"{path} has format version {record.version}. Upgrade nox-pipeline to read it.")
    return record


def state_folder(project: Path) -> Path:
    """The project's `.pipeline`, made on first use."""
    folder = Path(os.environ.get(STATE_VARIABLE) or project / STATE).absolute()
    if not (folder / ".gitignore").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
