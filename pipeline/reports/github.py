"""A run in GitHub Actions: log groups, annotations and the step's summary."""

import html
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import RLock

import msgspec

from pipeline.common.ansi import strip_ansi
from pipeline.model.plan import Plan
from pipeline.model.record import Record, StepRecord
from pipeline.reports.annotations import annotate, escaped
from pipeline.reports.console import PlainConsole, duration, failures_by_history, remarks

_LARGEST_SUMMARY = 1 << 20
_MOST_TESTS = 30


class GitHubConsole(PlainConsole):
    """Log groups cannot overlap, so one task's output is shown live while that of the others is buffered.

    GitHub obeys workflow commands in any output. They are turned off, except around the lines that we write.
    """

    def __init__(self) -> None:
        super().__init__()
        self._token = os.urandom(16).hex()
        self._turns = RLock()
        self._live: str | None = None
        self._waiting: dict[str, SpooledTemporaryFile[str]] = {}
        self._finished: dict[str, StepRecord] = {}
        self.write(f"::stop-commands::{self._token}\n")

    def _command(self, line: str) -> None:
        self.write(f"::{self._token}::\n{line}\n::stop-commands::{self._token}\n")

    def output(self, task: str, text: str) -> None:
        with self._turns:
            if task == self._live:
                return self.write(text)
            if task not in self._waiting:
                self._waiting[task] = SpooledTemporaryFile(1 << 20, "w+", encoding="utf-8", errors="replace")  # noqa: SIM115
            self._waiting[task].write(text)
            self._take_turns()

    def finished(self, step: StepRecord) -> None:
        with self._turns:
            self._finished[str(step.id)] = step
            self._take_turns()

    def _take_turns(self) -> None:
        while self._live in self._finished or (self._live is None and self._waiting):
            if self._live is not None:
                self._command("::endgroup::")
                super().finished(self._finished[self._live])
                self._live = None
                continue
            self._live = min(self._waiting, key=lambda task: task not in self._finished)
            self._command(f"::group::{escaped(self._live)}")
            with self._waiting.pop(self._live) as held:
                held.seek(0)
                while text := held.read(1 << 16):
                    self.write(text)

    def ended(self, record: Record, folder: Path) -> None:
        super().ended(record, folder)
        plan = None
        with suppress(OSError):
            plan = msgspec.json.decode((folder / "plan.json").read_bytes(), type=Plan)
        self.write(f"::{self._token}::\n" + "".join(f"{each}\n" for each in annotate(record, plan, folder)))
        summarise(record, [record.replay] if record.replay else [])


def summarise(record: Record, replays: Sequence[str]) -> None:
    """Append to the job summary, leaving out blocks that do not fit: GitHub discards a summary that is too large."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "ab") as file:
            for block in _blocks(record, replays):
                if file.tell() + len(data := f"{block}\n\n".encode(errors="replace")) <= _LARGEST_SUMMARY:
                    file.write(data)


def _tag(name: str, text: str, longest: int = 4000) -> str:
    """On one line, because a blank one would end the HTML and have the rest read as Markdown."""
    return f"<{name}>{'&#10;'.join(html.escape(strip_ansi(text)[:longest]).splitlines())}</{name}>"


def _blocks(record: Record, replays: Sequence[str]) -> Iterator[str]:
    yield _tag("h3", f"{' '.join(record.sessions)}: {record.status}")
    yield from (_tag("p", f"Warning: {line}") for line in record.lost_tests(_MOST_TESTS))
    if replays:
        yield "<p>To replay:</p>" + _tag("pre", "\n".join(replays))
    rows = ((str(step.id), step.status, duration(step.seconds), remarks(step)) for step in record.steps)
    yield "<table>" + "".join(f"<tr>{''.join(_tag('td', cell, 300) for cell in row)}</tr>" for row in rows) + "</table>"
    failed = [step for step in record.steps if step.failed]
    if record.reason and not failed:
        yield _tag("pre", record.reason)
    for step in failed:
        yield _tag("h4", str(step.id)) + _tag("pre", step.reason or "")
        yield from (_tag("p", line) for line in islice(failures_by_history(step), _MOST_TESTS))
        tests = [test for test in step.tests if test.fails_step]
        for test in tests[:_MOST_TESTS]:
            text = (test.failure.stack[-4000:] or test.failure.message) if test.failure else ""
            verdict = "; ".join(filter(None, [test.verdict, step.history_of_failure(test.id)]))
            yield f"<details>{_tag('summary', f'{test.id[:250]} ({verdict})')}{_tag('pre', text)}</details>"
        if len(tests) > _MOST_TESTS:
            yield _tag("p", f"And {len(tests) - _MOST_TESTS} more, in report.html.")
