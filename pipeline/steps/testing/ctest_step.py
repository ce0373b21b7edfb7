"""The ctest runner. ctest itself runs each batch of tests, so all test properties keep their meaning."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from pathlib import Path
from xml.etree.ElementTree import ParseError

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed, suggest
from pipeline.model.verdicts import Attempt
from pipeline.runtimes.base import Exit
from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import BASH, StepContext
from pipeline.steps.testing import by_hand, ctest_hooks, native_stacks
from pipeline.steps.testing.cases import Case, into_units
from pipeline.steps.testing.cmake_build import TESTFILE, CmakeBuild, cmake_build
from pipeline.steps.testing.ctest_formats import ListedTest, Listing, exactly_named, read_results, split_arguments
from pipeline.steps.testing.driver import Driver, testing
from pipeline.steps.testing.filters import looks_like_a_path, split_ids
from pipeline.steps.testing.googletest import GoogleTest, quoted, shared_reports
from pipeline.steps.testing.paths import in_project
from pipeline.steps.testing.settings import CtestStep
from pipeline.steps.testing.worker import Worker, describe_exit
from pipeline.storage.files import open_inside, read_inside

_BATCH = 1 / 2
_SHORTEST_BATCH = 2.0
"""In seconds. Each batch has to start a container, so shorter ones would waste time."""
_OUTPUT_LIMIT = str(300 << 10)
_STARTED = re.compile(r"^ +Start +(\d+): (.*)", re.MULTILINE)
_ENDED = re.compile(r"^(?: *\d+/\d+| +) Test +#(\d+): ", re.MULTILINE)
_SETTINGS = "DartConfiguration.tcl"
_CUSTOM_FILES = ("CTestCustom.cmake", "CTestCustom.ctest")
_LIST = 'ctest --show-only=json-v1 "${@:$1+2}" > all.json; ctest --show-only=json-v1 "${@:2}" > chosen.json'


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, CtestStep)
    ids, options = split_ids(context.inputs.selection.args)
    filters, others = split_arguments([*step.args, *options])
    with testing(context) as driver, cmake_build(context, step) as build:
        ctest = _Ctest(driver, build, others)
        ctest.collect(filters, ids)
        driver.run(ctest.launch)


def main_command(context: StepContext, leaving: ExitStack) -> MainCommand:
    step = context.inputs.settings
    assert isinstance(step, CtestStep)
    command = by_hand.prepared(context, shlex.join(["ctest", "--output-on-failure", *step.args]) + ' "$@"')
    build = leaving.enter_context(cmake_build(context, step))
    return replace(command, workdir=build.folder, env=build.env)


class _Progress:
    """Which tests ctest says that it has started and ended, by number."""

    def __init__(self, worker: Worker, ids: Sequence[str], names: Sequence[str]) -> None:
        self._worker, self._ids, self._names = worker, ids, names
        self.started: dict[int, float] = {}
        self.ended: list[int] = []

    def listen(self, text: str) -> None:
        for number, name in _STARTED.findall(text):
            if self._names[int(number) - 1 : int(number)] == [name] and int(number) not in self.started:
                self.started[int(number)] = self._worker.recorder.now()
                self._worker.start(self._ids[int(number) - 1])
        self.ended += map(int, _ENDED.findall(text))


class _Ctest:
    def __init__(self, driver: Driver, build: CmakeBuild, args: list[str]) -> None:
        self._driver, self._context, self._build, self._args = driver, driver.context, build, args
        self._env = {**build.env, "PIPELINE_CMAKE_BUILD": self._context.inside(build.folder)}

    def collect(self, filters: list[str], asked: list[str]) -> None:
        """`asked` are the ids on the command line. ctest selects them by name, so it adds their fixtures."""
        everything, chosen = self._list([*filters, "-R", exactly_named(asked)] if asked else filters)
        self._ids, self._names = everything.ids(), [test.name for test in everything.tests]
        self._tests = dict(zip(self._ids, everything.tests, strict=True))
        if unknown := [word for word in asked if word not in self._tests]:
            if unknown != asked or not all(map(self._is_path, unknown)):
                raise ConfigError(f"ctest has no test {unknown[0]!r}. {suggest(unknown[0], self._ids)}")
            asked, chosen = [], self._list(filters)[1]  # They are paths, for the run's pytest steps.
        cases = everything.cases(chosen, lambda path: in_project(self._context, path))
        names = {self._tests[test_id].name for test_id in asked}
        self._shared_reports = shared_reports(everything.tests)
        self._numbers = {test_id: number for number, test_id in enumerate(self._ids, 1)}
        self._driver.plan([case for case in cases if case.id in asked or self._tests[case.id].name not in names])
        units = into_units(list(self._driver.cases.values()), lambda case: case.groups)
        self._units = {case.id: unit for unit in units for case in unit}

    def _is_path(self, word: str) -> bool:
        return looks_like_a_path(word) or (self._context.src / word).exists()

    def _list(self, filters: list[str]) -> tuple[Listing, Listing]:
        """All tests, and those that the filters choose."""
        folder = self._run_folder(self._context.scratch / "listing", listing=True)
        quiet = [arg for arg in self._args if arg not in ("-V", "-VV", "--verbose", "--extra-verbose", "-Q", "--quiet")]
        argv = [*BASH, _LIST, "ctest", str(len(filters)), *filters, *quiet]
        ended = self._context.run(argv, env=self._env, workdir=folder)
        if failure := ctest_hooks.failure(self._context, folder):
            raise WorkFailed(failure)
        if not ended.ok:
            raise WorkFailed(f"ctest {describe_exit(ended)[1]} while listing the tests")
        return self._listing(folder / "all.json"), self._listing(folder / "chosen.json")

    def _listing(self, path: Path) -> Listing:
        try:
            return msgspec.json.decode(read_inside(self._context.root, path), type=Listing)
        except msgspec.DecodeError as error:
            raise WorkFailed(f"ctest's list of tests cannot be read (CMake 3.14 or newer is needed): {error}") from None

    def _run_folder(self, folder: Path, properties: str = "", *, listing: bool = False) -> Path:
        """Set up a folder to run ctest in. Each process needs its own, or they would overwrite each other's results."""
        folder.mkdir(exist_ok=True)
        (folder / TESTFILE).write_text('subdirs("$ENV{PIPELINE_CMAKE_BUILD}")\n' + properties, "utf-8")
        (folder / _SETTINGS).touch()
        if (self._build.folder / _SETTINGS).exists():
            settings = read_inside(self._context.root, self._build.folder / _SETTINGS)
            # ctest would write its results to the folder named there.
            (folder / _SETTINGS).write_bytes(re.sub(rb"(?m)^BuildDirectory:.*", b"", settings))
        for name in _CUSTOM_FILES:
            if (self._build.folder / name).exists():
                ctest_hooks.wrap(folder / name, listing=listing)
        return folder

    def launch(self, worker: Worker) -> None:
        if not (cases := self._with_distinct_names(worker.take(_BATCH, _SHORTEST_BATCH))):
            return
        tests = [self._tests[case.id] for case in self._with_fixtures(cases)]
        googletest = GoogleTest(self._context, worker.folder / "googletest", tests, self._shared_reports)
        folder = self._run_folder(
            worker.folder, googletest.properties() + self._watch_for_hangs(worker, tests, googletest)
        )
        # The format of `ctest -I`: an empty range, then test numbers. Each needs a comma after it.
        (folder / "numbers").write_text("0,0,0," + "".join(f"{self._numbers[case.id]}," for case in cases))
        argv = ["ctest", "-T", "Test", "--no-compress-output", "--output-on-failure", "-I", "numbers"]
        argv += ["--test-output-size-passed", _OUTPUT_LIMIT, "-j", str(self._parallel(worker))]
        if timeout := self._driver.step.test_timeout:
            argv += ["--timeout", str(timeout)]
        progress = _Progress(worker, self._ids, self._names)
        ended = worker.run([*argv, *self._args], self._env | googletest.env, workdir=folder, listen=progress.listen)
        if not ended.stopped:
            self._conclude(worker, progress, ended, googletest)

    def _timeout(self, test: ListedTest) -> float | None:
        """None also where only ctest knows it."""
        is_in_arguments = any(word.startswith(("--timeout", "--test-timeout")) for word in self._args)
        if is_in_arguments or test.get("TIMEOUT_AFTER_MATCH"):
            return None
        return self._driver.step.test_timeout if (own := test.get("TIMEOUT")) is None else own

    def _watch_for_hangs(self, worker: Worker, tests: Sequence[ListedTest], googletest: GoogleTest) -> str:
        """ctest kills a test without its stacks. Returns the properties that make it wait for our watcher."""
        limited = [(test, seconds) for test in tests if (seconds := self._timeout(test))]
        limits = {folder: seconds for test, seconds in limited if (folder := googletest.folder_of(test))}
        grace = native_stacks.limit(self._context, worker.folder, limits) if limits else 0
        return "".join(f"set_tests_properties({quoted(t.name)} PROPERTIES TIMEOUT {s + grace})\n" for t, s in limited)

    def _with_distinct_names(self, cases: Sequence[Case]) -> list[Case]:
        """Leave a test for a later process if an unrelated one has its name, so that each has its own properties."""
        kept: list[Case] = []
        taken: set[str] = set()
        for unit in into_units(cases, lambda case: case.groups):
            if taken.isdisjoint(names := {self._tests[case.id].name for case in unit}):
                kept += unit
                taken |= names
        return kept

    def _with_fixtures(self, cases: Sequence[Case]) -> list[Case]:
        """The tests that ctest may run when it is asked for these: it adds their fixtures to a retry."""
        firsts = dict.fromkeys(self._units[case.id][0].id for case in cases)
        return [case for first in firsts for case in self._units[first]]

    def _parallel(self, worker: Worker) -> int:
        """ctest's `-j`. It is above 1 when a shared fixture puts most tests in one batch, and they need no GPU."""
        if worker.gpus or worker.one_unit:
            return 1
        return max(1, self._driver.most_workers(0) * len(worker.pending) // len(self._driver.cases))

    def _conclude(self, worker: Worker, progress: _Progress, ended: Exit, googletest: GoogleTest) -> None:
        outcome, words = describe_exit(ended)
        results = self._results(worker, progress)
        if not results:  # ctest died. Whatever was not running then is run again.
            running = progress.started.keys() - progress.ended
            message = f"ctest {words} while it ran"
            results = [
                (number, Attempt(outcome=outcome, message=message, output=worker.last_output())) for number in running
            ]
        explained = any(attempt.failed for _, attempt in results)
        for number, attempt in results:
            googletest.judge(test := self._tests[self._ids[number - 1]], attempt)
            if attempt.seconds > (self._timeout(test) or inf):
                attempt.outcome, attempt.message = "timeout", "it ran past its timeout"
            if not attempt.failed:
                attempt.output = ""
            elif folder := googletest.folder_of(test):
                stack = native_stacks.of_last_crash(self._context, folder)
                stack += native_stacks.of_hang(self._context, folder)
                self._context.log(stack)
                attempt.stack += stack
            if ended.out_of_memory and attempt.outcome == "crashed" and "killed" in attempt.message:
                attempt.outcome, attempt.message = outcome, f"it {words}"
            attempt.started = progress.started.get(number, worker.process.started)
            if self._ids[number - 1] in self._driver.cases:
                worker.record(self._ids[number - 1], attempt)
        if failure := ctest_hooks.failure(self._context, worker.folder):
            worker.recorder.problem(failure, halt=not results)
        elif ended.code and not explained:
            worker.recorder.problem(f"ctest {words} outside any test\n{worker.last_output()}", halt=not results)

    def _results(self, worker: Worker, progress: _Progress) -> list[tuple[int, Attempt]]:
        """The results by test number. Test.xml has only names, in the order in which the tests ended."""
        numbers: dict[str, list[int]] = defaultdict(list)
        ended = [number for number in progress.ended if number in progress.started]
        for number in dict.fromkeys([*ended, *(self._numbers[test_id] for test_id in worker.pending)]):
            numbers[self._names[number - 1]].append(number)
        try:
            for path in worker.folder.glob("Testing/*/Test.xml"):
                with open_inside(self._context.root, path) as file:
                    return [(numbers[name].pop(0), attempt) for name, attempt in read_results(file) if numbers[name]]
        except ParseError:
            pass
        return []
