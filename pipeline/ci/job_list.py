"""From the divided Plan to the list of CI jobs, each with its command."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pipeline.ci import runners
from pipeline.ci.matrix import STAGES, CiJob, Matrix, Stage
from pipeline.ci.repository import locate
from pipeline.ci.splitting import Batch
from pipeline.common.machine import architecture
from pipeline.imaging.identity import recipe_tag
from pipeline.model.config.file import Config
from pipeline.model.flags import Flags
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.project import Project
from pipeline.model.receipts import Receipt
from pipeline.planning.choosing import select
from pipeline.planning.receipts import planned_receipt
from pipeline.runtimes.debian import BOOTSTRAPPED_REPOSITORY

FOR_EVERY_JOB = (
    *("settings", "runtime", "locked", "workers", "coverage", "no_cache", "keep_going", "without_gpu"),
    *("pins", "rebase_onto", "registry", "verify_cache", "select", "publish_despite"),
)
"""The fields of Flags that make sense for all the jobs of a workflow run."""


def make_matrix(project: Project, plan: Plan, stages: Mapping[Stage, Sequence[Batch]], flags: Flags) -> Matrix:
    config, nox, matrix = project.config, locate(project).nox, Matrix(commit=plan.project.commit)
    matrix.receipts = _receipts(plan, dict(flags.pins))
    planned = {job.id: job for job in plan.jobs}
    run_by: dict[StepId, list[str]] = {}
    for batch in (batch for batches in stages.values() for batch in batches):
        for step in batch.steps:
            run_by.setdefault(step, []).append(batch.name)
    needed = {step for batches in stages.values() for batch in batches for step in batch.imported}
    early_builds = [b for b in stages["prepare"] if any(step.target and step in planned for step in b.steps)]
    caching = {batch.name for batch in (*early_builds, *stages["build"])}
    share = min(config.cache.max_size, config.ci.cache_size // max(1, len(caching)))
    for stage, batch in ((name, batch) for name in STAGES for batch in stages[name]):
        jobs = [planned[step] for step in batch.steps if step in planned]
        keys = [planned[step].image if step in planned else str(step.target) for step in batch.steps]
        built = [plan.images[key] for key in keys if batch.runtime or _builds_itself(plan, key)]
        needs = sorted({name for step in batch.imported for name in run_by[step]})
        cells = _cells(batch, planned, plan, config, flags)
        matrix.stage(stage).append(
            CiJob(
                name=batch.name,
                target=str(batch.steps[0].target),
                runs_on=batch.runs_on,
                command=shlex.join([*nox, *_arguments(batch, stage, config.ci.session_prefix, flags, cells)]),
                steps=list(map(str, batch.steps)),
                shard=batch.shard,
                secrets=sorted({secret for job in jobs for secret in (*job.step.secrets, *job.step.secret_files)}),
                needs=needs,
                is_needed=not needed.isdisjoint(batch.steps),
                bootstrap=any((image.base or "").startswith(f"{BOOTSTRAPPED_REPOSITORY}:") for image in built),
                container=_container(plan, batch),
                runner=runners.for_github(batch.runs_on),
                imports="{" + ",".join(needs) + "}" if needs[1:] else "".join(needs),
                cache_size=share if batch.name in caching else 0,
            )
        )
    return matrix


def _builds_itself(plan: Plan, image: str) -> bool:
    """A runtime that takes its images from another builds them through that one, unless a registry has them."""
    runtime = plan.runtime_type(image)
    return runtime.builds_images and not (runtime.builder and plan.images[image].registry)


def _container(plan: Plan, batch: Batch) -> str:
    if batch.container is None:
        return ""
    recipe, machine = plan.images[batch.container], plan.targets[str(batch.steps[0].target)].runner_machine
    return f"{recipe.registry}:{recipe_tag(recipe, machine or architecture())}"


def _receipts(plan: Plan, pins: Mapping[str, str]) -> dict[str, Receipt]:
    """No filter is ever planned, even if this machine's variables hold one."""
    pinned = plan.with_sources(lambda name, source: replace(source, ref=pins[name]))
    receipts = [planned_receipt(pinned, job) for job in plan.jobs if not (job.skip or job.step.PUBLISHES)]
    return {
        each.step: replace(each, objections={name: why for name, why in each.objections.items() if name != "filtered"})
        for each in receipts
    }


def _cells(batch: Batch, jobs: Mapping[StepId, Job], plan: Plan, config: Config, flags: Flags) -> list[tuple[str, str]]:
    """The job's --select. A step that runs once has to be told the cells that it gathers, also if it is imported."""
    once = [jobs[step] for step in (*batch.steps, *batch.imported) if step.target == PROJECT]
    runs_once = any(step.target == PROJECT for step in batch.steps)
    if runs_once and plan.targets.keys() >= {*select(config, flags.select)}:
        return flags.select
    gathered = {need.target for job in once for need in job.needed_ids} - {PROJECT}
    cells = gathered | {step.target for step in batch.steps} if gathered else set()
    return [("target", name) for name in config.targets if name in cells]


def _arguments(batch: Batch, stage: Stage, prefix: str, flags: Flags, cells: list[tuple[str, str]]) -> list[str]:
    first, *others = map(str, batch.steps)
    # nox would run several sessions separately, and each run would overwrite the previous export.
    words = ["-s", prefix + first, "--", *(word for step in others for word in ("--with", step))]
    words += ["--shard", "{}/{}".format(*batch.shard)] if batch.shard[1] > 1 else []
    for flag, pairs in (("--set", flags.settings), ("--pin", flags.pins), ("--select", cells)):
        words += [word for name, value in pairs for word in (flag, f"{name}={value}")]
    words += [f"--publish-despite={reason}" for reason in flags.publish_despite if stage == "publish"]
    for name in FOR_EVERY_JOB:
        value = batch.runtime if name == "runtime" and batch.runtime else getattr(flags, name)
        if not isinstance(value, list) and value != getattr(Flags(), name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def hold_for_approval(matrix: Matrix) -> None:
    """Take out the jobs that may be on the project's own runners, and the jobs that need those."""
    held: set[str] = set()
    for jobs in map(matrix.stage, STAGES):
        held |= {job.name for job in jobs if not (runners.is_standard(job.runs_on) and held.isdisjoint(job.needs))}
        matrix.awaiting_approval += [job for job in jobs if job.name in held]
        jobs[:] = [job for job in jobs if job.name not in held]
