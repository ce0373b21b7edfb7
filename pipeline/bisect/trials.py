"""What one probe showed, and whether that makes its commit good or bad."""

from collections.abc import Collection, Sequence

import msgspec

from pipeline.bisect.search import Observation, Result
from pipeline.model.record import Record, StepRecord


class AskedStep(msgspec.Struct, frozen=True):
    """How a step ended that the sessions name, as opposed to one that they only need."""

    result: Result
    reason: str = ""
    failed_tests: tuple[str, ...] = ()
    flaky_tests: tuple[str, ...] = ()
    passed_tests: tuple[str, ...] = ()
    """Only those that fail at the bad end."""


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    commit: str
    clean: bool
    incremental: bool = False
    steps: dict[str, AskedStep] = {}
    obstacle: str = ""
    """The first failure of the run, which may have kept the steps from running."""
    folder: str = ""
    """The run's."""
    replay: str | None = None

    @property
    def failed_steps(self) -> list[str]:
        return [name for name, step in self.steps.items() if step.result == "bad"]


def from_record(
    commit: str, clean: bool, record: Record, asked: Collection[str], folder: str, at_bad_end: Trial
) -> Trial:
    """`asked` holds names of steps."""
    failures = [f"{step.id} failed: {step.reason}" for step in record.steps if step.failed]
    watched = {test for step in at_bad_end.steps.values() for test in step.failed_tests}
    return Trial(
        commit=commit,
        clean=clean,
        incremental=not clean and any(step.build == "incremental" for step in record.steps),
        steps={str(step.id): _asked_step(step, watched) for step in record.steps if step.name in asked},
        obstacle=record.reason or next(iter(failures), ""),
        folder=folder,
        replay=record.replay,
    )


def _asked_step(step: StepRecord, watched: Collection[str]) -> AskedStep:
    flaky = tuple(test.id for test in step.tests if test.verdict == "flaky")
    passed = tuple(test.id for test in step.tests if test.verdict == "passed" and test.id in watched)
    if step.status == "failed":
        failed = tuple(test.id for test in step.tests if test.fails_step)
        return AskedStep("bad", f"{step.id} failed: {step.reason}", failed, flaky, passed)
    if not step.succeeded:
        return AskedStep("skip", f"{step.id} did not run: {step.reason}")
    if step.tests and all(test.verdict == "skipped" for test in step.tests):
        return AskedStep("skip", f"{step.id} skipped all of its tests")
    return AskedStep("good", flaky_tests=flaky, passed_tests=passed)


def judge(trial: Trial, at_bad_end: Trial) -> tuple[Result, str]:
    """The result and its reason. Of several steps or tests, only those count that fail at the bad end."""
    verdicts = [
        _judge_step(trial.steps.get(name, AskedStep("skip", f"it has no step {name}")), at_bad_end.steps.get(name))
        for name in at_bad_end.failed_steps or trial.steps
    ]
    reasons = dict(reversed(verdicts))
    if "bad" in reasons:
        return "bad", reasons["bad"]
    # With no failure to look for, a step that does not apply to its target is no obstacle.
    if set(reasons) <= {"skip"} or ("skip" in reasons and (trial.obstacle or at_bad_end.failed_steps)):
        return "skip", trial.obstacle or reasons.get("skip", "no step ran")
    return ("flaky", reasons["flaky"]) if "flaky" in reasons else ("good", reasons["good"])


def _judge_step(step: AskedStep, at_bad_end: AskedStep | None) -> tuple[Result, str]:
    watched = set(at_bad_end.failed_tests if at_bad_end else ())
    is_other_failure = bool(watched) and watched <= {*step.passed_tests, *step.flaky_tests}
    if step.result == "bad" and watched and not is_other_failure and watched.isdisjoint(step.failed_tests):
        # Another fault, such as a failed import, hides the one that is looked for, and may have been fixed since.
        return "skip", step.reason
    if step.result == "skip" or (step.result == "bad" and not is_other_failure):
        return step.result, step.reason
    if flaky := [test for test in step.flaky_tests if test in watched or at_bad_end is None]:
        return "flaky", f"{flaky[0]} failed, and passed when it was tried again"
    return "good", step.reason and f"the tests that fail at the bad commit pass, though {step.reason}"


def bad_end(trials: Sequence[Trial], bad: str) -> Trial:
    """The trial that shows which failure is looked for."""
    own = [trial for trial in trials if trial.commit == bad]
    return next((trial for trial in own if trial.failed_steps), Trial(commit=bad, clean=False))


def observations(trials: Sequence[Trial], bad: str) -> list[Observation]:
    """Until the bad end has been tried, the trials of an earlier search cannot be judged."""
    reference = bad_end(trials, bad)
    usable = [trial for trial in trials if reference.failed_steps or trial.commit == bad]
    return [Observation(each.commit, judge(each, reference)[0], each.clean, each.incremental) for each in usable]
