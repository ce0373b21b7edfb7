"""What the history keeps of a run."""

from collections.abc import Iterator, Mapping
from enum import IntEnum

import msgspec

from pipeline.model.history import WHOLE_STEP
from pipeline.model.plan import Plan
from pipeline.model.record import IMPORTED, Record, StepRecord
from pipeline.model.verdicts import FAULTS, PASSES, SKIPS


class Verdict(IntEnum):
    PASSED = 0
    FAILED = 1
    FLAKY = 2
    SKIPPED = 3


_VERDICTS: dict[str, Verdict] = {
    **dict.fromkeys(PASSES, Verdict.PASSED),
    **dict.fromkeys((*FAULTS, "quarantined"), Verdict.FAILED),
    **dict.fromkeys(SKIPS, Verdict.SKIPPED),
    "flaky": Verdict.FLAKY,
}


class Series(msgspec.Struct, frozen=True, order=True):
    """Only runs of one step with the same options are compared."""

    step: str
    options: str

    @classmethod
    def of(cls, step: StepRecord, options: Mapping[str, object]) -> "Series":
        return cls(str(step.id), " ".join(f"{name}={value}" for name, value in sorted(options.items())))


class StepRun(msgspec.Struct, kw_only=True):
    """One step of one run."""

    id: str
    """For the shards of a step together: their ids, one on each line."""
    series: Series
    started: str
    commit: str | None
    as_committed: bool
    """Whether it speaks for its commit: it had its files and sources, and left no test out."""
    upstreams: dict[str, str]
    key: str | None
    """Its cache key: equal keys mean equal inputs."""
    status: str
    exported: bool
    """Whether it was a CI job. Those are not timed against runs on a developer's machine."""
    verdicts: dict[str, tuple[Verdict, int]]
    """By test id, with milliseconds."""


def step_runs(record: Record, plan: Plan) -> Iterator[tuple[StepRecord, StepRun]]:
    """The steps that reached a verdict here. One that the machine kept from running says nothing about a commit."""
    jobs = {job.id: job for job in plan.jobs}
    for step in record.steps:
        if step.id not in jobs or step.status not in ("passed", "cached", "failed") or step.reason == IMPORTED:
            continue
        job, suite = jobs[step.id], step.findings.tests
        verdicts = {test.id: (_VERDICTS[test.outcome], _millis(test.seconds)) for test in step.tests if test.attempts}
        # With tests left out, the others may end differently, and a skip says nothing about the commit.
        is_partial = bool(suite and (suite.filter or suite.without_gpu))
        if not suite or (suite.shard == (1, 1) and not suite.filter):
            verdicts[WHOLE_STEP] = whole_step(step)
        sources = plan.targets[job.target].sources
        run = StepRun(
            id=f"{record.id}/{step.id}",
            series=Series.of(step, job.options),
            started=record.started,
            commit=record.commit,
            as_committed=record.as_committed and not is_partial,
            upstreams={name: source.commit for name, source in sources.items()},
            key=step.key,
            status=step.status,
            exported=record.exported,
            verdicts=verdicts,
        )
        yield step, run


def whole_step(step: StepRecord) -> tuple[Verdict, int]:
    return Verdict.PASSED if step.succeeded else Verdict.FAILED, _millis(step.seconds)


def _millis(seconds: float) -> int:
    return round(seconds * 1000)
