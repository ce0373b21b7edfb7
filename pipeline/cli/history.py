"""`pipeline history`: since which commit a test or step fails, how often it is flaky, and how its time moved."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from threading import Event
from typing import Any

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.history.project_history import ProjectHistory, open_history
from pipeline.history.step_runs import Series, Verdict
from pipeline.model.config import names
from pipeline.model.flags import add_project_flag
from pipeline.model.history import WHOLE_STEP, History
from pipeline.planning.loading import find
from pipeline.storage.remote.bucket import configured_bucket


class Row(msgspec.Struct):
    series: Series
    test: str
    last: Verdict
    """In the latest run, on whatever branch and files."""
    history: History


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a step, or a part of a test's id (default: every step, and the tests that fail or are flaky)"
    parser.add_argument("test", nargs="?", metavar="TEST", help=what)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_project_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    project, warn = find(arguments.config), partial(print, file=sys.stderr)
    with open_history(project, "HEAD", warn) as history:
        if bucket := configured_bucket(project.config.cache, writable=False):
            steps = [str(each) for each in names.sessions(project.config) if each.name in project.config.steps]
            history.fetch(bucket, steps, Event())
        all_series = history.database.series()
        rows = [row for series in all_series for row in _rows(history, series, arguments.test)]
        if rows and not history.main:
            branches = " or ".join(project.config.ci.branches)
            warn(f"warning: this checkout has no branch {branches}. Name the main branch in `branches` under [ci].")
    if arguments.test and not rows:
        raise ConfigError(f"the history has no step {arguments.test!r}, and no test with that in its id")
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode({"version": 1, "entries": list(map(_as_json, rows))})).decode())
        return 0
    for row in rows:
        has_variants = sum(series.step == row.series.step for series in all_series) > 1
        options = f" ({row.series.options})" if has_variants else ""
        print(f"{row.series.step}{options} {row.test}".rstrip(), *_lines(row), sep="\n  ")
    if not rows:
        print("No run is stored yet.")
    return 0


def _rows(history: ProjectHistory, series: Series, wanted: str | None) -> Iterator[Row]:
    database, judge = history.database, history.judge(series)
    is_overview = wanted in (None, series.step)
    if is_overview:
        tests = list(dict.fromkeys([WHOLE_STEP, *database.tests_that_ever_failed(series.step)]))
    else:
        tests = database.tests_containing(series.step, wanted or "")
        tests = [wanted] if wanted in tests else tests
    for test in tests:
        if seen := database.sightings(series, test):
            row = Row(series, test, Verdict(seen[-1].verdict), judge.history(test))
            has_trouble = row.last == Verdict.FAILED or row.history.main == "fails" or row.history.flaky_runs
            if has_trouble or test == WHOLE_STEP or not is_overview:
                yield row


def _lines(row: Row) -> Iterator[str]:
    history = row.history
    is_new = row.last == Verdict.FAILED and history.failure_is_new
    yield f"last run: {row.last.name.lower()}" + (", which is new" if is_new else "")
    yield history.on_main()
    if history.flaky_runs:
        yield history.flakiness()
    if history.times:
        (first_commit, first), (last_commit, last) = history.times[0], history.times[-1]
        earlier = f"{first:.2f}s at {first_commit[:12]}, " if history.times[1:] else ""
        yield f"time: {earlier}{last:.2f}s at {last_commit[:12]}"
    if history.slowdown:
        yield str(history.slowdown)


def _as_json(row: Row) -> dict[str, Any]:
    head = {"step": row.series.step, "options": row.series.options, "test": row.test or None}
    return {**head, "last": row.last.name.lower(), **msgspec.structs.asdict(row.history)}
