"""One bisection: ask the search for a probe, run it and note its trial, until there is a conclusion."""

import signal
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pipeline.bisect import search
from pipeline.bisect.graph import History
from pipeline.bisect.journal import Journal
from pipeline.bisect.judging import Judge
from pipeline.bisect.probing import Prober
from pipeline.bisect.repositories import title
from pipeline.bisect.subjects import Subject
from pipeline.bisect.trials import Trial
from pipeline.common.errors import Cancelled, MachineError
from pipeline.common.progress import Progress
from pipeline.common.wording import first_few
from pipeline.execution.recording import bundle
from pipeline.reports.console import duration, shown
from pipeline.storage.locks import locked_if_free
from pipeline.storage.ownership import remove_scratch
from pipeline.storage.run_folders import state_folder

RUNS = 3
_PURPOSES = {"end": "checking the end", "search": "testing", "confirm": "confirming"}


@dataclass(frozen=True)
class Options:
    folder: Path
    """It takes the place of `.pipeline`, so that the user's results and build folders stay as they are."""
    progress: Progress
    runs: int = RUNS
    restart: bool = False
    first_parent: bool = False


@contextmanager
def own_folder(root: Path) -> Iterator[Path]:
    """The project's folder for bisections, which serves one command at a time."""
    state = state_folder(root)
    with locked_if_free(state / "locks/pipeline-bisect") as free:
        if not free:
            raise MachineError("another bisection or update is running in this checkout. Try again when it has ended.")
        yield state / "bisect"


class Bisection:
    def __init__(self, subject: Subject, history: History, options: Options, skipped: Collection[str] = ()) -> None:
        """`skipped` are the commits that the user ruled out as untestable."""
        self._subject, self._history, self._options = subject, history, options
        self._skipped = set(skipped) - {history.good, history.bad}
        self._file = options.folder / f"trials-{subject.identity()[:16]}.json"
        self._journal = Journal() if options.restart else Journal.read(self._file)
        self._judge = Judge(self._trials, history)

    @property
    def _trials(self) -> list[Trial]:
        return [trial for trial in self._journal.trials if trial.commit not in self._skipped]

    def run(self) -> search.Conclusion:
        folder, log = self._options.folder, self._options.progress.log
        log(f"bisecting {len(self._history.parents)} commits. Logs: {shown(folder / 'runs/latest/logs')}")
        if self._journal.trials:
            log(f"resuming after {len(self._journal.trials)} runs. --restart would forget them.")
        # A script's background job starts with SIGINT ignored. Each probe obeys it, so the time between them must too.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            conclusion = self._search(Prober(self._subject, self._journal, folder, self._options.progress))
        except (Cancelled, MachineError, KeyboardInterrupt):
            log("The same command resumes the bisection.")
            raise
        remove_scratch(folder.parent, self._file)
        return conclusion

    def _search(self, prober: Prober) -> search.Conclusion:
        log = self._options.progress.log
        while True:
            seen = [*self._judge.observations(), *(search.Observation(commit, "skip") for commit in self._skipped)]
            if not isinstance(probe := search.advance(self._history, seen, self._options.runs), search.Probe):
                return probe
            log(f"[{probe.suspects} left] {_PURPOSES[probe.purpose]}: {self._title(probe.commit)}")
            began = time.monotonic()
            self._journal.add(trial := prober.run(probe), self._file)
            self._judge = Judge(self._trials, self._history)
            result, reason = self._judge(trial)
            log(f"  {result} in {duration(time.monotonic() - began)}{reason and ': '}{_one_line(reason)}")

    def describe(self, conclusion: search.Conclusion) -> Iterator[str]:
        match conclusion:
            case search.Found(commit):
                yield f"first bad commit: {self._title(commit)}"
                yield from self._evidence(commit)
                if new := self._judge.not_at_good_end:
                    yield f"left out, because they did not run at the good commit: {first_few(list(map(str, new)))}"
            case search.Range(commits):
                yield from self._range(commits)
            case search.Flaky(commit):
                yield f"The result is flaky at {self._title(commit)}, so no commit is blamed. Its runs:"
                for trial in self._trials_of(commit):
                    result, reason = self._judge(trial)
                    yield f"  {result:5} {shown(Path(trial.folder))} {_one_line(reason)}".rstrip()
            case search.FixedInBetween(bad, good):
                yield f"{self._title(bad)}, which both ends contain, is bad already."
                yield f"It was fixed on the way to {self._title(good)}. Give a --good that --bad descends from."
            case search.WrongEnd(commit, result):
                state = {"good": "passes", "bad": "fails too"}.get(result, "cannot be tested")
                yield f"{self._title(commit)} {state}"
                yield from self._evidence(commit)

    def advice(self, end: search.WrongEnd) -> Iterator[str]:
        """For the user who chose the ends."""
        if end.result == "skip" and end.commit == self._history.bad and self._trials_of(end.commit)[-1].replay:
            yield "To find where that step began to fail, bisect its own session."
        elif end.result == "skip" and any(symptom.test for symptom in self._judge.not_at_good_end):
            yield "If the failing test is newer than that commit, add --carry with the test's file."

    def _range(self, commits: Sequence[str]) -> Iterator[str]:
        yield from self._evidence(commits[-1])
        yield f"The first bad commit is one of these {len(commits)}. All but the last could not be tested:"
        for commit in commits:
            trials = self._trials_of(commit)
            result, reason = self._judge(trials[-1]) if trials else ("skip", "--skip names it")
            yield f"{self._title(commit, 40)} ({_one_line(reason) if result == 'skip' else result})"

    def _evidence(self, commit: str) -> Iterator[str]:
        trial = self._trials_of(commit)[-1]
        if reason := self._judge(trial)[1]:
            yield reason
        if trial.replay:
            yield f"bundle: {shown(Path(trial.folder, bundle.NAME))}"
            yield f"to replay: {trial.replay}"

    def _trials_of(self, commit: str) -> list[Trial]:
        return [trial for trial in self._trials if trial.commit == commit]

    def _title(self, commit: str, digits: int = 12) -> str:
        return title(self._subject.repository, commit, digits)


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 200 else f"{line[:197]}..."
