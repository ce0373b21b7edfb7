"""What ctest takes and writes: its arguments, its list of tests, and its results."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.verdicts import Attempt
from pipeline.steps.testing.cases import Case, distinct

_FILTERS = {
    *("-R", "--tests-regex", "-E", "--exclude-regex", "-L", "--label-regex", "-LE", "--label-exclude"),
    *("-I", "--tests-information", "-U", "--union", "--tests-from-file", "--exclude-from-file"),
}
_OURS = {"--parallel": "`workers` or --workers", "--test-dir": "`build`", "--preset": "`build`"}
_FIXTURES = ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED")


def split_arguments(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The test filters, and the other arguments. `-k` is taken as `-R`, so one filter serves pytest and ctest."""
    filters: list[str] = []
    others: list[str] = []
    words = iter(args)
    for word in words:
        flag, equals, value = ("-R" if word == "-k" else word).partition("=")
        if instead := _OURS.get("--parallel" if re.fullmatch(r"-j\d*", flag) else flag):
            raise ConfigError(f"ctest's {flag} is set by the step. Use {instead}.")
        if flag not in _FILTERS:
            others.append(word)
        elif value := value if equals else next(words, ""):
            filters += [flag, value]
        else:
            raise ConfigError(f"ctest's {word} needs a value")
    return filters, others


def exactly_named(ids: Sequence[str]) -> str:
    """A regular expression for ctest's -R. The second test with a name has the id `NAME #2`."""
    names = dict.fromkeys(name for test_id in ids for name in (test_id, re.sub(r" #\d+$", "", test_id)))
    return "|".join(f"^{re.escape(name)}$" for name in names)


class _Property(msgspec.Struct):
    name: str
    value: Any


class ListedTest(msgspec.Struct):
    name: str
    command: list[str] = []
    backtrace: int | None = None
    properties: list[_Property] = []

    def get(self, name: str) -> Any:
        """The value of a property, or None."""
        return next((entry.value for entry in self.properties if entry.name == name), None)

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, _, value in (entry.partition("=") for entry in self.get("ENVIRONMENT") or ())}


class _Node(msgspec.Struct):
    file: int
    line: int | None = None


class _Graph(msgspec.Struct):
    files: list[str] = []
    nodes: list[_Node] = []


class Listing(msgspec.Struct, rename="camel"):
    """The output of `ctest --show-only=json-v1`. Without a filter, ctest's test number N is at index N - 1."""

    tests: list[ListedTest] = []
    backtrace_graph: _Graph = msgspec.field(default_factory=_Graph)

    def ids(self) -> list[str]:
        """Unique ids, since tests in different folders of a build can have the same name."""
        return distinct(test.name for test in self.tests)

    def cases(self, chosen: "Listing", in_project: Callable[[str], str | None]) -> list[Case]:
        """The tests that are also in `chosen`, the listing made with the user's filters."""
        wanted = {(test.name, *test.command) for test in chosen.tests}
        tests = {i: t for i, t in zip(self.ids(), self.tests, strict=True) if (t.name, *t.command) in wanted}
        cases = [self._case(test_id, test, in_project) for test_id, test in tests.items()]
        awaited = {name for case in cases for name in case.needs or ()}
        for case in cases:
            names = {tests[case.id].name, *(case.needs or ())} & awaited
            case.groups += tuple(f"test:{name}" for name in sorted(names))
        return cases

    def _case(self, test_id: str, test: ListedTest, in_project: Callable[[str], str | None]) -> Case:
        properties = {entry.name: entry.value for entry in test.properties}
        groups = properties.get("RESOURCE_GROUPS", ())
        gpus = sum(need[".type"] in ("gpu", "gpus") for group in groups for need in group["requirements"])
        node = None if test.backtrace is None else self.backtrace_graph.nodes[test.backtrace]
        file = in_project(self.backtrace_graph.files[node.file]) if node else None
        return Case(
            id=test_id,
            file=file,
            line=node.line if node and file else None,
            gpus=gpus or None,
            alone=bool(properties.get("RUN_SERIAL")),
            groups=tuple(f"fixture:{name}" for key in _FIXTURES for name in properties.get(key, ())),
            locks=tuple(f"lock:{name}" for name in properties.get("RESOURCE_LOCK", ())),
            needs=set(properties.get("DEPENDS", ())),
        )


def read_results(file: BinaryIO) -> Iterator[tuple[str, Attempt]]:
    """The names and outcomes in Test.xml. ctest's JUnit calls a missing executable skipped, and hides signals."""
    for _, element in ElementTree.iterparse(file):
        if element.tag == "Test" and "Status" in element.attrib:
            yield element.findtext("Name", ""), _attempt(element)
            element.clear()


def _attempt(test: Element) -> Attempt:
    facts = {m.attrib["name"]: m.findtext("Value", "") for m in test.iter("NamedMeasurement")}
    status, cause = facts.get("Completion Status", ""), facts.get("Exit Code", "")
    output = test.findtext("Results/Measurement/Value", "")
    if test.attrib["Status"] == "passed":
        attempt = Attempt(outcome="passed")
    elif test.attrib["Status"] == "notrun":
        skipped = status == "Disabled" or status.startswith("SKIP_")
        attempt = Attempt(outcome="skipped" if skipped else "error", message=status if skipped else output or status)
    elif cause == "Timeout":
        attempt = Attempt(outcome="timeout", message="it ran past its timeout")
    elif cause == "Failed":
        reason = facts.get("Fail Reason") or f"it exited with code {facts.get('Exit Value')}"
        attempt = Attempt(outcome="failed", message=reason)
    else:
        attempt = Attempt(outcome="crashed", message=cause or status)
    attempt.seconds = float(facts.get("Execution Time", 0))
    attempt.output = output
    return attempt
