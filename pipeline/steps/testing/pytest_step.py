"""The pytest runner: the host's side of `agent/testing_pytest.py`."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Literal

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.verdicts import Attempt
from pipeline.runtimes.base import Exit
from pipeline.steps.context import StepContext
from pipeline.steps.testing.cases import Case
from pipeline.steps.testing.driver import Driver, testing
from pipeline.steps.testing.pytest_failures import Explainer, Failure
from pipeline.steps.testing.settings import PytestStep
from pipeline.steps.testing.worker import Worker, describe_exit
from pipeline.storage.files import open_inside

_POLL = 0.01
_BATCH = 1 / 8
"""The share of its queue that a worker takes at once. Other workers can still take over the rest."""
_TIME_FOR_STACK = 1.0
_TIME_TO_EXIT = 60.0
_USAGE_ERROR = 4


class _Event(msgspec.Struct, gc=False):
    event: Literal["collected", "more", "started", "ended", "stopped", "finished"]
    id: str = ""
    attempts: list[Attempt] = []
    file: str | None = None
    line: int | None = None
    digest: str = ""
    errors: list[str] = []
    failures: list[Failure] = []
    reason: str = ""


_EVENTS = msgspec.json.Decoder(_Event)


def run(context: StepContext) -> None:
    with testing(context) as driver:
        collection = _Collection(driver)
        explainer = Explainer(context, driver.environment)
        driver.run(lambda worker: _Process(worker, collection, explainer).run(), collects=True)


class _Collection:
    """The first process to finish collecting defines the suite. All others must collect the same tests."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._digest = ""
        self._ids: set[str] = set()
        self._lock = Lock()

    def offer(self, digest: str, path: Path) -> None:
        with self._lock:
            if digest == self._digest:
                return
            with open_inside(self._driver.context.root, path) as file:
                cases = msgspec.json.decode(file.read(), type=list[Case])
            ids = {case.id for case in cases}
            if not self._digest:
                self._digest, self._ids = digest, ids
                self._driver.plan(cases)
            else:
                self._driver.recorder.problem(
                    f"two processes collected different tests, such as {min(ids ^ self._ids, default='')}\n"
                    "Ids have to be the same every time: give random or changing parameters `ids=`.",
                    halt=True,
                )


class _Process:
    """Runs one pytest process, sends it tests, and records the events that it reports."""

    def __init__(self, worker: Worker, collection: _Collection, explainer: Explainer) -> None:
        self._worker, self._collection, self._explainer = worker, collection, explainer
        self._context, self._ledger = worker.context, worker.recorder
        self._running: str | None = None
        self._started = 0.0
        self._deadline: float | None = None
        self._overdue = False
        self._seen: set[str] = set()
        self._failures: list[tuple[str, Attempt]] = []
        self._partial = b""

    def run(self) -> None:
        context, folder = self._context, self._worker.folder
        assert isinstance(context.inputs.settings, PytestStep)
        arguments = [*context.inputs.settings.args, *context.inputs.selection.args]
        argv = ["python", "-m", "nox_pipeline_errors", "pytest", "-p", "nox_pipeline_worker", *arguments]
        # pytest-cov in one worker would take in and delete the data files of the others.
        env = {"PIPELINE_WORKER_FOLDER": context.inside(folder), "COVERAGE_FILE": context.inside(folder / ".coverage")}
        with (
            open(folder / "events", "x+b") as events,
            open(folder / "orders", "xb", buffering=0) as self._orders,
            ThreadPoolExecutor(1) as thread,
        ):
            process = thread.submit(self._worker.run, argv, env)
            try:
                while not wait([process], _POLL).done:
                    self._read(events)
                    if self._deadline and time.monotonic() > self._deadline:
                        self._overdue = True
                        self._worker.stop.set()
                self._read(events)
            finally:
                self._worker.stop.set()
        if isinstance(error := process.exception(), WorkFailed) and self._running:
            self._record_crash(self._running, Attempt(outcome="timeout", message=str(error)))
        self._conclude(process.result())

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
        match event.event:
            case "collected" if not event.failures:
                self._collection.offer(event.digest, self._worker.folder / "cases")
            case "more":
                cases = self._worker.take(_BATCH)
                self._orders.write(msgspec.json.encode([(case.id, case.timeout) for case in cases]) + b"\n")
            case "started":
                self._running, self._started = event.id, self._ledger.now()
                self._worker.start(event.id)
                self._limit(self._worker.pending[event.id].timeout, _TIME_FOR_STACK)
            case "ended":
                self._ended(event)
            case "stopped" if not self._may_go_on():
                self._ledger.problem(f"pytest stopped early: {event.reason}", halt=True)

    def _may_go_on(self) -> bool:
        """With `-x`, pytest also stops at a test that is quarantined or will be retried. The rest must still run."""
        step = self._context.inputs.settings
        assert isinstance(step, PytestStep)
        tolerable = [step.retries or self._ledger.results[test_id].quarantined for test_id, _ in self._failures]
        return bool(tolerable) and all(tolerable)

    def _limit(self, timeout: float | None, grace: float) -> None:
        self._deadline = time.monotonic() + timeout + grace if timeout else None

    def _ended(self, event: _Event) -> None:
        self._limit(self._worker.pending[event.id].timeout, _TIME_TO_EXIT)
        if event.file:
            result = self._ledger.results[event.id]
            result.file, result.line = event.file, event.line
        for attempt in event.attempts:
            attempt.started = self._started
            self._worker.record(event.id, attempt)
            if attempt.failed:
                self._failures.append((event.id, attempt))
        self._running = None

    def _conclude(self, ended: Exit) -> None:
        if ended.stopped and not self._overdue:
            return  # Another worker's error ends the step.
        outcome, words = describe_exit(replace(ended, timed_out=self._overdue))
        expected = (0, 1) if self._failures else (0,) if "started" in self._seen else (0, 5)
        if self._running:
            self._record_crash(self._running, Attempt(outcome=outcome, message=f"its process {words}"))
        elif "collected" not in self._seen:
            self._never_collected(ended, words)
        elif (
            self._overdue or "finished" not in self._seen or ended.code not in expected
        ) and not self._already_reported(ended):
            after = f", after {self._worker.process.tests[-1]}" if self._worker.process.tests else ""
            details = self._worker.read_end("stack") + self._worker.last_output()
            self._ledger.problem(f"a worker {words} outside any test{after}\n{details}", halt=not after)
        if "finished" not in self._seen:  # pytest prints these at its end.
            for test_id, attempt in self._failures:
                self._context.log(f"{test_id}\n{attempt.stack}\n{attempt.output}".rstrip() + "\n")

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
        self._ledger.problem(f"{summary}\n{self._worker.read_end('stack')}{output}", halt=True)

    def _failure(self) -> Failure | None:
        try:
            return msgspec.json.decode(self._worker.read_end("failure"), type=Failure)
        except msgspec.DecodeError:  # There was none.
            return None

    def _record_crash(self, test_id: str, attempt: Attempt) -> None:
        attempt.started, attempt.seconds = self._started, round(self._ledger.now() - self._started, 4)
        attempt.stack = self._worker.read_end("stack")
        attempt.output = "".join(
            self._worker.read_end(file.name) for file in sorted(self._worker.folder.glob("captured-*"))
        )
        self._worker.record(test_id, attempt)
        self._context.log(f"{attempt.stack}\n{attempt.output}".strip() + "\n")
