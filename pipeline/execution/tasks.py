"""The tasks of a Plan: its built-in stages and its jobs, with what each needs."""

import re
from collections.abc import Iterator
from functools import partial

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.machine import architecture
from pipeline.common.ordering import needs_first
from pipeline.execution.jobs import stages, steps
from pipeline.execution.scheduler import Task
from pipeline.execution.state import Outputs, Run, RunningTask
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan, by_target, without_runtime
from pipeline.planning.release import needed_by, publishing


def make_tasks(run: Run) -> list[Task]:
    tasks: list[Task] = []
    downloads: dict[str, StepId] = {}
    idle = _not_needed_for_lock(run.plan.jobs) if run.mode == "lock" else set()
    jobs_of = by_target(run.plan.jobs)
    for target in run.plan.targets:
        jobs = jobs_of.get(target, [])
        skips = {job.id: _skip(run, job) for job in jobs}
        active = [job for job in jobs if not skips[job.id] and job.id not in run.imported]
        is_imported = any(job.id in run.imported for job in jobs) and all(target != t for _, t in run.plan.stages)
        in_containers = [job for job in active if not publishing([job]) or run.mode == "lock"]
        if in_containers or not (is_imported or publishing(jobs)):
            tasks += _stages(run, target, in_containers)
        for name in (name for job in active if job.id not in idle for name in job.downloads if name not in downloads):
            downloads[name] = StepId(f"download+{name}", target)
            tasks.append(Task(downloads[name], partial(stages.download, run, name)))
        for job in jobs:
            needs = [image_task(job.image, target)]
            if job.id in run.imported:
                tasks.append(Task(job.id, partial(steps.take_imported, run, job)))
            elif publishing([job]):
                tasks.append(_publishing_task(run, job))
            elif job.id in idle:
                needs += [need for name in job.install for need in job.ids_of(name)]
                tasks.append(Task(job.id, partial(steps.resolve_only, run, job), tuple(needs)))
            else:
                needs += [StepId("patch" if job.sources else "clone", target)] if job.sources or job.step.git else []
                needs += [*(downloads[name] for name in job.downloads if name in downloads), *job.needed_ids]
                perform, memory = partial(steps.perform, run, job), job.step.memory or 0
                tasks.append(Task(job.id, perform, tuple(needs), job.step.cpus, memory, skips[job.id]))
    by_id = {task.id: task for task in tasks}  # A job may need one of a later target.
    return [by_id[each] for each in needs_first(by_id, lambda each: filter(by_id.__contains__, by_id[each].needs))]


def _publishing_task(run: Run, job: Job) -> Task:
    from pipeline.execution.jobs import publishing

    if run.mode == "run":
        publishing.refuse_if_objections(run, job)
    # A step that --without-gpu skips is not waited for: that flag is refused above, unless it is overruled.
    needed, skipped = needed_by(job, run.plan), set[StepId]()
    for each in (each for each in needed if each.id not in run.imported):
        if _skip(run, each) or skipped.intersection(each.needed_ids):
            skipped.add(each.id)
    needs = tuple(each.id for each in needed if each.id not in skipped)
    return Task(job.id, partial(publishing.perform, run, job), needs)


def _not_needed_for_lock(jobs: tuple[Job, ...]) -> set[StepId]:
    """Only a built wheel says what it depends on, and only a running backend what it requires."""
    needed = {need for job in jobs for name in job.install for need in job.ids_of(name)}
    for job in reversed(jobs):
        if job.id in needed or job.step.has_build_requirements():
            needed |= {job.id, *job.needed_ids}
    return {job.id for job in jobs} - needed


def _skip(run: Run, job: Job) -> str | None:
    lack = None if job.skip or not run.plan.selection.without_gpu else steps.missing_gpus(run, job)
    return f"--without-gpu: {lack}" if lack else job.skip


def image_task(key: str, target: str) -> StepId:
    """`image` builds a target's own image, and `image+docs` the one with the tools of the step `docs`."""
    return StepId("image" + key.removeprefix(target), target)


def refuse_cross_without_image(plan: Plan, target: str, image: str) -> None:
    if plan.targets[target].cross and not plan.runtime_type(image).builds_images:
        raise ConfigError(f"{target} has `cross`, whose compilers and Python are in its image. Run it in a container.")


def _image(run: Run, target: str, key: str, task: RunningTask) -> Outputs:
    """Every step of a target waits for its image, so none can pass, or come from the cache, on the wrong processor."""
    planned, here = run.plan.targets[target], architecture()
    refuse_cross_without_image(run.plan, target, key)
    if (wanted := planned.runner_machine) not in (None, here):
        if planned.cross:
            raise MachineError(f"{target} has `cross`, which needs an {wanted} machine, and this one is {here}.")
        cross = " Or cross-compile it here, with `cross = true` in the target." if wanted == "aarch64" else ""
        select = f", or leave it out with --select machine={here}" if "machine" in planned.matrix else ""
        raise MachineError(
            f"{target} is for {wanted}, and this machine is {here}. Run it on an {wanted} machine{select}.{cross}"
        )
    return stages.image(run, key, task)


def _stages(run: Run, target: str, jobs: list[Job]) -> Iterator[Task]:
    asked = {stage for stage, where in run.plan.stages if where == target}
    keys = _image_keys(run.plan, target, jobs, asked)
    image, clone = image_task(keys[0], target), StepId("clone", target)
    for key in keys:
        # It waits for those whose layers it shares.
        earlier = [each for each in {_without_tools(key), without_runtime(key)} - {key} if each in keys]
        needs = tuple(image_task(each, target) for each in sorted(earlier))
        yield Task(image_task(key, target), partial(_image, run, target, key), needs)
    patches = "patch" in asked or any(job.sources for job in jobs)
    if patches or "clone" in asked or any(job.step.git for job in jobs):
        yield Task(clone, partial(stages.clone, run, target), (image,) if "clone" in asked else ())
    if patches:
        yield Task(StepId("patch", target), partial(stages.patch, run, target, keys[0]), (image, clone))


def _image_keys(plan: Plan, target: str, jobs: list[Job], asked: set[str]) -> list[str]:
    """The first is for the stages. A runtime that no job uses is not needed: this machine may lack it."""
    keys = [target] if asked or not jobs else []
    if "image" in asked:
        keys += [key for key in plan.images if key.startswith(f"{target}+") and key == without_runtime(key)]
    for job in jobs:
        if not plan.runtime_type(job.image).builder and _without_tools(job.image) in plan.images:
            keys.append(_without_tools(job.image))
        keys.append(job.image)
    return list(dict.fromkeys(keys))


def _without_tools(key: str) -> str:
    return re.sub(r"\+[^@]*", "", key)
