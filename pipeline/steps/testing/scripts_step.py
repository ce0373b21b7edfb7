"""The scripts runner. Each named command is a test, and so is each test case in the JUnit files that it writes."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.model.config.base import Step
from pipeline.model.verdicts import FAULTS, Attempt, TestResult
from pipeline.runtimes.base import Exit
from pipeline.steps.by_hand import MainCommand
from pipeline.steps.context import AGENT, BASH, StepContext
from pipeline.steps.testing import by_hand, native_stacks
from pipeline.steps.testing.cases import ALL_GPUS, Case, distinct, selects
from pipeline.steps.testing.driver import Driver, testing
from pipeline.steps.testing.filters import split_ids
from pipeline.steps.testing.junit_input import read_cases
from pipeline.steps.testing.paths import in_project
from pipeline.steps.testing.settings import Script, ScriptsStep
from pipeline.steps.testing.worker import Worker, describe_exit
from pipeline.storage.files import open_inside, read_inside

_WHOLE = (1, 1)
_Matches = dict[str, dict[str, str]]
"""By glob: the names of the copies, and the paths that they were copied from."""


def run(context: StepContext) -> None:
    with testing(context) as driver:
        scripts = _Scripts(driver)
        driver.plan(list(scripts.cases()))
        driver.run(scripts.launch)


def tests_script(step: Step) -> str:
    """It takes the name of a script."""
    assert isinstance(step, ScriptsStep)
    cases = ""
    for name, script in step.scripts.items():
        variables = (f"{key}={value}" for key, value in _variables(script, _WHOLE, coverage=False).items())
        cases += f"{shlex.quote(name)}) {shlex.join(['env', *variables, *BASH, script.run])};; "
    usage = shlex.quote(f"usage: rerun {'|'.join(step.scripts)}")
    return f"case ${{1:-}} in {cases}*) echo {usage}; exit 2;; esac"


def main_command(context: StepContext, leaving: ExitStack) -> MainCommand:
    return by_hand.prepared(context, tests_script(context.inputs.settings))


def _variables(script: Script, part: tuple[int, int], *, coverage: bool) -> dict[str, str]:
    """A script that does not shard itself sees shard 1/1, so that it runs all of its tests."""
    index, count = part
    return {
        **{name: str(value) for name, value in script.env.items()},
        "PIPELINE_SHARD": f"{index}/{count}",
        "PIPELINE_SHARD_INDEX": str(index),
        "PIPELINE_SHARD_COUNT": str(count),
        "PIPELINE_COVERAGE": "1" if coverage else "",
    }


def _keywords(args: Sequence[str]) -> list[str]:
    """The patterns of `-k PATTERN`. Beside that, other arguments are for the run's other test steps."""
    words = [word for arg in args for word in (("-k", arg[2:]) if arg.startswith("-k") and arg[2:] else (arg,))]
    if words[-1:] == ["-k"] or (words and "-k" not in words):
        raise ConfigError(
            f"a scripts step takes only its tests' ids and `-k PATTERN` as a filter, not: {' '.join(args)}"
        )
    return [words[index + 1] for index, word in enumerate(words) if word == "-k"]


