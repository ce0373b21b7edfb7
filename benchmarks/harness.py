"""Measuring whole processes, and printing a target beside what was measured."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support import meter

PIPELINE = [sys.executable, "-P", "-m", "pipeline"]
NOX = [sys.executable, "-P", "-m", "nox"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    output: str


def measure(command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Measured:
    """Run a command once. It must pass."""
    environment = {**os.environ, **(env or {})}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        figures = subprocess.check_output(
            [*meter.COMMAND, *command], cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stderr=log
        )
        status, seconds, megabytes = map(float, figures.split())
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-4000:]}")
    return Measured(seconds, megabytes, output)


def medians(*contenders: Callable[[], Measured], rounds: int = 5) -> list[float]:
    """The median seconds of each. They take turns, so that a busy spell hits all alike."""
    results = [[contender().seconds for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def verdict(
    what: str, figures: str, value: float, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"{what}: {figures}: {value:.3g} (target: {target}) {'met' if met else 'MISSED'}", flush=True)
