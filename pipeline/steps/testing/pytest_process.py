"""One pytest process: the host's side of `agent/testing_pytest.py`."""

import time
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Literal

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.verdicts import FAULTS, Attempt
from pipeline.runtimes.base import Exit
from pipeline.steps.context import StepContext
from pipeline.steps.testing import last_failures, native_stacks
from pipeline.steps.testing.cases import Case
from pipeline.steps.testing.driver import Driver
from pipeline.steps.testing.filters import asks_for_debugger
from pipeline.steps.testing.pytest_failures import Explainer, Failure
from pipeline.steps.testing.settings import PytestStep
from pipeline.steps.testing.worker import Worker, describe_exit
from pipeline.storage.files import read_inside

_POLL = 0.005
"""A worker that asks for more tests waits half of this, on average."""
_BATCH = 1 / 8
"""The share of its queue that a worker takes at once. Other workers can still take over the rest."""
_TIME_FOR_STACK = 1.0
_TIME_TO_EXIT = 60.0
_USAGE_ERROR = 4
_NO_TESTS = 5


class _Event(msgspec.Struct, gc=False):
    event: Literal["collected", "more", "started", "teardown", "ended", "stopped", "finished"]
    id: str = ""
    attempts: list[Attempt] = []
    file: str | None = None
    line: int | None = None
    digest: str = ""
    errors: list[str] = []
    failures: list[Failure] = []
    reason: str = ""
    problems: list[str] = []
    """Failures that belong to no test. Unlike `errors`, they let the other tests run."""
    place: str = ""
    """Whose shared fixtures are being torn down. Empty once that is over."""
    last_failed: last_failures.Use = ""
    pytest_cov: bool = False
    status: int = 0
    """pytest's exit status, once the hooks at the end of the session have run."""


_EVENTS = msgspec.json.Decoder(_Event)


def arguments_of(context: StepContext) -> list[str]:
    assert isinstance(context.inputs.settings, PytestStep)
    return [*context.inputs.settings.args, *context.inputs.selection.args]


