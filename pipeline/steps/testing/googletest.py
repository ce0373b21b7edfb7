"""What GoogleTest itself says about a test that ctest passed.

ctest sees only the exit code, which is 0 when a case calls exit(0) and when the filter matches no case. So each test
gets a folder, and the variables that make GoogleTest write its files there. Other programs ignore them.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.model.verdicts import Attempt
from pipeline.steps.context import StepContext
from pipeline.steps.testing import native_stacks
from pipeline.steps.testing.ctest_formats import ListedTest
from pipeline.steps.testing.paths import in_workspace
from pipeline.storage.files import read_inside

_VARIABLES = (
    (("GTEST_SHARD_STATUS_FILE",), "{}/started"),  # Written at the start, with or without shards.
    (("TEST_PREMATURE_EXIT_FILE",), "{}/unfinished"),  # Written at the start, and deleted at the end.
    (("GTEST_OUTPUT", "XML_OUTPUT_FILE"), "xml:{}/reports/"),  # One for each program that the test runs.
)
"""The first name gets the value, unless the user has set one of the names."""
_FOLDER = "PIPELINE_GOOGLETEST"
_TOTAL = re.compile(r"(\d+) tests? from \d+ test (?:suite|case)s? ran\.")

_START = re.compile(r"Running \d+ tests? from \d+ test (?:suite|case)s?\.")


class _JsonCase(msgspec.Struct):
    status: str = ""


class _JsonSuite(msgspec.Struct):
    testsuite: list[_JsonCase] = []


class _JsonReport(msgspec.Struct):
    testsuites: list[_JsonSuite]
    failures: int | None = None


class GoogleTest:
    """Watches the tests of one ctest process. ctest sets properties by name, so equal names share their files."""

    def __init__(self, context: StepContext, folder: Path, tests: Iterable[ListedTest], shared: set[str]) -> None:
        """`shared` comes from `shared_reports`."""
        self._context, self._folder, self._shared = context, folder, shared
        self._tests = {test.name: test for test in tests}
        self._numbers = {name: str(number) for number, name in enumerate(self._tests)}
        self.env = {_FOLDER: context.inside(folder)}
        for number in self._numbers.values():
            (folder / number).mkdir(parents=True)

    def properties(self) -> str:
        """Commands for the end of a CTestTestfile.cmake. There, setting ENVIRONMENT adds to what a test has."""
        lines = []
        for names, value in _VARIABLES:
            lines.append(f"if({' AND '.join(f'NOT DEFINED ENV{{{name}}}' for name in names)})")
            for test in self._tests.values():
                if test.environment.keys().isdisjoint(names):
                    setting = f"{names[0]}=" + value.format(f"$ENV{{{_FOLDER}}}/{self._numbers[test.name]}")
                    lines.append(f'set_tests_properties({quoted(test.name)} PROPERTIES ENVIRONMENT "{setting}")')
            lines.append("endif()")
        for name, number in self._numbers.items():
            setting = f"{native_stacks.FOLDER_VARIABLE}=$ENV{{{_FOLDER}}}/{number}"
            lines.append(f'set_tests_properties({quoted(name)} PROPERTIES ENVIRONMENT "{setting}")')
        return "\n".join(lines) + "\n"

    def folder_of(self, test: ListedTest) -> Path | None:
        """Where the test's programs write, also the stack of a crash."""
        return self._folder / self._numbers[test.name] if test.name in self._numbers else None

    def judge(self, test: ListedTest, attempt: Attempt) -> None:
        """Turn a pass into a failure if GoogleTest did not finish, or ran nothing."""
        if attempt.outcome != "passed" or not (folder := self.folder_of(test)) or test.get("WILL_FAIL"):
            return
        if (folder / "unfinished").exists() or _an_earlier_program_left(test, folder, attempt.output):
            if not test.get("PASS_REGULAR_EXPRESSION"):  # With it, the user has said that the exit does not count.
                attempt.outcome, attempt.message = "crashed", "it exited with code 0 before GoogleTest had finished"
        elif (counts := self._counts(test, folder, attempt.output)) and not any(counts):
            attempt.outcome, attempt.message = "error", "GoogleTest ran no test"

    def _counts(self, test: ListedTest, folder: Path, output: str) -> list[int]:
        """How many cases each of the test's GoogleTest programs ran."""
        counts = list(self._read(folder.glob("reports/*.xml")))
        if counts or not (folder / "started").exists():
            return counts
        # The user has sent the report elsewhere. If it cannot be told from other tests' reports, only the total that
        # GoogleTest printed is left.
        own = _own_report(test)
        place = in_workspace(self._context, own) if own and own not in self._shared else None
        return list(self._read([self._context.root / place] if place else [])) or [*map(int, _TOTAL.findall(output))]

    def _read(self, reports: Iterable[Path]) -> Iterator[int]:
        """What --gtest_list_tests writes is no report of a run, and has no count of `failures`."""
        for path in reports:
            with suppress(OSError, WorkFailed, ElementTree.ParseError, msgspec.DecodeError):
                content = read_inside(self._context.root, path)
                if content.startswith(b"{"):
                    report = msgspec.json.decode(content, type=_JsonReport)
                    if report.failures is not None:
                        yield sum(case.status == "RUN" for suite in report.testsuites for case in suite.testsuite)
                elif "failures" in (root := ElementTree.fromstring(content)).attrib:
                    yield sum(case.get("status") == "run" for case in root.iter("testcase"))


def _an_earlier_program_left(test: ListedTest, folder: Path, output: str) -> bool:
    """A later program deletes its file `unfinished`. It still shows as a start with neither a total nor a report."""
    totals = list(_TOTAL.finditer(output))
    if not (totals and (folder / "started").exists()) or "TEST_PREMATURE_EXIT_FILE" in test.environment:
        return False
    return len(_START.findall(output, 0, totals[-1].start())) > max(len(totals), len([*folder.glob("reports/*.xml")]))


def shared_reports(tests: Sequence[ListedTest]) -> set[str]:
    """The report files that several tests write, each over the last."""
    return {path for path, count in Counter(map(_own_report, tests)).items() if path and count > 1}


def _own_report(test: ListedTest) -> str | None:
    """The file to which the test's command line or ENVIRONMENT sends GoogleTest's report."""
    flags = [word.partition("=")[2] for word in test.command if word.startswith("--gtest_output=")]
    path = (flags[-1] if flags else test.environment.get("GTEST_OUTPUT", "")).partition(":")[2]
    if not path or path.endswith("/"):
        return None
    return posixpath.normpath(posixpath.join(test.get("WORKING_DIRECTORY") or "", path))


def quoted(text: str) -> str:
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'
