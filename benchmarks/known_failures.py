"""NumPy's `lib` and `linalg` tests on a backend that lacks operators, in 4 shards, against an expectations file."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, verdict
from benchmarks.real_suite import CONFIG, SHARDS, run

SETTINGS = 'expectations = "expected/{{ device }}.toml"\nenv.PYTEST_PLUGINS = "backend"\n'
BACKEND = """
import numpy

def missing(*arguments, **options):
    raise NotImplementedError("this backend lacks the operator")

numpy.linalg.qr = numpy.linalg.cholesky = numpy.interp = numpy.nanmedian = missing
"""


def merged(folder: Path, *flags: str) -> int:
    """Runs the shards, and returns the exit code of `pipeline report`."""
    runs = []
    for index in range(SHARDS):
        run(folder, "test-cpu", "--shard", f"{index + 1}/{SHARDS}", *flags)
        runs.append((folder / ".pipeline/runs/latest").resolve())
    return subprocess.run([*PIPELINE, "report", *runs, *flags], cwd=folder).returncode


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pipeline.toml").write_text(CONFIG + SETTINGS)
        (folder / "backend.py").write_text(BACKEND)
        wrong = int(merged(folder, "--update-expected") != 0) + int(merged(folder) != 0)
        file, shard = folder / "expected/cpu.toml", ("--shard", f"1/{SHARDS}")
        text, tests = file.read_text(), run(folder, "test-cpu", *shard).tests
        known, passes = (next(t.id for t in tests if t.verdict == each) for each in ("known-failure", "passed"))
        edits = {
            "tests failed": "".join(line for line in text.splitlines(True) if not line.startswith(f'"{known}" =')),
            "unexpected-pass": text.replace("[failed]\n", f'[failed]\n"{passes}" = "planted"\n'),
            "stale entry": text.replace("[failed]\n", '[failed]\n"test_gone.py::test_gone" = "planted"\n'),
            "and the suite has": text.replace("tests = ", "tests = 1", 1),
        }
        for said, edited in edits.items():
            file.write_text(edited)
            step = run(folder, "test-cpu", *shard)
            wrong += step.succeeded or said not in (step.reason or "")
    verdict("runs with the wrong outcome", f"of {2 + len(edits)}", wrong, at_most=0)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
