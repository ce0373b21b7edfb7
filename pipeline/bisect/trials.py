"""What one probe showed."""

from collections.abc import Collection

import msgspec

from pipeline.bisect.search import Result
from pipeline.model.record import Record, StepRecord


class AskedStep(msgspec.Struct, frozen=True):
    """How a step ended that the sessions name, as opposed to one that they only need."""

    result: Result
    reason: str = ""
    tests: dict[str, str] = {}
    """Each test's verdict."""
    problems: tuple[str, ...] = ()
    """A line for each error outside any test."""


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    commit: str
    steps: dict[str, AskedStep] = {}
    obstacle: str = ""
    """The first failure of the run, which may have kept the steps from running."""
    folder: str = ""
    """The run's."""
    replay: str | None = None


def from_record(commit: str, record: Record, asked: Collection[str], folder: str) -> Trial:
    """`asked` holds names of steps."""
    failures = [f"{step.id} failed: {step.reason}" for step in record.steps if step.failed]
    return Trial(
        commit=commit,
        steps={str(step.id): _asked_step(step) for step in record.steps if step.name in asked},
        obstacle=record.reason or next(iter(failures), ""),
        folder=folder,
        replay=record.replay,
    )


def _asked_step(step: StepRecord) -> AskedStep:
    tests: dict[str, str] = {test.id: test.verdict for test in step.tests}
    if step.status == "failed":
        problems = (
            tuple(each.partition("\n")[0] for each in step.findings.tests.problems) if step.findings.tests else ()
        )
        return AskedStep("bad", f"{step.id} failed: {step.reason}", tests, problems)
    if not step.succeeded:
        return AskedStep("skip", f"{step.id} did not run: {step.reason}")
    if step.findings.tests and set(tests.values()) <= {"skipped"}:
        return AskedStep("skip", f"{step.id} ran none of its tests")
    return AskedStep("good", tests=tests)
