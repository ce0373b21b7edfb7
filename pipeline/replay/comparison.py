"""How a replay differs from the recorded run, and whether the same failure happened."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pipeline.common.errors import MachineError
from pipeline.model.ids import StepId
from pipeline.model.record import BuiltImage, Record, StepRecord
from pipeline.replay.failed_steps import failures

_VARYING = re.compile(
    r"""
    (?P<kept> exited\ with\ code\ \d+ | \.[A-Za-z]\w*(?::\d+)+ | \bline\ \d+    # An exit code, a place in a source,
      | (?<![\w-])[\w-]+\.(?:patch|diff)\b )                                   # and a patch's name.
    | /tmp/[^\s/:]+ | \btmp\.?\w{6,}                                           # Temporary names.
    | \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec|[AP]M)\b
    | \b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b                 # A UUID.
    | 0x[0-9a-fA-F]+ | \b(?=[a-f]*\d)[0-9a-f]{6,}\b | \b[0-9a-f]{8,}\b         # Addresses and hashes.
    | (?<![\w.])-?\d+(?:[.,:T-]\d+|e[-+]?\d+|[hm]\ ?\d+)*(?:\ ?(?:[num]?s|min)\b)?  # Numbers, dates and durations.
    | (?<=[A-Za-z_.])\d{3,}                                                    # As in run_4711, but not sm_80.
    """,
    re.VERBOSE,
)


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


def pin_differences(then: Mapping[str, Sequence[str]], now: Mapping[StepId, Sequence[str]]) -> Iterator[str]:
    """In the build requirements and the dependencies of wheels."""
    for step, pins in now.items():
        if other := [pin.split()[0] for pin in pins if pin not in then.get(str(step), pins)]:
            yield f"{step} installed {', '.join(other)}, which it did not then"


def result_differences(recorded: Record, replayed: Record) -> Iterator[str]:
    """The results of tests are left out, since they hold times."""
    then = {step.id: step.result for step in recorded.steps if step.result and not step.findings.tests}
    for step in replayed.steps:
        if step.result and step.result != then.get(step.id, step.result):
            yield f"{step.id} ran again, and its results are not the same bytes"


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
    old, new = (
        {_normalized(step, line): f"{step.id}: {line}" for step in steps.values() for line in _failure_lines(step)}
        for steps in (then, now)
    )
    if old.keys() == new.keys():
        # Nothing tells a random number from one that matters, so the user is shown both.
        varied = [(old[key], new[key]) for key in sorted(old) if old[key] != new[key]][:5]
        lines = [line for before, after in varied for line in (f"  then: {before}", f"  now:  {after}")]
        return 1, [*lines, f"The same failure happened: {', '.join(now)}."]
    lines = [
        f"  {when}: {fault}"
        for when, these, others in (("only then", old, new), ("only now", new, old))
        for fault in sorted(these[key] for key in these.keys() - others.keys())[:10]
    ]
    return 1, [
        *lines,
        "It failed again, but only partly in the same way."
        if old.keys() & new.keys()
        else "It failed, but in another way.",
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
    """A line for each failure in the step."""
    suite = step.findings.tests
    found = [f"{check.name} failed: {check.detail}" for check in step.findings.checks if check.status == "failed"]
    found += [problem.partition("\n")[0] for problem in suite.problems] if suite else []
    for test in step.tests:
        if test.fails_step and test.failure:
            raised = re.match(r"[\w.]+(Error|Exception)\b|.*\bSIG[A-Z]+\b", test.failure.message)
            found.append(f"{test.id} {test.verdict}" + (f" ({raised[0]})" if raised else ""))
    reason = (step.reason or "").partition("\nThis step has no network")[0]
    return [" ".join(line.split()) for line in found or [reason]]


def _normalized(step: StepRecord, line: str) -> tuple[str, str, str]:
    """The failure without what varies between two runs. A test's id is kept as it is."""
    test = next((each.id for each in step.tests if each.fails_step and line.startswith(f"{each.id} ")), "")
    return str(step.id), test, _VARYING.sub(lambda match: match["kept"] or "#", line.removeprefix(test))
