"""A project's history: adding runs to it, and putting what it says into a record."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from heapq import nlargest
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from pipeline.common.errors import PipelineError
from pipeline.common.locations import cache_folder
from pipeline.history.commits import main_commits
from pipeline.history.database import NAME, Database, open_database
from pipeline.history.step_runs import Series, StepRun
from pipeline.model.history import WHOLE_STEP
from pipeline.model.project import Project
from pipeline.model.record import StepRecord
from pipeline.storage.remote.bucket import Bucket, RemoteFailed
from pipeline.storage.run_folders import state_folder
from pipeline.storage.store import Store

if TYPE_CHECKING:
    from pipeline.history.judging import Judge

_MOST_FAILURES = 1000
_SLOWEST_PLOTTED = 15


class ProjectHistory:
    def __init__(self, project: Project, database: Database, head: str | None, warn: Callable[[str], None]) -> None:
        self.database, self._project, self._head, self._warn = database, project, head, warn

    @cached_property
    def main(self) -> list[str]:
        return main_commits(self._project.root, self._project.config.ci.branches, self._head)

    def add(self, runs: Sequence[StepRun]) -> None:
        if runs:
            self.database.add(runs, self._project.config.cache.max_history_size)

    def fetch(self, bucket: Bucket | None, steps: Iterable[str], cancelled: Event) -> None:
        """Add what other machines have pushed for the main branch."""
        for step in steps:
            if bucket is None or not self.main:
                return
            from pipeline.history.remote import RemoteHistory

            with only_warning(self._warn):
                self.add(RemoteHistory(bucket, Store(cache_folder()), cancelled).fetch(step, self.main, self.database))

    def judge(self, series: Series, current: Collection[str] = ()) -> "Judge":
        from pipeline.history.judging import Judge

        return Judge(self.database, series, self.main, current)

    def explain(self, step: StepRecord, series: Series, current: Collection[str]) -> None:
        """Give the step the history of its failures, its lost tests, and the times of itself and its slowest tests."""
        judge = self.judge(series, current)
        judge.add_lost_tests(step)
        for test in nlargest(_SLOWEST_PLOTTED, step.tests, key=lambda test: test.seconds):
            if (found := judge.history(test.id)).times[1:]:
                step.history[test.id] = found
        failed = [test.id for test in step.tests if test.failure][:_MOST_FAILURES]
        step.history |= {test: judge.history(test) for test in (WHOLE_STEP, *failed)}


@contextmanager
def open_history(
    project: Project, head: str | None, warn: Callable[[str], None], file: Path | None = None
) -> Iterator[ProjectHistory]:
    """`head` is the commit whose past counts."""
    file = file or state_folder(project.root) / NAME
    file.parent.mkdir(parents=True, exist_ok=True)
    with open_database(file) as database:
        yield ProjectHistory(project, database, head, warn)


@contextmanager
def only_warning(warn: Callable[[str], None]) -> Iterator[None]:
    """A fault in the history must not change a verdict."""
    try:
        yield
    except (PipelineError, RemoteFailed, OSError, UnicodeError) as error:
        if str(error):
            warn(f"warning: {error}")
