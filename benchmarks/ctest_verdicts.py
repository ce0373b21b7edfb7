"""A ctest step's verdicts and exit code beside plain ctest's, for generated suites. It needs no engine."""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.harness import verdict
from tests.execution.conftest import Runs
from tests.testing.ctest_suites import compare, put_ctest_on_path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=1000, help="how many suites (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first suite (default: 0)")
    arguments = parser.parse_args()
    differing, seen = 0, Counter[str]()
    with pytest.MonkeyPatch.context() as patch:
        put_ctest_on_path(patch)
        print(subprocess.check_output(["ctest", "--version"], text=True).splitlines()[0], flush=True)
        run = Runs(patch)
        for seed in range(arguments.first, arguments.first + arguments.count):
            with tempfile.TemporaryDirectory() as folder:
                differences, verdicts = compare(seed, Path(folder), run)
            differing += bool(differences)
            seen.update(verdicts.values())
            for difference in differences:
                print(difference, flush=True)
    print(f"{seen.total()} tests: " + ", ".join(f"{count} {name}" for name, count in seen.most_common()))
    verdict("suites that differ from plain ctest", f"of {arguments.count}", differing, at_most=0)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
