"""The folder that --export names. Its `run/run.json` says that the run did not end, until all else is written."""

import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.storage import ownership

RESULTS = "results.tar"
_RECORD = "run.json"
_FOR_THE_GATE = (
    *(_RECORD, "plan.json", "junit.xml", "report.html", "repro.tar.gz", "logs/*.log"),
    *("results/*/*/coverage/lcov.info", "results/*/*/coverage/sources.json"),
    *("results/*/coverage/lcov.info", "results/*/coverage/sources.json"),
)
_OWN_NAME = re.compile(r"run|results\.tar(\.~\d+~)?|\.+results\.tar\..*")
"""With backups, and with what a killed run leaves."""


def check(folder: Path) -> None:
    """An export is uploaded as a whole, so it shares its folder with nothing else."""
    is_ours = folder.is_dir() and all(_OWN_NAME.fullmatch(child.name) for child in folder.iterdir())
    if folder.exists() and not (is_ours and (any(folder.glob(f"run/*{_RECORD}*")) or not any(folder.glob("run/*")))):
        raise ConfigError(f"--export: {folder} holds other files. Name a new or an empty folder.")


def begin(run_folder: Path, folder: Path, imports: Sequence[Path]) -> None:
    """Withdraw the last export, which would pass for this run's if the run were killed."""
    ownership.copy_file(run_folder / _RECORD, folder / "run" / _RECORD)
    ownership.remove_files(folder / "run", _FOR_THE_GATE, keep=[_RECORD])
    if not any((folder / RESULTS).resolve().is_relative_to(path.resolve()) for path in imports):
        ownership.remove_file(folder / RESULTS)


def finish(run_folder: Path, folder: Path) -> None:
    """Only what the gate reads. A CI artifact loses links and refuses some names, so the rest goes in the archive."""
    for file in (file for glob in reversed(_FOR_THE_GATE) for file in run_folder.glob(glob)):
        if file.is_file() and file.resolve().is_relative_to(run_folder.resolve()):
            ownership.copy_file(file, folder / "run" / file.relative_to(run_folder))
