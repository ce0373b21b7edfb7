"""A pytest step's verdicts and exit code beside plain pytest's, for generated suites. It needs no engine."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.harness import verdict
from tests.testing.beside_plain import Both
from tests.testing.pytest_suites import differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=1000, help="how many suites (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first suite (default: 0)")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no suite after this time")
    arguments = parser.parse_args()
    deadline, suites, tests, differing = time.monotonic() + 60 * arguments.minutes, 0, 0, 0
    while suites < arguments.count and time.monotonic() < deadline:
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            count, found = differences(arguments.first + suites, Both(Path(folder), patch).fill)
        suites, tests, differing = suites + 1, tests + count, differing + bool(found)
        for line in found:
            print(line, flush=True)
    verdict("suites that differ from plain pytest", f"of {suites}, with {tests} tests", differing, at_most=0)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
