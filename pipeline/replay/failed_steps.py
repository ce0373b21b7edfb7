"""Reducing a recorded plan to the steps that failed, the steps that they need, and the tests that ran."""

from collections.abc import Collection

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.execution.tasks import image_task
from pipeline.model.ids import StepId
from pipeline.model.plan import Plan
from pipeline.model.record import Record, StepRecord
from pipeline.model.verdicts import Suite
from pipeline.planning.definitions import define
from pipeline.planning.release import publishing


def failures(record: Record) -> list[StepRecord]:
    return [step for step in record.steps if step.status == "failed"]


def plan_for_failures(plan: Plan, record: Record, *, only_failed: bool) -> Plan:
    failed = {step.id: step for step in failures(record) if step.target in plan.targets}
    wanted = set(failed)
    for job in reversed(plan.jobs):
        if job.id in wanted or (job.image != job.target and image_task(job.image, job.target) in failed):
            wanted |= {job.id, *job.needed_ids}
    # A step that passed in an earlier replay may fail in this one.
    jobs = [replace(j, cache=j.cache and j.id not in failed) for j in plan.jobs if j.id in wanted and not j.skip]
    if publishes := publishing(jobs):
        raise ConfigError(f"the failure is in or after {publishes[0].id}, and a replay never publishes")
    stages = [(step.name, step.target) for step in failed.values() if step.name in ("image", "patch")]
    if not (jobs or stages):
        raise ConfigError("the bundle records no failed step")
    targets = {name: plan.targets[name] for name in (*(job.target for job in jobs), *(target for _, target in stages))}
    suites = {step.id: step.findings.tests for step in failed.values() if step.findings.tests}
    replay = {str(name): order for name, suite in suites.items() if (order := _order(suite, only_failed))}
    seed = next((process.seed for suite in suites.values() for process in suite.processes), plan.selection.seed)
    return replace(
        plan,
        sessions=tuple(map(str, failed)),
        targets=targets,
        images={key: plan.images[key] for key in (*targets, *(job.image for job in jobs))},
        jobs=tuple(jobs),
        stages=tuple(stages),
        selection=replace(plan.selection, replay=replay, seed=seed),
    )


def without_unused_upstreams(plan: Plan, idle: Collection[StepId]) -> Plan:
    """Only the sources and downloads of the steps that will run. The `idle` ones will not."""
    jobs, targets = [job for job in plan.jobs if job.id not in idle], {}
    for name, target in plan.targets.items():
        used = {source for job in jobs if job.target == name for source in job.sources}
        sources = {n: source for n, source in target.sources.items() if n in used or ("patch", name) in plan.stages}
        targets[name] = replace(target, sources=sources)
    return replace(plan, targets=targets, downloads={n: plan.downloads[n] for job in jobs for n in job.downloads})


def unchanged_needs(recorded: Plan, plan: Plan) -> list[StepId]:
    """The steps that did not fail, and that the edits between the two plans do not reach."""
    found: list[StepId] = []
    for old, new in zip(recorded.jobs, plan.jobs, strict=True):
        is_only_needed = str(new.id) not in plan.sessions and {*new.needed_ids} <= {*found}
        if is_only_needed and (plan is recorded or define(recorded, old) == define(plan, new)):
            found.append(new.id)
    return found


def _order(suite: Suite, only_failed: bool) -> tuple[tuple[str, ...], ...]:
    """The tests of each recorded process, in order. If no test started, this is empty and the shard is planned anew."""
    faulty = {test.script or test.id for test in suite.tests if test.attempts and test.fails_step}
    lists = [tuple(process.tests) for process in suite.processes]
    if only_failed and faulty:
        lists = list(dict.fromkeys(tuple(test for test in tests if test in faulty) for tests in lists))
    return tuple(filter(None, lists))
