"""The files that test steps read and write."""

import io
import json
from xml.etree import ElementTree

import pytest

from pipeline.common.errors import ConfigError
from pipeline.model.record import CheckResult, Findings, Record, StepRecord
from pipeline.model.verdicts import Attempt, Suite
from pipeline.model.verdicts import TestResult as Result
from pipeline.reports import junit
from pipeline.steps.testing import durations
from pipeline.steps.testing.junit_input import read_cases


def result(*outcomes, **facts):
    return Result(id="a.py::t[x::y]", attempts=[Attempt(outcome=outcome) for outcome in outcomes], **facts)


@pytest.mark.parametrize(
    ("test", "verdict", "fails"),
    [
        (result(), "not-run", True),
        (result(quarantined=True), "not-run", True),
        (result("crashed", "passed"), "flaky", False),
        (result("failed", "skipped"), "failed", True),
        (result("passed", "timeout"), "timeout", True),
        (result("crashed", quarantined=True), "quarantined", False),
        (result("passed", quarantined=True), "passed", False),
    ],
)
def test_what_attempts_come_to(test, verdict, fails):
    assert (test.verdict, test.fails_step) == (verdict, fails)


def test_junit_shows_every_failed_step_and_survives_any_text(tmp_path):
    noisy = result("failed")
    noisy.attempts[0].message = "\x1b[31m<red>\x00\ud800"
    findings = {
        "build": Findings(),
        "test": Findings(tests=Suite(tests=[noisy])),
        "late": Findings(tests=Suite(tests=[result("passed")])),
        "check": Findings(checks=[CheckResult(name="rpath", status="failed", detail="bad")]),
    }
    steps = [StepRecord(name=n, target="cpu", status="failed", reason="why", findings=f) for n, f in findings.items()]
    junit.write(Record(id="1", status="failed", steps=steps), tmp_path / "junit.xml")
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.get("failures") for suite in root] == ["1"] * 4
    case = root[1][0]
    assert (case.get("classname"), case.get("name"), case[0].get("message")) == ("a.py", "t[x::y]", "<red>")


def test_handed_over_junit():
    text = """\ufeff<testsuites>\r
      <testsuite><testcase name="a" time="1,5" line="x"><flakyFailure message="once"/></testcase></testsuite>
      <testcase name="b" status="notrun"/><testcase name="c" time="2"><error>trace</error></testcase>
    </testsuites>"""
    cases = read_cases(io.BytesIO(text.encode()))
    assert [(case.id, case.verdict, case.seconds) for case in cases] == [
        ("a", "flaky", 0),
        ("b", "skipped", 0),
        ("c", "error", 2),
    ]
    for bad in (b"", b"<html/>", b'<testsuite errors="1"><testcase name="a"/></testsuite>'):
        with pytest.raises(ValueError, match=r"no element|root element|counts failures"):
            read_cases(io.BytesIO(bad))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_durations_files_as_editors_save_them(encoding, tmp_path):
    durations.DurationsFile(steps={"test": {"cuda": durations.Durations({"é": 2.0})}}).save(tmp_path / "d.json")
    for text in ((tmp_path / "d.json").read_text(), json.dumps({"é": 2})):
        file = durations.parse(text.replace("\n", "\r\n").encode(encoding), "d.json")
        assert file.lookup("test", "cpu").tests == {"é": 2}


@pytest.mark.parametrize("text", ["", "[]", '{"a": -1}', '{"a": NaN}', '{"a": "1"}', '{"version": 2}', "<<<<<<< HEAD"])
def test_a_bad_durations_file_is_named(text):
    with pytest.raises(ConfigError, match=r"d\.json is not a durations file"):
        durations.parse(text.encode(), "d.json")
