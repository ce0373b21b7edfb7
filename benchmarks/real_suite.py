"""NumPy's `lib` and `linalg` tests under plain pytest, and as a pytest step in 4 shards of 2 workers, in containers."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness import PIPELINE, verdict
from pipeline.model.record import StepRecord
from pipeline.storage.run_folders import read_record
from tests.testing.beside_plain import PLAIN_VERDICTS

SHARDS = 4
CONFIG = """
[image]
pip = ["numpy==2.3.5", "pytest==8.4.2", "hypothesis==6.140.2"]

[steps.plain]
run = '''
export PLAIN_VERDICTS=$PIPELINE_OUT/verdicts.json
python -m pytest -p plain_verdicts -q -m "not slow" --pyargs numpy.lib numpy.linalg || test $? = 1
'''

[steps.test]
kind = "pytest"
args = ["-q", "-m", "not slow", "--pyargs", "numpy.lib", "numpy.linalg"]
workers = 2
"""


def run(folder: Path, session: str, *flags: str) -> StepRecord:
    done = subprocess.run([*PIPELINE, "run", session, *flags], cwd=folder, capture_output=True, text=True)
    step = read_record(folder / ".pipeline/runs/latest/run.json").steps[-1]
    if not step.succeeded and not step.tests:
        sys.exit(f"{session} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    print(session, *flags, f"{step.status} in {step.seconds:.0f} s", step.reason or "", flush=True)
    return step


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pipeline.toml").write_text(CONFIG)
        (folder / "plain_verdicts.py").write_text(PLAIN_VERDICTS)
        run(folder, "plain-cpu")
        plain = json.loads((folder / ".pipeline/out/cpu/plain/verdicts.json").read_text())
        shards = [run(folder, "test-cpu", "--shard", f"{index + 1}/{SHARDS}") for index in range(SHARDS)]
    ours = Counter((test.id, test.verdict) for shard in shards for test in shard.tests)
    theirs = Counter(plain.items())
    differing = sorted({test for test, _ in (ours - theirs) + (theirs - ours)})
    for test in differing[:50]:
        print(f"{test}: {[found for each, found in ours if each == test]}, and under plain pytest {plain.get(test)}")
    print(", ".join(f"{count} {name}" for name, count in Counter(plain.values()).most_common()))
    verdict("tests whose verdict differs from plain pytest's", f"of {len(plain)}", len(differing), at_most=0)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
