"""What the stored runs of one test or step add up to."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from math import log
from statistics import fmean, median, quantiles

import msgspec

from pipeline.history.database import Database, Sighting
from pipeline.history.step_runs import Series, Verdict
from pipeline.model.history import WHOLE_STEP, History, LostTests, Slowdown
from pipeline.model.record import StepRecord
from pipeline.model.verdicts import SKIPS, Suite, without_shard

_COMMITS_TIMED = 50
_LASTING = 3
"""A slowdown needs this many commits on either side."""
_SLOWER_BY_FACTOR, _SLOWER_BY_SECONDS = 1.25, 0.1


class Judge:
    def __init__(self, database: Database, series: Series, main: Sequence[str], current: Collection[str] = ()) -> None:
        """`main` lists the main branch's commits, the newest first. The `current` runs do not count as earlier."""
        self._database, self._series, self._current = database, series, current
        self._age: dict[str | None, int] = {commit: age for age, commit in enumerate(main)}
        self._whole_runs = self._earlier(self._on_main(database.sightings(series, WHOLE_STEP)))

    def history(self, test: str) -> History:
        seen = self._database.sightings(self._series, test)
        ran = [each for each in seen if not each.cached and each.verdict != Verdict.SKIPPED]
        on_main = self._on_main(seen)
        times = _times(on_main, ran)
        history = History(runs=len(ran), flaky_runs=_flaky_runs(ran), times=times, slowdown=slowdown(times))
        self._judge_main(history, self._earlier(on_main))
        return history

    def add_lost_tests(self, step: StepRecord) -> None:
        if suite := step.findings.tests:
            step.lost = [*self._lost_tests(suite, step.key), *step.lost]

    def _lost_tests(self, suite: Suite, key: str | None) -> Iterator[LostTests]:
        """Compared with the last whole run that passed, and with the main branch's, which outlasts a second try."""
        every = self._database.sightings(self._series, WHOLE_STEP)
        before = list(takewhile(lambda each: each.run not in self._current, every))
        own = next(iter(every[len(before) :]), None)  # A run that only repeats the last is not stored.
        is_repeat, key = (own.cached, own.key) if own else (True, key)
        while is_repeat and key and before and before[-1].key == key:  # Go back past the run that made the result.
            is_repeat = before.pop().cached
        present = {without_shard(test.id) for test in suite.tests}
        ran = {without_shard(test.id) for test in suite.tests if test.outcome not in SKIPS}
        is_whole, compared = suite.is_whole, set[str]()
        for name, runs in (("the last passing run", before), ("the main branch's last pass", self._on_main(before))):
            last = next((each for each in reversed(runs) if each.verdict == Verdict.PASSED), None)
            if last is None or last.run in compared:
                continue
            compared.add(last.run)
            verdicts = self._database.verdicts(last.run)
            verdicts.pop(WHOLE_STEP, None)
            ran_then = {without_shard(test) for test, verdict in verdicts.items() if verdict != Verdict.SKIPPED}
            vanished = sorted({*map(without_shard, verdicts)} - present) if is_whole else []
            if (skipped := sorted(ran_then & present - ran)) or vanished:
                since = f"{name} at {last.commit[:12]}" if last.commit else name
                yield LostTests(since=since, vanished=vanished, skipped=skipped)

    def _on_main(self, seen: list[Sighting]) -> list[Sighting]:
        """In the order of the commits, which need not be that of the runs."""
        return sorted((each for each in seen if each.commit in self._age), key=lambda each: -self._age[each.commit])

    def _earlier(self, seen: list[Sighting]) -> list[Sighting]:
        return [each for each in seen if each.run not in self._current]

    def _judge_main(self, history: History, seen: list[Sighting]) -> None:
        if not seen:
            history.main = "absent" if self._whole_runs else "unknown"
            return
        last = seen[-1]
        is_gone = self._whole_runs and self._age[self._whole_runs[-1].commit] < self._age[last.commit]
        if last.verdict == Verdict.SKIPPED or (is_gone and self._whole_runs[-1].verdict == Verdict.PASSED):
            history.main = "absent"
        elif failing := list(takewhile(lambda each: each.verdict == Verdict.FAILED, reversed(seen))):
            history.main, history.commit = "fails", failing[-1].commit
            if before := seen[: -len(failing)]:
                was, became = (msgspec.json.decode(each.upstreams) for each in (before[-1], failing[-1]))
                history.upstreams = {name: commit for name, commit in became.items() if was.get(name) != commit}
        else:
            history.main, history.commit = "passes", last.commit


def _flaky_runs(ran: list[Sighting]) -> int:
    passed = {each.key for each in ran if each.key and each.verdict != Verdict.FAILED}
    return sum(each.verdict == Verdict.FLAKY or (each.verdict == Verdict.FAILED and each.key in passed) for each in ran)


def _times(on_main: list[Sighting], ran: list[Sighting]) -> list[tuple[str, float]]:
    """A measurement counts for the first commit that had its inputs, even if it was made before they were committed."""
    measured, by_commit = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for each in ran:
        if each.verdict == Verdict.PASSED and on_main and each.exported == on_main[-1].exported:
            measured[each.key or each.run].append(each.milliseconds)
    for each in on_main:
        if each.commit and (times := measured.pop(each.key or each.run, None)):
            by_commit[each.commit] += times
    return [(commit, median(times) / 1000) for commit, times in by_commit.items()][-_COMMITS_TIMED:]


def slowdown(times: Sequence[tuple[str, float]]) -> Slowdown | None:
    """Splits the times where one level gives way to another, and reports a rise that has lasted and is not noise."""
    seconds = [max(each, 0.001) for _, each in times]
    logs = list(map(log, seconds))

    def rise_at(split: int) -> float:
        """Weighted as in a least-squares fit of two levels."""
        return float((fmean(logs[split:]) - fmean(logs[:split])) * (split * (len(logs) - split)) ** 0.5)

    if len(times) < 2 * _LASTING:
        return None
    split = max(range(1, len(times)), key=rise_at)
    before, after = seconds[:split], seconds[split:]
    if min(len(before), len(after)) < _LASTING:
        return None
    slow = max(median(before) * _SLOWER_BY_FACTOR, median(before) + _SLOWER_BY_SECONDS, quantiles(before)[-1])
    if min(quantiles(after, method="inclusive")[0], *after[-_LASTING:]) <= slow:
        return None
    return Slowdown(commit=times[split][0], before=median(before), after=median(after))