class Collection:
    """The first process to finish collecting defines the suite. All others must collect the same tests."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._digest = ""
        self._ids: set[str] = set()
        self._lock = Lock()
        self.pytest_cov = False
        self.objections: list[str] = []
        """The failures of processes that ran a part of the suite, and whose closing hooks may have missed the rest."""

    def offer(self, event: _Event, path: Path) -> None:
        with self._lock:
            if event.digest == self._digest:
                return
            cases = msgspec.json.decode(read_inside(self._driver.context.root, path), type=list[Case])
            ids = {case.id for case in cases}
            if not self._digest:
                self._digest, self._ids, self.pytest_cov = event.digest, ids, event.pytest_cov
                self._driver.plan(cases, event.last_failed)
            else:
                self._driver.recorder.problem(
                    f"two processes collected different tests, such as {min(ids ^ self._ids, default='')}\n"
                    "Ids have to be the same every time: give random or changing parameters `ids=`.",
                    halt=True,
                )


class PytestProcess:
    """Runs one pytest process, sends it tests, and records the events that it reports."""

    def __init__(self, driver: Driver, worker: Worker, collection: Collection, explainer: Explainer) -> None:
        self._driver, self._worker, self._collection, self._explainer = driver, worker, collection, explainer
        self._debugging = asks_for_debugger(driver.selection.args)
        self._held: list[Case] = []
        """Tests that were taken with their unit, and wait until those collected before them have been sent."""
        self._sent_last = False
        """The held tests were sent for lack of others. A unit taken after that could lie before them."""
        self._tearing_down = ""
        self._exit_is_explained = False
        """Whether a test has failed that makes pytest exit 1."""
        self._context, self._ledger = worker.context, worker.recorder
        self._running: str | None = None
        self._started = 0.0
        self._deadline: float | None = None
        self._overdue = False
        self._seen: set[str] = set()
        self._failures: list[tuple[str, Attempt]] = []
        self._passed: set[str] = set()
        self._partial = b""
        self._status = 0

    def run(self) -> None:
        context, folder = self._context, self._worker.folder
        argv = ["python", "-m", "nox_pipeline_errors", "pytest", "-p", "nox_pipeline_pytest", *arguments_of(context)]
        # pytest-cov in one worker would take in and delete the data files of the others.
        env = {"PIPELINE_WORKER_FOLDER": context.inside(folder), "COVERAGE_FILE": context.inside(folder / ".coverage")}
        env["PIPELINE_TYPED_ARGUMENTS"] = str(len(context.inputs.selection.args))
        with (
            open(folder / "events", "x+b") as events,
            open(folder / "orders", "xb", buffering=0) as self._orders,
            ThreadPoolExecutor(1) as thread,
        ):
            process = thread.submit(self._worker.run, argv, env, on_terminal=self._debugging)
            try:
                while not wait([process], _POLL).done:
                    self._read(events)
                    if self._deadline and time.monotonic() > self._deadline:
                        self._time_is_up()
                self._read(events)
            finally:
                self._worker.stop.set()
        if isinstance(error := process.exception(), WorkFailed) and self._running:
            self._record_crash(self._running, Attempt(outcome="timeout", message=str(error)))
        self._conclude(process.result())

    def _time_is_up(self) -> None:
        """The first time, the watcher gets a while to kill the processes with their stacks."""
        if self._overdue:
            self._worker.stop.set()
        else:
            grace = native_stacks.limit(self._context, self._worker.folder, {self._worker.folder: 0})
            self._overdue, self._deadline = True, time.monotonic() + grace

    def _read(self, events: BinaryIO) -> None:
        """Events that arrive after a timeout, before the process is killed, are ignored."""
        if self._overdue:
            return
        whole, _, self._partial = (self._partial + events.read()).rpartition(b"\n")
        try:
            for event in _EVENTS.decode_lines(whole):
                self._handle(event)
        except (msgspec.DecodeError, KeyError) as error:
            raise WorkFailed(f"a test wrote into its worker's channel: {error}") from None

    def _handle(self, event: _Event) -> None:
        self._seen.add(event.event)
        for error in [*self._explainer.collection_errors(event.failures), *event.errors]:
            self._ledger.problem(error, halt=True)
        for problem in event.problems:
            self._ledger.problem(problem)
        match event.event:
            case "collected" if not event.failures:
                self._collection.offer(event, self._worker.folder / "cases")
            case "more":
                orders = [(case.id, self._timeout(case.id), self._is_tolerated(case.id)) for case in self._next_tests()]
                self._orders.write(msgspec.json.encode(orders) + b"\n")
            case "started":
                self._running, self._started = event.id, self._ledger.now()
                self._worker.start(event.id)
                self._limit(self._timeout(event.id), _TIME_FOR_STACK)
            case "teardown":
                self._tearing_down = event.place
            case "ended":
                self._ended(event)
            case "finished":
                self._status = event.status
            case "stopped":
                self._running = None
                self._ledger.problem(f"pytest stopped early: {event.reason}", halt=True)

    def _next_tests(self) -> list[Case]:
        """In the order of collection, even where the tests of one unit lie far apart."""
        units = [] if self._sent_last else self._worker.take_units(_BATCH)
        taken = [case for unit in units for case in unit]
        if self._driver.selection.replay:  # Its one unit is in the recorded order.
            return taken
        waiting = sorted([*self._held, *taken], key=lambda case: case.position)
        ready = bisect_right(waiting, units[-1][0].position, key=lambda case: case.position) if units else len(waiting)
        self._sent_last |= bool(self._held) and not units
        self._held = waiting[ready:]
        return waiting[:ready]

    def _timeout(self, test_id: str) -> float | None:
        return None if self._debugging else self._worker.pending[test_id].timeout

    def _is_tolerated(self, test_id: str) -> bool:
        """Whether the step can still pass if this attempt fails."""
        driver, result = self._driver, self._ledger.results[test_id]
        return driver.retries_left > 0 or result.quarantined or result.expected in FAULTS or driver.expected.updating

    def _limit(self, timeout: float | None, grace: float) -> None:
        self._deadline = time.monotonic() + timeout + grace if timeout else None

    def _ended(self, event: _Event) -> None:
        self._limit(self._timeout(event.id), _TIME_TO_EXIT)
        if event.file:
            result = self._ledger.results[event.id]
            result.file, result.line = event.file, event.line
        for attempt in event.attempts:
            attempt.started = self._started
            self._worker.record(event.id, attempt)
            if attempt.failed:
                self._failures.append((event.id, attempt))
        if not event.attempts[-1].failed:
            self._passed.add(event.id)
        self._exit_is_explained |= event.attempts[-1].failed and not self._is_tolerated(event.id)
        self._running = None

    def _conclude(self, ended: Exit) -> None:
        if ended.stopped and not self._overdue:
            return  # Another worker's error ends the step.
        outcome, words = describe_exit(replace(ended, timed_out=self._overdue))
        expected = {0, 1} if self._exit_is_explained else {0}
        if "started" not in self._seen:  # A hook that judges the session then has nothing to judge.
            expected = {0, 1, _NO_TESTS}
        ended_badly = self._overdue or "finished" not in self._seen or ended.code not in expected
        if self._running:
            self._record_crash(self._running, Attempt(outcome=outcome, message=f"its process {words}"))
            if self._tearing_down:
                self._ledger.problem(f"a worker {words} in the teardown of a fixture shared by {self._tearing_down}")
        elif "collected" not in self._seen:
            self._never_collected(ended, words)
        elif ended_badly and not self._already_reported(ended):
            after = f", after {self._worker.process.tests[-1]}" if self._worker.process.tests else ""
            details = self._stacks() + self._worker.last_output()
            problem = f"a worker {words} outside any test{after}\n{details}"
            if after and self._status == ended.code and not self._overdue and self._ran_only_a_part():
                self._collection.objections.append(problem)
            else:
                self._ledger.problem(problem, halt=not after)
        if "finished" not in self._seen:  # pytest prints these at its end.
            for test_id, attempt in self._failures:
                self._context.log(f"{test_id}\n{attempt.stack}\n{attempt.output}".rstrip() + "\n")

    def _ran_only_a_part(self) -> bool:
        return len(self._worker.process.tests) < sum(case.skip is None for case in self._driver.collected)

    def _already_reported(self, ended: Exit) -> bool:
        """Whether the exit code only reflects an error that has been reported already."""
        return self._ledger.halted.is_set() and bool(self._ledger.suite.problems) and ended.code in (1, 2)

    def _never_collected(self, ended: Exit, words: str) -> None:
        if self._ledger.halted.is_set():
            return
        output, failure = self._worker.last_output(), self._failure()
        if failure and failure.missing == "_pytest":
            raise ConfigError('the image has no pytest. Add "pytest" to `pip` under [image].')
        if failure and failure.type == "UsageError":
            raise ConfigError(self._explainer.refusal(failure.message))
        if failure:
            where = f"collection error in {failure.place}" if failure.place else "pytest could not start"
            summary = f"{where}: {self._explainer.cause(failure)}"
        elif ended.code == _USAGE_ERROR and "ERROR: " in output:  # Raised after the start, as for a wrong path.
            raise ConfigError(self._explainer.refusal(output.rpartition("ERROR: ")[2]))
        else:
            summary = f"pytest {words} before it had collected the tests"
        self._ledger.problem(f"{summary}\n{self._stacks()}{output}", halt=True)

    def _stacks(self) -> str:
        """Python's stack and the native one, of a process that has died. After a timeout, those of its children too."""
        native = native_stacks.of_command(self._context, self._worker.folder)
        hung = native_stacks.of_hang(self._context, self._worker.folder)
        return self._worker.read_end("stack") + (native and f"\n{native}") + hung

    def _failure(self) -> Failure | None:
        try:
            return msgspec.json.decode(self._worker.read_end("failure"), type=Failure)
        except msgspec.DecodeError:  # There was none.
            return None

    def _record_crash(self, test_id: str, attempt: Attempt) -> None:
        attempt.started, attempt.seconds = self._started, round(self._ledger.now() - self._started, 4)
        attempt.stack = self._stacks()
        attempt.output = "".join(
            self._worker.read_end(file.name) for file in sorted(self._worker.folder.glob("captured-*"))
        )
        details = f"{attempt.stack}\n{attempt.output}".strip()  # The record shortens them.
        self._worker.record(test_id, attempt)
        if self._is_tolerated(test_id):  # The step may pass, so a test must not be skipped for lack of those it needs.
            self._worker.repeat = self._passed
        self._context.log(f"{details}\n")


class WholeSession(PytestProcess):
    """Runs all shards' tests as plain pytest would, only to see what the closing hooks say. It records no test."""

    def _next_tests(self) -> list[Case]:
        if self._worker.pending:
            return []
        self._worker.pending = {case.id: case for case in self._driver.collected if case.skip is None}
        return list(self._worker.pending.values())

    def _is_tolerated(self, test_id: str) -> bool:
        return True

    def _ended(self, event: _Event) -> None:
        self._limit(self._timeout(event.id), _TIME_TO_EXIT)

    def _record_crash(self, test_id: str, attempt: Attempt) -> None:
        """The step's time is up, which fails it."""

    def _conclude(self, ended: Exit) -> None:
        self._worker.process.tests.clear()  # Or a replay would take them for tests of this shard.
        if not (ended.ok and "finished" in self._seen):
            words = describe_exit(replace(ended, timed_out=self._overdue))[1]
            again = f"One process with all tests {words} too:\n{self._worker.last_output()}"
            self._ledger.problem(f"{self._collection.objections[0]}\n{again}")
