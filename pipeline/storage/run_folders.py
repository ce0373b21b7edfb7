"""A project's `.pipeline` folder, and the folders of its runs in it."""

import os
import time
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE
from pipeline.common.masking import Masker
from pipeline.model.record import VERSION, Record
from pipeline.storage.files import remove, remove_half_written, write_atomically
from pipeline.storage.locks import locked
from pipeline.storage.redaction import redacted

KEPT = 100
_RECENT = 10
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
        folders = sorted(runs.glob("[0-9]*"))
        for old in folders[:-KEPT]:
            remove(old)
        # A run without a report was killed, or is still going.
        if not all((folder / "report.html").exists() for folder in folders[-_RECENT:] if folder.name != name):
            for folder in (each for pattern in _WRITTEN_BY_RUNS for each in state.glob(pattern)):
                remove_half_written(folder)
    return runs / name


def write_json(path: Path, value: object, masker: Masker) -> None:
    write_atomically(path, encode(value, masker))


def encode(value: object, masker: Masker) -> bytes:
    """A plan or a record, without a secret in its free text or credentials in its URLs."""
    return msgspec.json.format(msgspec.json.encode(redacted(value, masker))) + b"\n"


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
    folder = project / STATE
    if not (folder / ".gitignore").exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