class _Scripts:
    def __init__(self, driver: Driver) -> None:
        assert isinstance(driver.step, ScriptsStep)
        self._driver, self._context, self._step = driver, driver.context, driver.step
        self._scripts: dict[str, Script] = {}
        self._parts: dict[str, tuple[int, int]] = {}
        """By id: which part of its work a sharded script does."""

    def cases(self) -> Iterator[Case]:
        args, count = self._driver.selection.args, self._driver.selection.shard[1]
        asked = {word: found for word in split_ids(args)[0] if (found := self._named_by(word))}
        keywords = _keywords([word for word in args if word not in asked])
        for name, script in self._step.scripts.items():
            parts = {part for script_name, part in asked.values() if script_name == name}
            if (keywords or asked) and not parts and not any(selects(f"*{keyword}*", name) for keyword in keywords):
                continue
            applies = script.when is None
            if not (applies and script.splits_itself):
                parts = {_WHOLE}
            elif not parts or _WHOLE in parts:
                parts = {(index, count) for index in range(1, count + 1)}
            for part in sorted(parts):
                test_id = name if part == _WHOLE else "{}[{}/{}]".format(name, *part)
                self._scripts[test_id], self._parts[test_id] = script, part
                yield Case(
                    id=test_id,
                    shard=part[0] if part[1] == count > 1 else None,
                    gpus=ALL_GPUS if script.gpus == "all" else script.gpus,
                    timeout=script.timeout,
                    skip=None if applies else f"`when` is false: {script.when}",
                    locks=self._locks(script),
                )

    def _named_by(self, test_id: str) -> tuple[str, tuple[int, int]] | None:
        """The script and the part of it that give this id: `NAME`, `NAME[2/4]`, or either with `::CASE` behind it."""
        for name in sorted(self._step.scripts, key=len, reverse=True):
            if match := re.match(rf"{re.escape(name)}(?:\[(\d+)/(\d+)\])?(?:$|::)", test_id):
                index, count = int(match[1] or 1), int(match[2] or 1)
                return (name, (index, count)) if 1 <= index <= count else None
        return None

    def _globs(self, script: Script) -> tuple[str, ...]:
        return script.junit + (script.lcov if self._driver.coverage else ())

    def _locks(self, script: Script) -> tuple[str, ...]:
        """Locks for the script's output globs, so that scripts that may write the same files do not run at once."""
        others = [glob for other in self._step.scripts.values() for glob in self._globs(other)]
        return tuple(
            o for o in others if any(o == own or fnmatchcase(own, o.replace("**/", "*")) for own in self._globs(script))
        )

    def launch(self, worker: Worker) -> None:
        """One process runs one script. The rest of its unit goes back to the queue."""
        for case in worker.take(share=0)[:1]:
            script = self._scripts[case.id]
            task = {"run": script.run, "globs": self._globs(script)}
            (worker.folder / "script.json").write_bytes(msgspec.json.encode(task))
            worker.gpus = worker.gpus[: case.gpus]
            worker.start(case.id)
            argv = ["python", f"{AGENT}/testing_script.py", self._context.inside(worker.folder)]
            env = _variables(script, self._parts[case.id], coverage=bool(self._driver.coverage))
            if timeout := case.timeout:
                timeout += native_stacks.limit(self._context, worker.folder, {worker.folder: timeout})
            try:
                ended = worker.run(argv, env, timeout=timeout)
            except WorkFailed as error:
                self._record(worker, case, Attempt(outcome="timeout", message=str(error)))
                raise
            if native_stacks.has_hung(worker.folder):
                ended = replace(ended, timed_out=True)
            if not ended.stopped:
                self._record(worker, case, self._judge(worker, case, ended))

    def _record(self, worker: Worker, case: Case, attempt: Attempt) -> None:
        attempt.started, attempt.seconds = worker.process.started, worker.process.seconds
        if attempt.failed:
            attempt.output = worker.last_output()
            attempt.stack = native_stacks.of_last_crash(self._context, worker.folder)
            attempt.stack += native_stacks.of_hang(self._context, worker.folder)
            self._context.log(attempt.stack)
        worker.record(case.id, attempt)

    def _judge(self, worker: Worker, case: Case, ended: Exit) -> Attempt:
        outcome, words = describe_exit(ended)
        if not (listing := worker.folder / "matches.json").exists():
            return Attempt(outcome=outcome, message=f"it {words}")
        matches = msgspec.json.decode(read_inside(self._context.root, listing), type=_Matches)
        reported, flaws = self._read_outputs(worker, case, matches)
        if not ended.ok:
            return Attempt(
                outcome="failed" if 0 < ended.code <= 128 and outcome == "crashed" else outcome, message=f"it {words}"
            )
        if flaws:
            return Attempt(outcome="error", message="; ".join(flaws))
        if failed := [test.id for test in reported if test.outcome in FAULTS]:
            return Attempt(outcome="failed", message=f"it exited with code 0, but {failed[0]} did not pass")
        return Attempt(outcome="passed")

    def _read_outputs(self, worker: Worker, case: Case, matches: _Matches) -> tuple[list[TestResult], list[str]]:
        """Read the files that a script wrote. Returns its cases, and what is wrong with the files."""
        script = self._scripts[case.id]
        flaws = [f"it wrote no file that matches {glob}" for glob in self._globs(script) if not matches.get(glob)]
        found: list[TestResult] = []
        for copy, name in _files(worker, matches, script.junit):
            try:
                with open_inside(self._context.root, copy) as file:
                    found += read_cases(file)
            except ValueError as error:
                flaws.append(f"{name} is not usable as JUnit XML: {error}")
        if coverage := self._driver.coverage:
            for copy, name in _files(worker, matches, script.lcov):
                try:
                    coverage.add(copy)
                except ValueError as error:
                    flaws.append(f"{name} is not usable as LCOV: {error}")
        if script.junit and not found and not flaws and self._parts[case.id] == _WHOLE:
            flaws.append("its JUnit files hold no test")
        return self._record_cases(worker, case, found), flaws

    def _record_cases(self, worker: Worker, case: Case, found: list[TestResult]) -> list[TestResult]:
        """Record the script's test cases, adding to their earlier attempts on a retry. Returns all of its cases."""
        recorder = worker.recorder
        script = case.id if self._parts[case.id] == _WHOLE else case.id.rpartition("[")[0]
        for test, test_id in zip(found, distinct(f"{case.id}::{test.id}" for test in found), strict=True):
            if test_id not in recorder.results:
                names = (test_id, f"{script}::{test.id}")
                tolerated = case.quarantined or any(selects(p, name) for p in self._step.quarantine for name in names)
                file = test.file and in_project(self._context, test.file)
                recorder.add(TestResult(id=test_id, script=case.id, file=file, line=test.line, quarantined=tolerated))
            for attempt in test.attempts:
                attempt.started = worker.process.started
                worker.record(test_id, attempt)
        return [test for test in list(recorder.results.values()) if test.script == case.id]


def _files(worker: Worker, matches: _Matches, globs: Sequence[str]) -> list[tuple[Path, str]]:
    """Each once, however many globs match it."""
    return list({worker.folder / copy: name for glob in globs for copy, name in matches.get(glob, {}).items()}.items())
