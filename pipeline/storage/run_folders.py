"""A project's `.pipeline` folder, and the folders of its runs in it."""

import os
import time
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE
from pipeline.common.masking import Masker
from pipeline.model.record import VERSION, Record
from pipeline.storage.files import remove, write_atomically
from pipeline.storage.locks import locked
from pipeline.storage.redaction import redacted

KEPT = 100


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
        for old in sorted(runs.glob("[0-9]*"))[:-KEPT]:
            remove(old)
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
