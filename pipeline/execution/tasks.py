"""The tasks of a Plan: its built-in stages and its jobs, with what each needs."""

from collections.abc import Iterator
from functools import partial

from pipeline.execution import stages, steps
from pipeline.execution.scheduler import Task
from pipeline.execution.state import Run, Work
from pipeline.execution.workspace import exclusive, publish
from pipeline.model.plan import Job
from pipeline.model.trees import digest_of


def make_tasks(run: Run) -> list[Task]:
    tasks: list[Task] = []
    downloads: dict[str, Task] = {}
    for target in run.plan.targets:
        skips = {job.name: _skip(run, job) for job in run.plan.jobs if job.target == target}
        jobs = [job for job in run.plan.jobs if job.target == target]
        active = [job for job in jobs if not skips[job.name] and job.id not in run.imported]
        tasks += _stages(run, target, active)
        for name in dict.fromkeys(name for job in active for name in job.downloads if name not in downloads):
            downloads[name] = Task(f"download+{name}", target, partial(stages.download, run, name))
            tasks.append(downloads[name])
        for job in jobs:
            if job.id in run.imported:
                tasks.append(Task(job.name, target, partial(_take_imported, run, job)))
                continue
            needs = [
                f"{image_task(job.image)}-{target}",
                *([f"patch-{target}"] if job.sources else [f"clone-{target}"] if job.step.git else []),
                *(downloads[name].id for name in job.downloads if name in downloads),
                *(f"{name}-{target}" for name in job.needs),
            ]
            work = partial(steps.perform, run, job)
            tasks.append(
                Task(job.name, target, work, tuple(needs), job.step.cpus, job.step.memory or 0, skips[job.name])
            )
    return tasks


def _take_imported(run: Run, job: Job, work: Work) -> None:
    run.done[job.id] = result = run.imported[job.id]
    with exclusive(run, work, job.name):
        publish(run, job.target, job.name, result.files)
    record = work.record
    record.status, record.reason = "cached", "its results were imported"
    record.findings, record.result = result.findings, digest_of(result.files)


def _skip(run: Run, job: Job) -> str | None:
    lack = None if job.skip or not run.plan.selection.without_gpu else steps.missing_gpus(run, job)
    return f"--without-gpu: {lack}" if lack else job.skip


def image_task(key: str) -> str:
    """`image` for a target's own, and `image+docs` for the one with that step's tools."""
    return "image" + "".join(key.partition("+")[1:])


def _stages(run: Run, target: str, jobs: list[Job]) -> Iterator[Task]:
    asked = {stage for stage, where in run.plan.stages if where == target}
    image = f"image-{target}"
    for key in dict.fromkeys([target, *(job.image for job in jobs)]):
        # A step's image waits for the target's, whose layers it shares.
        yield Task(image_task(key), target, partial(stages.image, run, key), () if key == target else (image,))
    patches = "patch" in asked or any(job.sources for job in jobs)
    if patches or "clone" in asked or any(job.step.git for job in jobs):
        yield Task("clone", target, partial(stages.clone, run, target), (image,) if "clone" in asked else ())
    if patches:
        yield Task("patch", target, partial(stages.patch, run, target), (image, f"clone-{target}"))
