"""Writing a run's results as JUnit XML."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pipeline.common.ansi import strip_ansi
from pipeline.model.record import Record, StepRecord
from pipeline.model.verdicts import UNEXPECTED, Attempt, Suite, TestResult
from pipeline.storage.files import write_atomically

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write(record: Record, path: Path) -> None:
    """One test suite for each step. A step that did not pass, but has no failed test or check, gets one test case."""
    _save([suite for suite in map(_step, record.steps) if len(suite)], path)


def write_suites(suites: Iterable[tuple[str, Suite]], path: Path) -> None:
    _save([_suite(name, suite) for name, suite in suites], path)


def _step(step: StepRecord) -> Element:
    element = _suite(str(step.id), step.findings.tests or Suite())
    for check in step.findings.checks:
        case = _add(element, "testcase", classname=str(step.id), name=check.name, time="0")
        if check.status != "passed":
            tag = "failure" if check.status == "failed" else "skipped"
            _add(case, tag, check.detail, message=check.detail.partition("\n")[0])
    shows_a_fault = any(element.find(f"testcase/{tag}") is not None for tag in ("failure", "error"))
    if not (step.succeeded or shows_a_fault):
        case = _add(element, "testcase", classname=str(step.id), name=step.name, time=f"{step.seconds:.3f}")
        tag = {"failed": "failure", "skipped": "skipped"}.get(step.status, "error")
        _add(case, tag, message=step.reason or step.status)
    return element


def _suite(name: str, suite: Suite) -> Element:
    element = Element("testsuite", name=name)
    for test in suite.tests:
        _test(element, name, test)
    for number, problem in enumerate(suite.problems, 1):
        case = _add(element, "testcase", classname=name, name=f"problem {number} outside the tests", time="0")
        _add(case, "error", problem, message=problem.partition("\n")[0])
    return element


def _test(suite: Element, suite_name: str, test: TestResult) -> None:
    """`classname::name` is the test's id. Retries are written as Maven Surefire does, such as `<flakyFailure>`."""
    head, bracket, parameters = test.id.partition("[")
    classname, _, name = head.rpartition("::")
    case = _add(
        suite,
        "testcase",
        classname=classname or suite_name,
        name=name + bracket + parameters,
        time=f"{test.seconds:.3f}",
    )
    for key, value in (("file", test.file), ("line", test.line)):
        if value is not None:
            case.set(key, _xml_text(str(value)))
    verdict, failure = test.verdict, test.failure
    if verdict == "not-run":
        _add(case, "error", message="planned, but it did not run", type=verdict)
    elif verdict in ("skipped", "xfailed"):
        _add(case, "skipped", message=test.attempts[-1].message, type=verdict)
    elif verdict in UNEXPECTED:
        _add(case, "failure", message=f"{test.outcome}, where {test.expected} was expected", type=verdict)
    elif failure and verdict in ("quarantined", "known-failure"):
        _add(case, "skipped", failure.stack, message=f"{verdict}: {failure.message}", type=verdict)
    elif failure and verdict != "flaky":
        _add(case, _kind(failure), failure.stack, message=failure.message, type=verdict)
    for attempt in test.attempts:
        if attempt.failed and (verdict == "flaky" or attempt is not failure):
            tag = ("flaky" if verdict == "flaky" else "rerun") + _kind(attempt).title()
            _add(_add(case, tag, message=attempt.message, type=attempt.outcome), "stackTrace", attempt.stack)
    if failure and failure.output:
        _add(case, "system-out", failure.output)


def _kind(attempt: Attempt) -> str:
    return "failure" if attempt.outcome == "failed" else "error"


def _xml_text(text: str) -> str:
    return _NOT_XML.sub("", strip_ansi(text))


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    child = SubElement(parent, tag, {key: _xml_text(value) for key, value in attributes.items()})
    child.text = _xml_text(text) or None
    return child


def _save(suites: list[Element], path: Path) -> None:
    root = Element("testsuites")
    root.extend(suites)
    for element in (*suites, root):
        cases = list(element.iter("testcase"))
        element.set("tests", str(len(cases)))
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(sum(case.find(tag) is not None for case in cases)))
        element.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    indent(root)
    write_atomically(path, tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")
