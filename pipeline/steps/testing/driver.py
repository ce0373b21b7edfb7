"""Running one shard of a suite on this machine, for any runner: plan, workers, retries, results."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from pipeline import devices
from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.progress import NETWORK_FAULT
from pipeline.model.verdicts import FAULTS, Suite, without_shard
from pipeline.reports import junit
from pipeline.steps.context import StepContext
from pipeline.steps.testing import durations, last_failures, sharding
from pipeline.steps.testing.cases import ALL_GPUS, Case, Unit, apply_settings, into_units
from pipeline.steps.testing.coverage.measure import Measurement
from pipeline.steps.testing.environment import Environment
from pipeline.steps.testing.filters import filter_of
from pipeline.steps.testing.pool import Launch, Pool, reserve_gpus
from pipeline.steps.testing.queues import Queues
from pipeline.steps.testing.settings import TestStep
from pipeline.steps.testing.step_expectations import StepExpectations
from pipeline.steps.testing.suite_recorder import SuiteRecorder, failure_reasons
from pipeline.steps.testing.worker import Worker
from pipeline.storage.files import read_inside, real_folder


@contextmanager
def testing(context: StepContext) -> Iterator["Driver"]:
    """Wraps a runner's work. Writes the results however that ends, then raises WorkFailed if the suite failed."""
    driver = Driver(context)
    try:
        if driver.step.prepare:
            context.shell(driver.step.prepare)
        yield driver
        if driver.coverage and not driver.recorder.halted.is_set():
            driver.coverage.finish()
        driver.expected.conclude([driver.recorder.masked_id(case.id) for case in driver.collected])
    finally:
        driver.environment.close()
        driver.publish()
    if found := failure_reasons(driver.recorder.suite):
        raise WorkFailed("; ".join(found) + _network_advice(driver))


def _network_advice(driver: "Driver") -> str:
    """Names the tests that failed with a network error in a step that has no network."""
    if driver.step.network or not driver.context.in_container:
        return ""
    offline = dict.fromkeys(
        test.id
        for test in driver.recorder.suite.tests
        if test.fails_step and any(NETWORK_FAULT.search(f"{a.message}\n{a.stack}\n{a.output}") for a in test.attempts)
    )
    if not offline:
        return ""
    return (
        f"\n{len(offline)} of them could not connect, and this step has no network. Under"
        f" [steps.{driver.context.inputs.id.name}], set `network = true`, or let them fail with:"
        f"\nquarantine = {json.dumps([*driver.step.quarantine, *offline], ensure_ascii=False)}"
    )


