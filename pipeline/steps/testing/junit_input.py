"""Reading the JUnit files that a `scripts` step's scripts write."""

import math
from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pipeline.model.verdicts import Attempt, Outcome, TestResult

_FAULTS: dict[str, Outcome] = {"failure": "failed", "error": "error"}
_EARLIER_FAULTS: dict[str, Outcome] = {"flakyFailure": "failed", "flakyError": "error"}


def read_cases(file: BinaryIO) -> list[TestResult]:
    """Raises ValueError if the file is not JUnit XML, or counts a failure that none of its test cases has."""
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(str(error)) from None
    if root.tag not in ("testsuites", "testsuite"):
        raise ValueError(f"its root element is <{root.tag}>")
    tests = [_test(case) for case in root.iter("testcase")]
    suites = [root, *root.iter("testsuite")]
    if any(_number(suite, "failures") or _number(suite, "errors") for suite in suites) and not any(
        test.failure for test in tests
    ):
        raise ValueError("it counts failures or errors, but none of its cases shows one")
    return tests


def _test(case: Element) -> TestResult:
    earlier = [_fault(child, _EARLIER_FAULTS[child.tag]) for child in case if child.tag in _EARLIER_FAULTS]
    last = _attempt(case)
    last.seconds = _number(case, "time")
    return TestResult(
        id="::".join(filter(None, (case.get("classname"), case.get("name", "unnamed")))),
        file=case.get("file"),
        line=int(_number(case, "line")) or None,
        attempts=[*earlier, last],
    )


def _attempt(case: Element) -> Attempt:
    for child in case:
        if child.tag in _FAULTS:
            attempt = _fault(child, _FAULTS[child.tag])
            attempt.output = case.findtext("system-out", "") + case.findtext("system-err", "")
            return attempt
    if (skipped := case.find("skipped")) is not None:
        return Attempt(outcome="skipped", message=skipped.get("message") or skipped.text or "")
    if case.get("status") in ("notrun", "disabled") or case.get("result") in ("skipped", "suppressed"):
        return Attempt(outcome="skipped", message="disabled")
    return Attempt(outcome="failed" if case.get("status") in ("fail", "failed") else "passed")


def _fault(element: Element, outcome: Outcome) -> Attempt:
    stack = "".join(element.itertext()).strip()
    # GoogleTest's message starts with a line that holds only the place.
    return Attempt(outcome=outcome, message=" ".join((element.get("message") or stack).split()), stack=stack)


def _number(element: Element, attribute: str) -> float:
    """Zero for what is missing or malformed: times and lines are not worth failing for."""
    try:
        value = float(element.get(attribute, ""))
    except ValueError:
        return 0
    return value if math.isfinite(value) and 0 < value < 1e9 else 0
