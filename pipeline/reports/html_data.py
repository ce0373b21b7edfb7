"""The timeline, shard balance, plots, compiles and logs that report.html shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from pipeline.common.ansi import strip_ansi
from pipeline.common.errors import WorkFailed
from pipeline.model.build_record import BuildRecord, Compile
from pipeline.model.history import History
from pipeline.model.record import Record, StepRecord
from pipeline.storage.files import open_inside

_LOG_HEAD, _LOG_TAIL = 8 << 10, 56 << 10
_MOST_BARS = 200


@dataclass(frozen=True)
class ReportedRun:
    """One run behind a report. A merged report has one for each CI job."""

    record: Record
    folder: Path
    name: str = ""


@dataclass(frozen=True)
class Bar:
    start: float
    seconds: float
    status: str


@dataclass(frozen=True)
class Lane:
    name: str
    bars: list[Bar]
    is_worker: bool = False

    @property
    def seconds(self) -> float:
        return sum(bar.seconds for bar in self.bars)


@dataclass(frozen=True)
class Workload:
    """How many tests one shard or worker ran, and for how long."""

    name: str
    tests: int
    seconds: float


@dataclass(frozen=True)
class Plot:
    """The time of a step or a test over the commits."""

    step: str
    test: str
    history: History

    @property
    def points(self) -> list[tuple[float, float, str, float]]:
        """Each commit's x and y, as percentages from the top left, with its hash and seconds. The axis starts at 0."""
        times = self.history.times
        longest = max(0.001, *(seconds for _, seconds in times))
        return [
            (round(100 * index / (len(times) - 1), 1), round(100 - 100 * seconds / longest, 1), commit, seconds)
            for index, (commit, seconds) in enumerate(times)
        ]


def plots(record: Record) -> list[Plot]:
    """Slowdowns come first."""
    found = [Plot(str(step.id), test, each) for step in record.steps for test, each in sorted(step.history.items())]
    return sorted((plot for plot in found if plot.history.times[1:]), key=lambda plot: not plot.history.slowdown)


def timeline(parts: Sequence[ReportedRun]) -> list[tuple[ReportedRun, list[Lane]]]:
    began = [datetime.fromisoformat(part.record.started).timestamp() if part.record.started else 0 for part in parts]
    ordered = sorted(zip(began, parts, strict=True), key=lambda pair: pair[0])
    return [(part, list(_lanes(part.record, start - min(began)))) for start, part in ordered]


def _lanes(record: Record, offset: float) -> Iterator[Lane]:
    for step in sorted(record.steps, key=lambda step: step.started):
        if step.status == "skipped" or not step.seconds:
            continue
        yield Lane(str(step.id), [Bar(offset + step.started, step.seconds, step.status)])
        workers = defaultdict[int, list[Bar]](list)
        if step.findings.tests is None or step.status == "cached":
            continue
        for process in step.findings.tests.processes:
            status = "passed" if process.exit_code in (0, 5) else "failed"
            workers[process.worker].append(Bar(offset + step.started + process.started, process.seconds, status))
        yield from (Lane(f"worker {number}", bars[:_MOST_BARS], True) for number, bars in sorted(workers.items()))


def balance(parts: Sequence[ReportedRun]) -> dict[str, list[Workload]]:
    """By step: the test time of each shard or, where there is only one, of each worker."""
    suites = defaultdict[str, list[StepRecord]](list)
    for step in (step for part in parts for step in part.record.steps if step.findings.tests):
        suites[str(step.id)].append(step)
    found = {step_id: list(_shares(steps)) for step_id, steps in suites.items()}
    return {step_id: shares for step_id, shares in found.items() if len(shares) > 1}


def _shares(steps: list[StepRecord]) -> Iterator[Workload]:
    suites = sorted(filter(None, (step.findings.tests for step in steps)), key=lambda suite: suite.shard)
    groups = defaultdict[str, list[float]](list)
    for suite in suites:
        own = [test for test in suite.tests if test.attempts and test.script is None]
        if len(suites) > 1:
            groups["shard {}/{}".format(*suite.shard)] += [test.seconds for test in own]
            continue
        for test in own:
            if (index := test.attempts[0].process) < len(suite.processes) and test.seconds:
                groups[f"worker {suite.processes[index].worker}"].append(test.seconds)
    for name in sorted(groups, key=lambda name: (len(name), name)):
        yield Workload(name, len(groups[name]), sum(groups[name]))


def compiles(parts: Sequence[ReportedRun]) -> Iterator[tuple[StepRecord, Compile]]:
    """Of the steps that ran, from their build records."""
    for part in parts:
        for step in (step for step in part.record.steps if step.build and step.status != "cached"):
            path = part.folder / "builds" / f"{step.id}.json"
            with suppress(OSError, WorkFailed, msgspec.DecodeError), open_inside(part.folder, path) as file:
                yield from ((step, each) for each in msgspec.json.decode(file.read(), type=BuildRecord).compiles)


def read_log(part: ReportedRun, step: StepRecord) -> str:
    """The start and the end of a step's log."""
    try:
        with open_inside(part.folder, part.folder / (step.log or "")) as file:
            head, left_out = file.read(_LOG_HEAD), file.seek(0, 2) - _LOG_HEAD - _LOG_TAIL
            file.seek(len(head) + max(left_out, 0))
            gap = f"\n[{left_out:,} bytes left out: see {step.log}]\n".encode() if left_out > 0 else b""
            return strip_ansi((head + gap + file.read(_LOG_TAIL)).decode(errors="replace"))
    except (OSError, WorkFailed):
        return ""
