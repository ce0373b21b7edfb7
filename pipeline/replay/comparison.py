"""How a replay differs from the recorded run, and whether the same failure happened."""

import re
from collections.abc import Iterator, Mapping

from pipeline.common.errors import MachineError
from pipeline.model.record import BuiltImage, Record, StepRecord
from pipeline.replay.failed_steps import failures


def differences(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(then.keys() | now.keys()):
        if then.get(name) != now.get(name):
            yield f"{name}: {then.get(name, 'absent')} then, {now.get(name, 'absent')} now"


def image_differences(then: Mapping[str, BuiltImage], now: Mapping[str, BuiltImage]) -> Iterator[str]:
    for key in sorted(then.keys() & now.keys()):
        old, new = then[key], now[key]
        if old.id != new.id and not {*old.digests} & {*new.digests}:
            found = list(differences({"base": old.base} | old.packages, {"base": new.base} | new.packages))
            yield from (f"image {key}: {each}" for each in found or ["rebuilt, with the same base and packages"])


def conclude(recorded: Record, replayed: Record) -> tuple[int, list[str]]:
    """The exit code, and the lines to print. The last line is the verdict."""
    then = {str(step.id): step for step in failures(recorded)}
    now = {str(step.id): step for step in failures(replayed)}
    if replayed.status == "cancelled" or (replayed.exit_code and not now):
        return replayed.exit_code, ["No verdict: the replay did not get as far as the recorded failure."]
    if not now:
        if unseen := list(_not_run(then, replayed)):
            return MachineError.exit_code, [f"No verdict: {', '.join(unseen[:5])} did not run this time."]
        return 0, [f"The failure did not happen: {', '.join(then)} passed."]
    old, new = ({fault for step in steps.values() for fault in _failure_lines(step)} for steps in (then, now))
    if old == new:
        return 1, [f"The same failure happened: {', '.join(now)}."]
    lines = [
        f"  {when}: {fault}"
        for when, only in (("only then", old - new), ("only now", new - old))
        for fault in sorted(only)[:10]
    ]
    return 1, [
        *lines,
        "It failed again, but only partly in the same way." if old & new else "It failed, but in another way.",
    ]


def _not_run(then: Mapping[str, StepRecord], replayed: Record) -> Iterator[str]:
    steps = {str(step.id): step for step in replayed.steps}
    for name, old in then.items():
        if name not in steps or not steps[name].succeeded:
            yield name
        elif old.findings.tests and (suite := steps[name].findings.tests):
            failed = {test.id for test in old.findings.tests.tests if test.attempts and test.fails_step}
            yield from (test.id for test in suite.tests if test.id in failed and test.verdict == "skipped")


def _failure_lines(step: StepRecord) -> list[str]:
    """A line for each failure in the step, without addresses, times and other details that differ between runs."""
    suite = step.findings.tests
    found = [
        f"{check.name} failed: {_normalized(check.detail)}"
        for check in step.findings.checks
        if check.status == "failed"
    ]
    found += [_normalized(problem.partition("\n")[0]) for problem in suite.problems] if suite else []
    for test in suite.tests if suite else ():
        if test.fails_step and test.failure:
            raised = re.match(r"[\w.]+(Error|Exception)\b|.*\bSIG[A-Z]+\b", test.failure.message)
            found.append(f"{test.id} {test.verdict}" + (f" ({_normalized(raised[0])})" if raised else ""))
    return [f"{step.id}: {fault}" for fault in found or [_normalized(step.reason or "")]]


def _normalized(text: str) -> str:
    text = text.partition("\nThis step has no network")[0]
    return " ".join(re.sub(r"0x[0-9a-f]+|/tmp/[^\s/:]+|==\d+==|\b\d+\.\d+ ?s\b|\b[0-9a-f]{16,}\b", "#", text).split())
