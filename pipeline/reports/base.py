"""What a live view of a run is told."""

from pathlib import Path
from typing import Protocol

from pipeline.model.record import Record, StepRecord


class Reporter(Protocol):
    """The methods are called from several threads."""

    def note(self, text: str) -> None:
        """Something about the run as a whole."""

    def started(self, task: str) -> None: ...

    def output(self, task: str, text: str) -> None:
        """Whole lines, already masked."""

    def finished(self, step: StepRecord) -> None: ...

    def ended(self, record: Record, folder: Path) -> None: ...


class Silent:
    """For a command that prints its own account of the record."""

    def note(self, text: str) -> None: ...

    def started(self, task: str) -> None: ...

    def output(self, task: str, text: str) -> None: ...

    def finished(self, step: StepRecord) -> None: ...

    def ended(self, record: Record, folder: Path) -> None: ...
