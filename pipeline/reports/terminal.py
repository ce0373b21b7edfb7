"""A run on a terminal: logs scroll past, above a progress line for each running task."""

from pathlib import Path
from threading import Lock

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from pipeline.model.record import Record, StepRecord
from pipeline.reports.base import Reporter
from pipeline.reports.console import conclusion, duration, prefixed, remarks

_COLOURS = {"passed": "green", "cached": "cyan", "failed": "bold red", "error": "bold red"}


class TerminalConsole(Reporter):
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._progress = Progress(*columns, console=self._console, transient=True)
        self._tasks: dict[str, TaskID] = {}
        self._lock = Lock()

    def note(self, text: str) -> None:
        self._console.print(text, style="yellow", soft_wrap=True)

    def started(self, task: str) -> None:
        with self._lock:
            self._progress.start()
            self._tasks[task] = self._progress.add_task(task, total=None)

    def output(self, task: str, text: str) -> None:
        # Printed as one raw segment, because having rich lay out each line would slow down a verbose build.
        self._console.print(Segments([Segment(prefixed(f"\x1b[2m{task}\x1b[0m ", text))]), crop=False, end="")

    def finished(self, step: StepRecord) -> None:
        if str(step.id) in self._tasks:
            self._progress.remove_task(self._tasks[str(step.id)])

    def ended(self, record: Record, folder: Path) -> None:
        self._progress.stop()
        table = Table("step", "status", "time", "", box=None, pad_edge=False)
        table.columns[2].justify = "right"
        for step in record.steps:
            status = Text(step.status, _COLOURS.get(step.status, "yellow"))
            table.add_row(str(step.id), status, duration(step.seconds), remarks(step))
        for line in record.lost_tests():
            self.note(f"warning: {line}")
        if record.steps:
            self._console.print("", table, "")
        *causes, verdict = conclusion(record, folder)
        for line in causes:
            self._console.print(line, soft_wrap=True)
        self._console.print(verdict, style=_COLOURS.get(record.status, "yellow"), soft_wrap=True)
