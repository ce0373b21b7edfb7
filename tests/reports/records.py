"""Records to report on."""

from pipeline.model.record import Findings, Record, StepRecord
from pipeline.model.verdicts import Attempt, Process, Suite, TestResult


def result(name, *outcomes, seconds=0.01, text="", process=0, **more):
    attempts = [
        Attempt(outcome=o, seconds=seconds, message=text, stack=text, output=text, process=process) for o in outcomes
    ]
    return TestResult(id=name, attempts=attempts, **more)


def suite_step(tests, name="test", **more):
    suite = Suite(tests=tests, processes=[Process(worker=n, seed=1, seconds=n, exit_code=0) for n in (1, 2)])
    return StepRecord(name=name, target="cpu", status="failed", seconds=3, findings=Findings(tests=suite), **more)


def record_of(*steps, **more):
    return Record(id="run", status="failed", started="2030-01-01T00:00:00Z", steps=list(steps), **more)
