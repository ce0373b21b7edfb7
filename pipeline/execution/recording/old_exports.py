"""Exports from before version 4 hold no receipts. This works out what each of them still shows."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.registry import RUNTIMES
from pipeline.execution.recording.export_format import Export, Exported
from pipeline.execution.recording.receipts import gpus_that_passed, verdicts_of
from pipeline.execution.state import Imported
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.receipts import Hardware, Receipt
from pipeline.planning import released
from pipeline.planning.definitions import export_hashes
from pipeline.planning.receipts import planned_receipt
from pipeline.planning.release import publishing


def receipt_of_old_export(
    plan: Plan, job: Job, export: Export, found: Exported, imported: Mapping[StepId, Imported]
) -> Receipt:
    """It has the plan's `asked`, except for the parts that the export hashed, in its own way, to another value."""
    if publishing(plan.jobs) and (unknown := _unknown(plan, job, export, found)):
        raise ConfigError(
            f"--import: an older nox-pipeline exported {job.id}, so it cannot be published: the export does not show "
            f"{unknown}. Run it again."
        )
    planned, suite = planned_receipt(plan, job), found.result.findings.tests
    now = released.export_hashes(plan, job, export.version) if export.version <= 2 else export_hashes(plan, job)
    changed = [part for part in now | found.made_from if now.get(part) != found.made_from.get(part)]
    if found.read is not None and found.read.keys() != set(map(str, job.needed_ids)):
        changed.append("cells that it needs")
    had_gpus = bool(gpus_that_passed(suite, plan.targets[job.target].device))  # Their models are not this machine's.
    return replace(
        planned,
        shard=found.shard,
        asked=planned.asked | dict.fromkeys(changed, "changed"),
        objections=found.objections or {},
        results=found.read or {},
        installed=_installed(job, imported),
        verdicts=verdicts_of(suite),
        hardware=Hardware(gpus=("unknown",) if had_gpus else ()),
    )


def _unknown(plan: Plan, job: Job, export: Export, found: Exported) -> str | None:
    """What a release must know, and the export does not show."""
    held = [each for each in plan.jobs if str(each.id) in (*export.jobs, *export.shards)]
    if found.objections is None:
        return "the flags of its run"
    if all(each.step.inputs is not None for each in held):  # Otherwise it has a hash of pipeline.toml and the lock.
        return "which refs and which image were asked for, since `inputs` narrows the files of all its steps"
    if (found.image.tag in RUNTIMES.built_in) == plan.runtime_type(job.image).builds_images:
        return f"that it ran with --runtime {plan.runtime_of(job.image)}"
    if job.step.git and found.commit != plan.project.commit:
        return "that it read the history of this commit"
    if job.step.RUNS_TESTS and not found.result.cacheable:
        return "that its tests ran without --trace"
    if job.step.RUNS_TESTS and job.step.pass_env:
        return "what `pass-env` told its test runner"
    return None


def _installed(job: Job, imported: Mapping[StepId, Imported]) -> dict[str, str]:
    """Of several wheels of one package a step installs only one, and the export does not say which."""
    trees = [imported[need].result.files for name in job.install for need in job.ids_of(name) if need in imported]
    wheels = {(PurePosixPath(p).name, e.value) for tree in trees for p, e in tree.items() if p.endswith(".whl")}
    packages = [name.partition("-")[0].lower() for name, _ in wheels]
    return {name: sha256 for name, sha256 in wheels if packages.count(name.partition("-")[0].lower()) == 1}
