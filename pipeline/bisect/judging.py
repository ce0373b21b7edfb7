"""Whether a trial makes its commit good or bad. It is good only if all that is looked for ran there, and passed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.bisect.graph import History
from pipeline.bisect.search import Observation, Result
from pipeline.bisect.trials import AskedStep, Trial
from pipeline.model.verdicts import FAULTS, SKIPS, UNEXPECTED

_PASSES = ("passed", "xpassed", "unexpected-pass")


@dataclass(frozen=True)
class Symptom:
    """One thing that fails at the bad end: a test, a file of tests that cannot be loaded, or else a whole step."""

    step: str
    test: str = ""
    is_error: bool = False
    """Whether the test fails in its fixtures, and not in its own code."""
    file: str = ""
    unexpected: str = ""
    """The test's verdict, if it does not fail but passes or is skipped against the step's expectations file."""

    def __str__(self) -> str:
        return self.test or self.file or self.step

    def at(self, trial: Trial) -> tuple[Result, str]:
        step = trial.steps.get(self.step, AskedStep("skip", f"it has no step {self.step}"))
        if step.result == "skip":
            return "skip", trial.obstacle or step.reason
        if self.test:
            verdict = step.tests.get(self.test, "missing")
            if verdict == "flaky":
                return "flaky", f"{self.test} failed, and passed when it was tried again"
            if self.unexpected:
                # A new test may be the unexpected one, so it need not exist at a good commit.
                is_absent = verdict == "missing" and bool(step.tests) and not step.problems
                fails = verdict == self.unexpected
                passes = is_absent or verdict in ("passed", "xpassed", "known-failure", *SKIPS)
            else:
                fails, passes = verdict in FAULTS and (verdict == "error") == self.is_error, verdict in _PASSES
        elif self.file:
            verdict, fails, passes = "no test passed", self.file in _named_by(step), self.file in _passing_files(step)
        else:
            return step.result, step.reason
        if fails:
            return "bad", step.reason
        if passes:
            return "good", step.reason and f"what fails at the bad commit passes, though {step.reason}"
        # Another fault, such as a failed import, hides the one that is looked for, and may have been fixed since.
        return "skip", step.reason or f"{self} did not run and pass ({verdict})"


def _named_by(step: AskedStep) -> set[str]:
    return {word.rstrip(":") for problem in step.problems for word in problem.split()}


def _passing_files(step: AskedStep) -> set[str]:
    return {test.partition("::")[0] for test, verdict in step.tests.items() if verdict in _PASSES}


def _symptoms(at_bad_end: Trial, at_good_end: Trial) -> Iterator[Symptom]:
    for name, step in at_bad_end.steps.items():
        if step.result == "bad":
            files = _named_by(step) & _passing_files(at_good_end.steps.get(name, AskedStep("skip")))
            found = [Symptom(name, test, each == "error") for test, each in step.tests.items() if each in FAULTS]
            found += [Symptom(name, file=file) for file in sorted(files)]
            odd = [Symptom(name, test, unexpected=each) for test, each in step.tests.items() if each in UNEXPECTED]
            yield from found or odd or [Symptom(name)]


class Judge:
    """The trials at the two ends say which failure is looked for."""

    def __init__(self, trials: Sequence[Trial], history: History) -> None:
        self._trials, self._bad = trials, history.bad
        failing = (t for t in trials if t.commit == history.bad and any(s.result == "bad" for s in t.steps.values()))
        at_good_end = next((trial for trial in trials if trial.commit == history.good), Trial(commit=""))
        found = list(_symptoms(next(failing, Trial(commit="")), at_good_end))
        new = {symptom for symptom in found if symptom.at(at_good_end)[0] == "skip"}
        self.symptoms = [symptom for symptom in found if symptom not in new] or found
        self.not_at_good_end = [symptom for symptom in found if symptom in new]
        """What did not run there, such as a newer test. It is left out of the search, unless nothing else fails."""

    def __call__(self, trial: Trial) -> tuple[Result, str]:
        """The result and its reason."""
        reasons = dict(reversed([symptom.at(trial) for symptom in self.symptoms or self._anything(trial)]))
        worst_first: tuple[Result, ...] = ("bad", "skip", "flaky", "good")
        return next(((r, reasons[r]) for r in worst_first if r in reasons), ("skip", trial.obstacle or "no step ran"))

    def _anything(self, trial: Trial) -> Iterator[Symptom]:
        """With no failure to look for, a step that does not apply to its target is no obstacle."""
        for name, step in trial.steps.items():
            if step.result != "skip" or trial.obstacle:
                yield Symptom(name)
            yield from (Symptom(name, test) for test, verdict in step.tests.items() if verdict == "flaky")

    def observations(self) -> list[Observation]:
        """Until the bad end has been tried, the trials of an earlier search cannot be judged."""
        usable = [trial for trial in self._trials if self.symptoms or trial.commit == self._bad]
        return [Observation(trial.commit, self(trial)[0]) for trial in usable]
