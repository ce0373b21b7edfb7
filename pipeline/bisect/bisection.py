"""One bisection: ask the search for a probe, run it and note its trial, until there is a conclusion."""

import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pipeline.bisect import search
from pipeline.bisect.graph import History
from pipeline.bisect.journal import Journal
from pipeline.bisect.probing import Prober
from pipeline.bisect.repositories import title
from pipeline.bisect.trials import Trial, bad_end, judge, observations
from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.execution.recording import bundle
from pipeline.reports.console import duration, shown

_PURPOSES = {"end": "checking the end", "search": "testing", "confirm": "confirming"}


class Bisection:
    def __init__(self, repository: Path, history: History, journal: Journal, skipped: Collection[str]) -> None:
        """`skipped` are the commits that the user ruled out as untestable."""
        self._repository, self._history, self._journal = repository, history, journal
        self._skipped = set(skipped) - {history.good, history.bad}

    @property
    def _trials(self) -> list[Trial]:
        return [trial for trial in self._journal.trials if trial.commit not in self._skipped]

    @property
    def _at_bad_end(self) -> Trial:
        return bad_end(self._trials, self._history.bad)

    def run(self, prober: Prober, runs: int, file: Path, progress: Progress) -> search.Conclusion:
        """The journal is written to `file` after each probe."""
        while True:
            seen = observations(self._trials, self._history.bad)
            seen += [search.Observation(commit, "skip") for commit in self._skipped]
            if not isinstance(probe := search.advance(self._history, seen, runs), search.Probe):
                return probe
            how, began = " with a clean build" if probe.clean else "", time.monotonic()
            progress.log(f"[{probe.suspects} left] {_PURPOSES[probe.purpose]}{how}: {self._title(probe.commit)}")
            self._journal.add(trial := prober.run(probe, self._at_bad_end), file)
            result, reason = judge(trial, self._at_bad_end)
            progress.log(f"  {result} in {duration(time.monotonic() - began)}{reason and ': '}{_one_line(reason)}")

    def describe(self, conclusion: search.Conclusion) -> Iterator[str]:
        """The lines for standard output. Only where one commit was found is the last a bare hash."""
        match conclusion:
            case search.Found(commit):
                yield f"first bad commit: {self._title(commit)}"
                yield from self._evidence(self._trials_of(commit)[-1])
                yield commit
            case search.Range(commits):
                yield from self._range(commits)
            case search.Flaky(commit):
                yield f"The result is flaky at {self._title(commit)}, so no commit is blamed. Its runs:"
                for trial in self._trials_of(commit):
                    result, reason = judge(trial, self._at_bad_end)
                    yield f"  {result:5} {shown(Path(trial.folder))} {_one_line(reason)}".rstrip()
            case search.FixedInBetween(bad, good):
                yield f"{self._title(bad)}, which both ends contain, is bad already."
                yield f"It was fixed on the way to {self._title(good)}. Give a --good that --bad descends from."
            case search.WrongEnd(commit, result):
                raise ConfigError("\n".join(self._wrong_end(commit, result)))

    def _range(self, commits: Sequence[str]) -> Iterator[str]:
        yield from self._evidence(self._trials_of(commits[-1])[-1])
        yield f"The first bad commit is one of these {len(commits)}. All but the last could not be tested:"
        for commit in commits:
            trials = self._trials_of(commit)
            result, reason = judge(trials[-1], self._at_bad_end) if trials else ("skip", "--skip names it")
            yield f"{self._title(commit, 40)} ({_one_line(reason) if result == 'skip' else result})"

    def _wrong_end(self, commit: str, result: search.Result) -> Iterator[str]:
        flag = "--bad" if commit == self._history.bad else "--good"
        state = {"good": "passes", "bad": "fails too"}.get(result, "cannot be tested")
        yield f"{flag}: {self._title(commit)} {state}"
        yield from self._evidence(self._trials_of(commit)[-1])
        if result == "skip" and flag == "--bad" and self._trials_of(commit)[-1].replay:
            yield "To find where that step began to fail, bisect its own session."

    def _evidence(self, trial: Trial) -> Iterator[str]:
        if reason := judge(trial, self._at_bad_end)[1]:
            yield reason
        if trial.replay:
            yield f"bundle: {shown(Path(trial.folder, bundle.NAME))}"
            yield f"to replay: {trial.replay}"

    def _trials_of(self, commit: str) -> list[Trial]:
        return [trial for trial in self._trials if trial.commit == commit]

    def _title(self, commit: str, digits: int = 12) -> str:
        return title(self._repository, commit, digits)


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 200 else f"{line[:197]}..."
