"""Turns the raw data of a step's test processes into `python.info` and `gcov.info`, both LCOV.

Usage: testing_coverage.py DATA_FOLDER FOLDER_WITH_GCNO_FILES...
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Iterator


def python_report(data: Path) -> None:
    """The project's own settings say which lines and files are left out."""
    report = data / "python.info"
    report.touch()
    if not any((data / "python").iterdir()):
        if (data / "python-failed").exists():
            sys.exit('coverage.py does not start on this Python. Add "coverage" to `pip` under [image].')
        return
    sys.path.append(str(data / "host-coverage"))
    import coverage

    combined = coverage.Coverage(data_file=str(data / "combined"), config_file=False)
    combined.combine([str(part) for part in (data / "python").iterdir() if not part.name.endswith("-journal")])
    combined.save()
    if combined.get_data().measured_files():
        reader = coverage.Coverage(data_file=str(data / "combined"))
        reader.set_option("run:relative_files", False)
        reader.set_option("paths", {})
        reader.set_option("report:include", [])
        reader.set_option("report:omit", reader.get_option("report:omit") or reader.get_option("run:omit"))
        reader.load()
        reader.lcov_report(outfile=str(report), ignore_errors=True)


def identity(path: Path) -> tuple[str, bytes]:
    """A .gcno file and its .gcda file have the same name and stamp, whichever folders they are in."""
    with open(path, "rb") as file:
        return path.stem, file.read(12)[8:]


def gcov_report(data: Path, builds: list[str]) -> None:
    notes = {identity(path): path for build in builds for path in Path(build).rglob("*.gcno")}
    counts = {identity(path): path for path in (data / "gcda").rglob("*.gcda")}
    orphans = sorted(path.name for key, path in counts.items() if key not in notes)
    if orphans and not notes:
        sys.exit(
            f"The tests ran code built with --coverage ({orphans[0]}), but no needed step has its .gcno files among "
            "its results. Copy them to $PIPELINE_OUT in the step that builds."
        )
    with open(data / "gcov.info", "w", encoding="utf-8") as report:
        for key, path in notes.items():
            report.writelines(f"{line}\n" for line in records(run_gcov(data / "pair", path, counts.get(key))))


def run_gcov(folder: Path, notes: Path, counts: Path | None) -> dict[str, Any]:
    """Without counts, gcov reports every line as not run."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "unit.gcno").symlink_to(notes)
    if counts:
        (folder / "unit.gcda").symlink_to(counts)
    gcov = shlex.split(os.environ.get("GCOV", "gcov"))
    done = subprocess.run([*gcov, "--json-format", "--stdout", "-b", "unit.gcno"], cwd=folder, capture_output=True)
    if done.returncode:
        sys.exit(f"gcov cannot read {notes}. Set GCOV to that of your GCC.\n{done.stderr.decode(errors='replace')}")
    return dict(json.loads(done.stdout or "{}"))


def records(unit: dict[str, Any]) -> Iterator[str]:
    folder = unit.get("current_working_directory", "").replace("/proc/self/cwd", "")  # Bazel's name for the workdir.
    for file in unit.get("files", ()):
        yield "SF:" + os.path.join(folder, file["file"])
        blocks: Counter[int] = Counter()  # A template's line comes once for each instantiation.
        for line in file["lines"]:
            number = line["line_number"]
            yield f"DA:{number},{line['count']}"
            for index, branch in enumerate(line["branches"]):
                if not branch["throw"]:
                    yield f"BRDA:{number},{blocks[number]},{index},{branch['count']}"
            blocks[number] += 1


if __name__ == "__main__":
    python_report(Path(sys.argv[1]))
    gcov_report(Path(sys.argv[1]), sys.argv[2:])
