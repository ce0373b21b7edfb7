"""NumPy's `lib` and `linalg` tests on a backend that lacks operators, in 4 shards, against an expectations file.

Arguments, such as `--runtime host`, are passed to each run.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import PIPELINE, verdict
from benchmarks.real_suite import CONFIG, SHARDS, run
from pipeline.model.record import StepRecord

FILE = "expected/cpu.toml"
SETTINGS = 'expectations = "expected/{{ device }}.toml"\nenv.PYTEST_PLUGINS = "backend"\n'
BACKEND = """
import numpy

def missing(*arguments, **options):
    raise NotImplementedError("this backend lacks the operator")

numpy.linalg.qr = numpy.linalg.cholesky = numpy.interp = numpy.nanmedian = missing
"""


def side_by_side(folders: list[Path], texts: list[str], shards: list[int], *flags: str) -> list[StepRecord]:
    """Each folder stands for a machine, which gets an expectations file and runs a shard."""

    def one(folder: Path, text: str, shard: int) -> StepRecord:
        (folder / FILE).parent.mkdir(parents=True, exist_ok=True)
        for name, content in {"pipeline.toml": CONFIG + SETTINGS, "backend.py": BACKEND, FILE: text}.items():
            (folder / name).write_text(content)
        return run(folder, "test-cpu", "--shard", f"{shard}/{SHARDS}", "--workers", "1", *flags, *sys.argv[1:])

    with ThreadPoolExecutor(len(folders)) as threads:
        return list(threads.map(one, folders, texts, shards))


def report_fails(folders: list[Path], *flags: str) -> bool:
    runs = [folder / ".pipeline/runs/latest" for folder in folders]
    return subprocess.run([*PIPELINE, "report", *runs, *flags], cwd=folders[0]).returncode != 0


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        shards = list(range(1, SHARDS + 1))
        folders = [Path(name, str(shard)) for shard in shards]
        side_by_side(folders, [""] * SHARDS, shards, "--update-expected")
        wrong = int(report_fails(folders, "--update-expected"))
        text = (folders[0] / FILE).read_text()
        steps = side_by_side(folders, [text] * SHARDS, shards)
        wrong += report_fails(folders)
        shard, step = next(pair for pair in enumerate(steps, 1) if "known-failure" in pair[1].findings.summary)
        known, passes = (next(t.id for t in step.tests if t.verdict == each) for each in ("known-failure", "passed"))
        edits = {
            "tests failed": "".join(line for line in text.splitlines(True) if not line.startswith(f'"{known}" =')),
            "unexpected-pass": text.replace("[failed]\n", f'[failed]\n"{passes}" = "planted"\n'),
            "stale entry": text.replace("[failed]\n", '[failed]\n"test_gone.py::test_gone" = "planted"\n'),
            "and the suite has": text.replace("tests = ", "tests = 1", 1),
        }
        for said, step in zip(edits, side_by_side(folders, [*edits.values()], [shard] * len(edits)), strict=True):
            wrong += step.succeeded or said not in (step.reason or "")
    verdict("runs with the wrong outcome", f"of {2 + len(edits)}", wrong, at_most=0)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
