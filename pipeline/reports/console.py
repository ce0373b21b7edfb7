"""A run as plain lines, for a pipe or a CI log."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from threading import Lock

from pipeline.common.wording import first_few
from pipeline.model.history import WHOLE_STEP
from pipeline.model.record import Record, StepRecord
from pipeline.reports.base import Reporter

_VERIFIED = {
    "same": "same as the cached result",
    "different": "differs from the cached result",
    "nothing cached": "no cached result to compare with",
}
_REMOTE = {"fetched": "from the remote cache", "pushed": "pushed to the remote cache", "failed": "remote cache failed"}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{seconds:.1f}s" if minutes < 1 else f"{minutes}m{rest:02}s"


def remarks(step: StepRecord) -> str:
    """A step's remarks in the table at the end of a run."""
    parts = [step.findings.summary]
    if step.build:
        parts.append(step.build)
    if step.verified:
        parts.append(_VERIFIED[step.verified])
    if step.remote:
        parts.append(_REMOTE[step.remote])
    if step.ccache:
        hits, total = step.ccache[0], sum(step.ccache)
        parts.append(f"ccache {hits}/{total} hits ({hits / total:.0%})")
    if step.reason and step.status in ("skipped", "cancelled"):
        parts.append(step.reason)
    return "; ".join(filter(None, parts))


def failures_by_history(step: StepRecord) -> Iterator[str]:
    """A line for each thing that the history says about the step's failures, such as that they are new."""
    groups = defaultdict[str, list[str]](list)
    for test in [test.id for test in step.tests if test.fails_step] or [WHOLE_STEP]:
        if said := step.history_of_failure(test):
            groups[said].append(test)
    for said, tests in sorted(groups.items(), key=lambda group: not group[0].startswith("new")):
        yield said if tests == [WHOLE_STEP] else f"{first_few(tests)}: {said}"


def prefixed(prefix: str, text: str) -> str:
    return prefix + text[:-1].replace("\n", f"\n{prefix}") + "\n"


def conclusion(record: Record, folder: Path) -> Iterator[str]:
    """What follows the table: the cause of each failure, and the verdict."""
    for step in record.steps:
        if step.failed:
            yield f"{step.id} {'failed' if step.status == 'failed' else 'could not run'}: {step.reason}"
            yield from (f"  {line}" for line in failures_by_history(step))
            if step.log:
                yield f"  log: {shown(folder / step.log)}"
    if record.reason:
        yield f"error: {record.reason}"
    if record.replay:
        yield f"to replay: {record.replay}"
    skipped = sum(step.status == "skipped" for step in record.steps)
    caveats = f", {skipped} skipped" if skipped else ""
    if isolation := record.isolation_caveat():
        caveats += f", {isolation}"
    yield f"{' '.join(record.sessions)}: {record.status} in {duration(record.seconds)}{caveats} ({shown(folder)})"


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class PlainConsole(Reporter):
    def __init__(self) -> None:
        self._lock = Lock()

    def write(self, text: str) -> None:
        with self._lock:
            try:
                sys.stdout.write(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
                sys.stdout.flush()
            except OSError:  # The pipe was closed, as by `head`. The run continues, and still writes its log files.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def note(self, text: str) -> None:
        self.write(f"{text}\n")

    def output(self, task: str, text: str) -> None:
        self.write(prefixed(f"[{task}] ", text))

    def finished(self, step: StepRecord) -> None:
        if step.status in ("passed", "failed", "error"):
            self.write(f"[{step.id}] {step.status} in {duration(step.seconds)}\n")

    def ended(self, record: Record, folder: Path) -> None:
        width = max((len(str(step.id)) for step in record.steps), default=0)
        rows = [f"{s.id!s:{width}}  {s.status:9} {duration(s.seconds):>7}  {remarks(s)}".rstrip() for s in record.steps]
        warnings = [f"warning: {line}" for line in record.lost_tests()]
        self.write("\n".join(["", *warnings, *rows, "", *conclusion(record, folder), ""]))
