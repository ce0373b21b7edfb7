"""The history as one SQLite file, with a size limit."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.history.step_runs import Series, StepRun, Verdict

NAME = "history.sqlite"
VERSION = 1
_APPLICATION = 0x6E6F7850
"""Tells our file from another program's database."""
_WAIT_SECONDS = 60
_FILLED_AFTER_PRUNING = 0.9
_FAULTS = (Verdict.FAILED.value, Verdict.FLAKY.value)

# Verdicts are stored by run, so that adding a run appends and removing one frees whole pages.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, step TEXT, options TEXT, started TEXT, commit_hash TEXT,
    as_committed INTEGER, upstreams TEXT, key TEXT, status TEXT, exported INTEGER);
CREATE INDEX IF NOT EXISTS runs_by_series ON runs (step, options);
CREATE TABLE IF NOT EXISTS tests (number INTEGER PRIMARY KEY, step TEXT, id TEXT, UNIQUE (step, id));
CREATE TABLE IF NOT EXISTS verdicts (
    run INTEGER, test INTEGER, verdict INTEGER, milliseconds INTEGER, PRIMARY KEY (run, test)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS faults ON verdicts (test) WHERE verdict IN {_FAULTS};
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Sighting(NamedTuple):
    """One test, or the whole step, in one run."""

    run: str
    commit: str | None
    """None unless the run had the files of a commit."""
    upstreams: str
    """As JSON."""
    key: str | None
    cached: bool
    exported: bool
    verdict: int
    milliseconds: int


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._execute = connection, connection.execute

    def has(self, run_id: str) -> bool:
        return self._execute("SELECT 1 FROM runs WHERE id = ?", [run_id]).fetchone() is not None

    def last_passed_with(self, step: str, commit: str | None) -> str | None:
        """The cache key of the step's last run at this commit, edited or not, if that run passed."""
        query = "SELECT key, status FROM runs WHERE step = ? AND commit_hash IS ? ORDER BY number DESC LIMIT 1"
        key, status = self._execute(query, [step, commit]).fetchone() or (None, None)
        return None if status == "failed" else key

    def add(self, runs: Iterable[StepRun], limit: int) -> None:
        """A run that is there already is left as it is. Past the limit in bytes, the oldest runs go."""
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            for run in runs:
                if not self.has(run.id):
                    self._insert(run)
            if self._size() > limit:
                self._shrink(limit * _FILLED_AFTER_PRUNING)

    def _insert(self, run: StepRun) -> None:
        step, upstreams = run.series.step, msgspec.json.encode(run.upstreams).decode()
        values = [run.id, step, run.series.options, run.started, run.commit, run.as_committed, upstreams, run.key]
        values += [run.status, run.exported]
        number = self._execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid
        tests = dict(self._execute("SELECT id, number FROM tests WHERE step = ?", [step]))
        for test in run.verdicts.keys() - tests.keys():
            tests[test] = self._execute("INSERT INTO tests VALUES (NULL, ?, ?)", [step, test]).lastrowid
        rows = sorted((number, tests[test], int(verdict), time) for test, (verdict, time) in run.verdicts.items())
        self._connection.executemany("INSERT INTO verdicts VALUES (?, ?, ?, ?)", rows)

    def _size(self) -> int:
        query = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return int(self._execute(query).fetchone()[0])

    def _shrink(self, size: float) -> None:
        for (number,) in self._execute("SELECT number FROM runs ORDER BY started, number").fetchall():
            if self._size() <= size:
                break
            self._execute("DELETE FROM verdicts WHERE run = ?", [number])
            self._execute("DELETE FROM runs WHERE number = ?", [number])
        self._execute("DELETE FROM tests WHERE number NOT IN (SELECT DISTINCT test FROM verdicts)")

    def series(self) -> list[Series]:
        return [Series(*row) for row in self._execute("SELECT DISTINCT step, options FROM runs ORDER BY 1, 2")]

    def tests_containing(self, step: str, text: str) -> list[str]:
        query = "SELECT id FROM tests WHERE step = ? AND instr(id, ?) ORDER BY id"
        return [test for (test,) in self._execute(query, [step, text])]

    def tests_that_ever_failed(self, step: str) -> list[str]:
        query = f"""SELECT id FROM tests WHERE step = ? AND number IN
            (SELECT test FROM verdicts WHERE verdict IN {_FAULTS}) ORDER BY id"""
        return [test for (test,) in self._execute(query, [step])]

    def verdicts(self, run_id: str) -> dict[str, int]:
        """By test. The shards of a step together have those of each shard."""
        query = """SELECT tests.id, verdict FROM runs CROSS JOIN verdicts ON run = runs.number
            CROSS JOIN tests ON test = tests.number WHERE runs.id = ?"""
        return {test: verdict for shard in run_id.split("\n") for test, verdict in self._execute(query, [shard])}

    def sightings(self, series: Series, test: str) -> list[Sighting]:
        """The oldest first."""
        query = """SELECT runs.id, CASE WHEN as_committed THEN commit_hash END, upstreams, key, status = 'cached',
            exported, verdict, milliseconds FROM runs CROSS JOIN verdicts ON run = runs.number
            AND test = (SELECT number FROM tests WHERE step = :step AND id = :test)
            WHERE step = :step AND options = :options ORDER BY started, runs.id"""
        rows = self._execute(query, {"step": series.step, "options": series.options, "test": test})
        return list(map(Sighting._make, rows))


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Makes the file if there is none. One that is not a history of ours is left alone."""
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            found = connection.execute(f"{query} FROM pragma_application_id, pragma_user_version").fetchone()
            if found == (0, 0, 0):
                connection.executescript(_SCHEMA)
            elif found[0] != _APPLICATION:
                raise ConfigError(f"{path} is the database of another program")
            elif found[1] > VERSION:
                raise ConfigError(f"{path} has format version {found[1]}. Upgrade nox-pipeline to read it.")
            yield Database(connection)
    except sqlite3.Error as error:
        raise ConfigError(f"the history in {path} cannot be used: {error}. To start a new one, delete it.") from None
