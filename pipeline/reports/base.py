"""The interface through which a run reports its progress."""

from pathlib import Path

from pipeline.model.record import Record, StepRecord


class Reporter:
    """Ignores everything; a subclass overrides what it shows. The methods are called from several threads."""

    def note(self, text: str) -> None:
        """A message about the run as a whole."""

    def started(self, task: str) -> None: ...

    def output(self, task: str, text: str) -> None:
        """Whole lines, already masked."""

    def finished(self, step: StepRecord) -> None: ...

    def ended(self, record: Record, folder: Path) -> None: ...
