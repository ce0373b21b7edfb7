"""A reporter for commands such as `why` and `lock`, which need standard output for their own answer."""

import sys
from pathlib import Path

from pipeline.model.record import Record
from pipeline.reports.base import Reporter
from pipeline.reports.console import prefixed


class StderrReporter(Reporter):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr)

    def output(self, task: str, text: str) -> None:
        sys.stderr.write(prefixed(f"[{task}] ", text))

    def ended(self, record: Record, folder: Path) -> None:
        causes = [f"{step.id}: {step.reason}" for step in record.steps if step.exit_code]
        for cause in filter(None, [*causes, record.reason]):
            self.note(f"pipeline: error: {cause}")
