"""Runs one script, and copies its JUnit and LCOV files to where the host can read them.

The globs are expanded here because they may pass through links that only the container can follow, as Bazel's do.
Usage: testing_script.py FOLDER, where FOLDER/script.json has "run" and "globs". It writes FOLDER/matches.json.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def expand(pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.glob(os.path.expandvars(pattern), recursive=True)))


def stamp(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_ctime_ns


def forget_stale(patterns: list[str]) -> set[tuple[int, int, int]]:
    """Delete an earlier run's files, and return the stamps of those that cannot be deleted, to ignore them.

    Deleting them also makes a tool that caches its results write them again.
    """
    root = os.path.realpath(os.environ["PIPELINE_ROOT"]) + os.sep
    for pattern in patterns:
        for path in expand(pattern):
            if os.path.realpath(path).startswith(root):
                with contextlib.suppress(OSError):
                    os.unlink(path)
    return {stamp(path) for pattern in patterns for path in expand(pattern)}


def main(folder: Path) -> int:
    script = json.loads((folder / "script.json").read_bytes())
    stale = forget_stale(script["globs"])
    code = subprocess.call(["bash", "-euo", "pipefail", "-c", script["run"]])
    copies: dict[tuple[int, int, int], str] = {}
    matches: dict[str, dict[str, str]] = {}
    for pattern in script["globs"]:
        matches[pattern] = {}
        for path in expand(pattern):
            if stamp(path) not in stale:
                copy = copies.setdefault(stamp(path), f"reported-{len(copies)}")
                shutil.copyfile(path, folder / copy)
                matches[pattern][copy] = path.encode(errors="replace").decode()
    (folder / "matches.json").write_text(json.dumps(matches))
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