class Driver:
    def __init__(self, context: StepContext) -> None:
        assert isinstance(context.inputs.settings, TestStep)
        self.context, self.step, self.selection = context, context.inputs.settings, context.inputs.selection
        self._replay = self.selection.replay.get(str(context.inputs.id))
        used = filter_of(self.step, context.inputs.env, self.selection.args)
        suite = Suite(runner=self.step.kind, shard=self.selection.shard, filter=used)
        context.findings.tests = suite
        self.recorder = SuiteRecorder(suite, context.mask, context.mask_test_id, context.log)
        self.expected = StepExpectations(context, suite)
        self.environment = Environment(context)
        measures = self.step.coverage or self.selection.coverage
        self.coverage = Measurement(context, self.environment) if measures else None
        self.cases: dict[str, Case] = {}
        """This shard's tests by id, once `plan` has been called."""
        self.collected: Sequence[Case] = ()
        """The tests of all shards."""
        self._replayed: list[list[Case]] = []
        self._without_gpu: list[str] = []
        self._device = devices.get(context.inputs.target.device)
        self._committed_durations = self._read_committed_durations()
        self._file_durations = self._durations_in_use()
        self._last_failures = last_failures.LastFailures.load(context.memory / "tests.json")
        self.retries_left = self.step.retries
        self.one_worker = False

    def plan(self, collected: Sequence[Case], last_failed: last_failures.Use = "") -> None:
        """Choose this machine's tests from all that there are."""
        if (unused := apply_settings(collected, self.step)) and not self.selection.args:
            self.context.log(f"note: these patterns match no planned test: {', '.join(unused)}\n")
        index, count = self.selection.shard
        if self._replay is None:
            mine = sharding.shards(collected, count, self._file_durations)[index - 1]
        else:
            mine = self._resolve_replay(collected, self._replay)
        if last_failed and self._replay is None:
            collected, mine = self._use_last_failures(last_failed, collected, mine)
        elif self._file_durations.failed and self._replay is None:
            failed = self._with_tied_tests({*self._file_durations.failed}, mine)
            mine = sorted(mine, key=lambda case: case.id not in failed)
        for position, case in enumerate(mine):
            case.position = position
            self._resolve_gpus(case)
        self.cases = {case.id: case for case in mine}
        self._estimates = self._file_durations.estimate(mine)
        self.collected = collected
        self.recorder.plan(collected, mine)
        self.recorder.suite.without_gpu, self.recorder.suite.vanished = len(self._without_gpu), self._vanished()
        for test_id in self._without_gpu:
            self.recorder.results[test_id].expected = None
        self.context.log(
            f"{len(mine)} of {len(collected)} tests planned"
            + (f" for shard {index}/{count}" if count > 1 else "")
            + "\n"
        )

    def _vanished(self) -> list[str]:
        if self.recorder.suite.filter:
            return []
        before = self._committed_durations.tests_of(self.context.inputs.id.name, self.context.inputs.id.target or "")
        now = {without_shard(self.recorder.masked_id(case.id)) for case in self.collected}
        return sorted({*map(without_shard, before)} - now)

    def _with_tied_tests(self, recorded: set[str], cases: Sequence[Case]) -> set[str]:
        """The ids of the recorded tests, and of those that they are tied to."""
        return {
            case.id
            for unit in into_units(cases, lambda case: case.groups)
            if any(self.recorder.masked_id(case.id) in recorded for case in unit)
            for case in unit
        }

    def _use_last_failures(
        self, use: last_failures.Use, collected: Sequence[Case], mine: list[Case]
    ) -> tuple[Sequence[Case], list[Case]]:
        """All tests and this shard's, for `--lf` or `--ff`."""
        self.context.cacheable = False  # The last failures are not in the cache key.
        failed = self._with_tied_tests(self._last_failures.failed, collected)
        if use == "first":
            return collected, sorted(mine, key=lambda case: case.id not in failed)
        if not failed and use == "only-or-all":
            self.context.log("none of these tests failed last time, so all of them run\n")
            return collected, mine
        self.recorder.suite.filter = self.recorder.suite.filter or "--lf"  # It may come from `addopts`.
        return [case for case in collected if case.id in failed], [case for case in mine if case.id in failed]

    def run(self, launch: Launch, *, collects: bool = False) -> None:
        """Run the planned tests. With `collects`, the first process to know the tests calls `plan`.

        That saves a separate collection, which in a large suite takes minutes.
        """
        if collects:
            gpus, replaying = self.context.inputs.gpus, self._replay is not None
            workers = 1 if replaying else self.most_workers(gpus)
            self._phase(launch, gpus, workers, lambda: [] if replaying else self._kinds(self._waiting())[gpus, False])
        if self._replay is None:
            self._run_all(launch, self._waiting(), one_unit=False)
            while self.retries_left:
                self.retries_left -= 1
                self._run_all(launch, self._to_retry(), one_unit=True)
        for unit in filter(None, ([case for case in cases if case.skip is None] for cases in self._replayed)):
            self._phase(launch, _gpus_of(unit), 1, [unit].copy)

    def run_extra_process(self, launch: Launch) -> None:
        """One process by itself, whose tests do not come from the queues."""
        with reserve_gpus(self.context, _gpus_of([*self.cases.values()]), 1) as taken:
            empty = partial(Queues, [], 1, self._estimates)
            launch(Worker(Pool(self.context, self.recorder, self.environment, taken, empty, one_unit=True), 0))

    def publish(self) -> None:
        context, suite = self.context, self.recorder.suite
        context.findings.summary = (
            "failed before the first test" if suite.problems and not suite.tests else suite.summary()
        )
        if suite.without_gpu:
            context.findings.summary += f" ({suite.without_gpu} skipped for lack of GPUs)"
        if bad := sorted(gpu.id for gpu in context.gpu_health.set_aside):
            context.findings.summary += f" (bad GPUs set aside: {', '.join(bad)})"
        if not_probed := context.gpu_health.not_probed:
            context.findings.summary += f" (GPUs not probed: {', '.join(not_probed)})"
        if self.coverage:
            context.findings.summary += self.coverage.summary
        out = real_folder(context.root, context.out.name)
        junit.write_suites([(str(context.inputs.id), suite)], out / "junit.xml")
        measured = {context.inputs.id.name: {context.inputs.id.target or "": durations.measured(suite.tests)}}
        durations.DurationsFile(steps=measured).save(out / durations.DEFAULT_FILE)
        self._last_failures.save_with(suite.tests, context.memory / "tests.json")

    def _resolve_replay(self, collected: Sequence[Case], processes: Sequence[Sequence[str]]) -> list[Case]:
        """The tests to replay. The recorded ids may have secrets masked in them."""
        known = {self.context.mask_test_id(case.id): case for case in collected} | {case.id: case for case in collected}
        if missing := {test_id for ids in processes for test_id in ids} - known.keys():
            self.recorder.problem(f"{len(missing)} test(s) to replay do not exist, such as {min(missing)}", halt=True)
            return []
        self._replayed = [[known[test_id] for test_id in dict.fromkeys(ids)] for ids in processes]
        return list({case.id: case for cases in self._replayed for case in cases}.values())

    def _read_committed_durations(self) -> durations.DurationsFile:
        """Read from the step's copy of the project, so that the cache key covers the file."""
        context = self.context
        path = context.src / (self.step.durations or durations.DEFAULT_FILE)
        if path.exists():
            return durations.parse(read_inside(context.root, path), path.name)
        if self.step.durations and not self.selection.durations:
            raise ConfigError(
                f"steps.{context.inputs.id.name}.durations: the step's inputs hold no {self.step.durations}"
            )
        return durations.DurationsFile()

    def _durations_in_use(self) -> durations.Durations:
        context, found = self.context, self._committed_durations
        if self.selection.durations:
            found = durations.parse(context.stored(self.selection.durations), "the file given with --durations")
        return found.lookup(context.inputs.id.name, context.inputs.id.target or "")

    @cached_property
    def _gpus_present(self) -> int:
        return len(self._device.find())

    def _resolve_gpus(self, case: Case) -> None:
        if not self._device.HAS_GPUS:
            case.gpus = 0
        elif case.gpus is None:
            case.gpus = self.context.inputs.gpus
        elif case.gpus == ALL_GPUS:
            case.gpus = max(self._gpus_present, 1)
        if self.selection.without_gpu and case.skip is None and case.gpus and case.gpus > self._gpus_present:
            self._without_gpu.append(case.id)
            case.skip = f"needs {case.gpus} GPU(s), and this machine shows {self._gpus_present} (--without-gpu)"

    def _waiting(self) -> list[Case]:
        return [case for case in self.cases.values() if not self.recorder.results[case.id].attempts]

    def _to_retry(self) -> list[Case]:
        """The failed tests, and those that they rely on."""
        units = {
            case.id: unit for unit in into_units(list(self.cases.values()), lambda case: case.groups) for case in unit
        }
        wanted = {result.script or key for key, result in self.recorder.results.items() if result.verdict in FAULTS}
        unseen = list(wanted)
        while unseen:
            case = self.cases[unseen.pop()]
            needed = {other.id for other in units[case.id]} if case.needs is None else case.needs & self.cases.keys()
            unseen += needed - wanted
            wanted |= needed
        return [case for case in self.cases.values() if case.id in wanted and case.skip is None]

    def _kinds(self, cases: Sequence[Case]) -> dict[tuple[int, bool], list[Unit]]:
        """The units, grouped by how many GPUs they need and whether they must run alone."""
        kinds: dict[tuple[int, bool], list[Unit]] = defaultdict(list)
        for unit in into_units(cases, lambda case: case.groups + case.locks):
            kinds[_gpus_of(unit), any(case.alone for case in unit)].append(unit)
        return kinds

    def _run_all(self, launch: Launch, cases: Sequence[Case], *, one_unit: bool) -> None:
        kinds = self._kinds(cases)
        for gpus, alone in sorted(kinds):
            units = kinds[gpus, alone]
            workers = 1 if alone else self.most_workers(gpus, len(units))
            self._phase(launch, gpus, workers, units.copy, one_unit=one_unit or alone)

    def most_workers(self, gpus: int, units: int | None = None) -> int:
        room = max(self._gpus_present // gpus, 1) * self.step.workers_per_gpu if gpus else self.context.cpus
        asked = 1 if self.one_worker else self.selection.workers or self.step.workers or room
        return min(asked, units or asked)

    def _phase(
        self, launch: Launch, gpus: int, workers: int, units: Callable[[], Sequence[Unit]], *, one_unit: bool = False
    ) -> None:
        """Run units that need the same number of GPUs. `units` is called once the tests are planned."""
        first = len(self.recorder.suite.processes)

        def left() -> list[Unit]:
            results = self.recorder.results
            lacking = ([c for c in unit if all(a.process < first for a in results[c.id].attempts)] for unit in units())
            return list(filter(None, lacking))

        def queues() -> Queues:
            return Queues(left(), len(taken), self._estimates)

        while not self.recorder.halted.is_set():
            with reserve_gpus(self.context, gpus, workers, self.step.workers_per_gpu) as taken:
                pool = Pool(self.context, self.recorder, self.environment, taken, queues, one_unit)
                pool.run(launch)
            if not pool.lost_gpu:
                return
            self.recorder.resume()


def _gpus_of(unit: Unit) -> int:
    return max(case.gpus or 0 for case in unit)
