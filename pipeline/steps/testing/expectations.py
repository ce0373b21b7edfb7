"""Holding a suite's results against its expectations file, and making the file say what they were."""

from collections.abc import Sequence

from pipeline.common.ansi import strip_ansi
from pipeline.common.wording import counted, first_few
from pipeline.model.verdicts import FAULTS, SKIPS, Outcome, Suite, TestResult, without_shard
from pipeline.steps.testing import expectations_file
from pipeline.steps.testing.expectations_file import Content, Entry


def listed_id(suite: Suite, test_id: str) -> str:
    """One file serves any number of shards, so the parts of a script that shards itself share an entry."""
    return without_shard(test_id) if suite.runner == "scripts" else test_id


def expected_of(suite: Suite, test: TestResult) -> Outcome | None:
    """A quarantined test may end in any way."""
    if suite.expectations is None or test.quarantined:
        return None
    return suite.expectations.entries.get(listed_id(suite, test.id), "passed")


def conclude(suite: Suite, collected: Sequence[str] = ()) -> None:
    """Find the stale entries and a wrong count, if all tests are known: from the suite, or else from `collected`."""
    if (expected := suite.expectations) is None:
        return
    for test in suite.tests:
        if test.verdict == "unexpected-pass" and test.script is None and listed_id(suite, test.id) != test.id:
            test.expected = "passed"  # The entry may be about another part of the script.
    if suite.is_whole:
        count = _count(suite)
        in_use = {listed_id(suite, test.id) for test in suite.tests if test.expected != "passed"}
    elif collected and not suite.filter:
        count, in_use = len(collected), set(collected)
    else:
        return
    expected.mismatches = []
    if count != expected.tests:
        should = "has no `tests`" if expected.tests is None else f"expects {counted(expected.tests, 'test')}"
        expected.mismatches.append(f"{expected.file} {should}, and the suite has {count:,}")
    if stale := sorted(expected.entries.keys() - in_use):
        expected.mismatches.append(f"{expected.file} has {counted(len(stale), 'stale entry')}: {first_few(stale)}")


def accept(suite: Suite) -> None:
    """Expect whatever happened. `updated_file` writes that down."""
    assert suite.expectations
    suite.expectations.mismatches = []
    for test in suite.tests:
        if test.expected is not None:
            test.expected = _unless_passed(test) or "passed"


def updated_file(suite: Suite, data: bytes) -> bytes:
    """The new content of the file. A run of only some tests changes only their entries."""
    assert suite.expectations
    old = expectations_file.parse(data, suite.expectations.file).entries
    present = {listed_id(suite, test.id) for test in suite.tests}
    judged = [(listed_id(suite, test.id), test) for test in suite.tests if test.expected is not None]
    entries = {name: old[name] for name in old.keys() - dict(judged).keys() if name in present or not suite.is_whole}
    for name, test in judged:
        if outcome := _unless_passed(test):
            message = " ".join(strip_ansi((test.failure or test.attempts[-1]).message).split())
            entries[name] = Entry(outcome, old[name].reason if name in old else message or "no reason was given")
    wanted = Content(_count(suite) if suite.is_whole else None, entries)
    return expectations_file.rewritten(data, suite.expectations.file, wanted)


def _unless_passed(test: TestResult) -> Outcome | None:
    return next((outcome for outcome in FAULTS | SKIPS if outcome == test.outcome), None)


def _count(suite: Suite) -> int:
    cases = sum(test.script is not None for test in suite.tests)
    return cases + len({listed_id(suite, test.id) for test in suite.tests if test.script is None})
