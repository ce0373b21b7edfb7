"""The long form of tests/execution/test_differential.py: do the caches ever give another result than a clean run?"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.harness import PIPELINE, measure, verdict
from pipeline.execution.runner import run_project
from pipeline.model.flags import Flags
from pipeline.model.record import StepRecord
from pipeline.planning.loading import load
from pipeline.reports.base import Reporter
from tests.execution.conftest import Runs
from tests.support.differential import SHAPES, WITHOUT_FIX, compare
from tests.support.projects import Project
from tests.support.s3 import s3_server

EDITS_PER_SEED = 50
SHAPE_BY_SEED = ("whole", "build", *("source", "build", "project", "build") * 4, "source", "build")


def in_containers(project: Project, session: str, **flags: object) -> dict[str, StepRecord]:
    os.environ["PIPELINE_CACHE_DIR"] = str(project.cache)
    record = run_project(load(project.root), [session], Flags(**flags), Reporter()).record  # type: ignore[arg-type]
    assert not record.reason, record.reason
    return {step.name: step for step in record.steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help=f"the first one. Each makes {EDITS_PER_SEED} edits")
    parser.add_argument("--shape", choices=sorted(SHAPES), help="the form of the project (default: each in turn)")
    parser.add_argument("--engine", action="store_true", help="run the steps in containers, and not on the host")
    parser.add_argument("--remote", action="store_true", help="also push to an S3 server, and compare a second machine")
    parser.add_argument("--without", choices=sorted(WITHOUT_FIX), help="take a fix out, and stop at the first fault")
    arguments = parser.parse_args()
    os.environ["PIPELINE_REMOTE_CACHE"] = "off"  # The user's own must not supply the results that we compare with.
    if arguments.engine:
        measure([*PIPELINE, "setup", "--bootstrap"])
    run = in_containers if arguments.engine else Runs(pytest.MonkeyPatch())
    totals, done, wrong, began = Counter[str](), 0, 0, time.monotonic()
    with ExitStack() as stack:
        if arguments.without:
            stack.enter_context(WITHOUT_FIX[arguments.without]())
        s3 = arguments.remote and stack.enter_context(s3_server(stack.enter_context(tempfile.TemporaryDirectory())))
        for seed, start in enumerate(range(0, arguments.edits, EDITS_PER_SEED), arguments.seed):
            shape = arguments.shape or SHAPE_BY_SEED[seed % len(SHAPE_BY_SEED)]
            edits = random.Random(seed).choices(SHAPES[shape].edits, k=min(EDITS_PER_SEED, arguments.edits - start))
            with tempfile.TemporaryDirectory() as folder:
                for counts, faults in compare(Path(folder), run, shape, seed, edits, s3 and s3.env(str(seed))):
                    totals, done, wrong = totals + counts, done + 1, wrong + len(faults)
                    print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
                    if faults and arguments.without:
                        sys.exit(f"found after {done} edits")
            print(f"seed {seed} ({shape}): {done} edits in {time.monotonic() - began:.0f} s", flush=True)
    for what, count in sorted(totals.items()):
        print(f"{count:6} {what}")
    verdict("results that differ from a run with an empty cache", f"after {done} edits", wrong, at_most=0)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
