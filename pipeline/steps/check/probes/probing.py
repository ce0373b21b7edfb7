"""Runs the planned probes in one container of the step."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.probes import installation, interpretation
from pipeline.steps.check.probes.probe_planner import (
    CONSUMER,
    DEPENDENCY_ABI,
    FLOAT_MODE,
    LIBRARIES,
    WRONG_ABI,
    ProbePlanner,
)
from pipeline.steps.check.probes.protocol import Outcome, Probe, ProbeRequest
from pipeline.steps.context import AGENT, StepContext
from pipeline.storage.files import open_inside

Seen = dict[str, list[tuple[Probe, Outcome]]]


def run(context: StepContext, planner: ProbePlanner, names: Sequence[str], root: str | None) -> list[CheckResult]:
    """`root` is the container's path of a package that is not a wheel."""
    implied = {WRONG_ABI: [CONSUMER], FLOAT_MODE: planner.loading}
    plans = {each: planner.plan(each) for name in names for each in (name, *implied.get(name, ()))}
    probes = [probe for plan in plans.values() if isinstance(plan, list) for probe in plan]
    seen: Seen = {}
    for probe, outcome in zip(probes, _outcomes(context, planner, probes, root) if probes else [], strict=True):
        seen.setdefault(probe.check, []).append((probe, outcome))
    return [
        results.skipped(name, plan)
        if isinstance(plan := plans[name], str)
        else _judge(name, seen, planner, context.root)
        for name in names
    ]


def _outcomes(context: StepContext, planner: ProbePlanner, probes: list[Probe], root: str | None) -> list[Outcome]:
    for index, probe in enumerate(probes):
        probe.id = index
    site = installation.site(planner.package) if root else None
    request = ProbeRequest(
        probes=probes,
        modules=planner.modules,
        site=site,
        python=installation.interpreter(planner.package),
        jobs=context.cpus,
    )
    folder = context.scratch / "probes"
    folder.mkdir()
    (folder / "request.json").write_bytes(msgspec.json.encode(request))
    argv = ["python", "-I", f"{AGENT}/binary_checks.py", context.inside(folder), *([root] if root else [])]
    wanted = context.inputs.gpus
    try:
        with context.gpus(wanted, wanted) if wanted else nullcontext(()) as gpus:
            end = context.run(argv, workdir=folder, gpus=gpus)
        why = "it ran out of memory" if end.out_of_memory else f"it gave no result: the probes ended with {end.code}"
    except WorkFailed as error:  # The wheel cannot be installed, or the step's time is up.
        why = str(error)
    found = {outcome.id: outcome for outcome in _read(context, folder / "outcomes.jsonl")}
    return [found.get(probe.id) or Outcome(id=probe.id, ok=False, detail=why) for probe in probes]


def _read(context: StepContext, file: Path) -> list[Outcome]:
    try:
        with open_inside(context.root, file) as opened:
            outcomes = msgspec.json.Decoder(Outcome).decode_lines(opened.read())
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    for outcome in outcomes:
        outcome.detail = context.mask(outcome.detail)
    return outcomes


def _judge(name: str, seen: Seen, planner: ProbePlanner, workspace: Path) -> CheckResult:
    if name == FLOAT_MODE:
        return interpretation.of_float_mode([pair for each in planner.loading for pair in seen.get(each, ())])
    outcome = seen[name][0][1]
    if name == WRONG_ABI:
        return interpretation.of_wrong_abi(outcome, seen[CONSUMER][0][1])
    if name == LIBRARIES and outcome.ok:
        return interpretation.of_libraries(planner.external, outcome.files)
    if name == DEPENDENCY_ABI and outcome.ok:
        files = {library: (workspace / path).resolve() for library, path in outcome.files.items()}
        inside = {
            lib: file for lib, file in files.items() if file.is_relative_to(workspace.resolve()) and file.is_file()
        }
        return interpretation.of_dependency_abi(planner.external, inside)
    return interpretation.of_probes(name, seen[name], planner.has_gpu, planner.settings.allow_libraries)
