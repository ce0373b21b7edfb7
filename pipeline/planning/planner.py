"""Putting the Plan together."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.network import is_remote, local_path
from pipeline.imaging.recipe import make_recipe
from pipeline.model.config import names
from pipeline.model.config.base import Tools
from pipeline.model.config.file import Download
from pipeline.model.flags import Flags
from pipeline.model.plan import Job, Plan, ProjectState, Selection, TargetPlan
from pipeline.model.project import Project, blaming
from pipeline.planning import lockfile
from pipeline.planning.jobs import make_job, with_needs
from pipeline.planning.upstreams import make_source
from pipeline.planning.variables import parse_settings
from pipeline.steps.shell.settings import ShellStep
from pipeline.steps.testing.settings import TestStep
from pipeline.storage.files import read_text
from pipeline.storage.store import Store


def make_plan(project: Project, sessions: Sequence[str], flags: Flags, state: ProjectState, store: Store) -> Plan:
    """The plan as configured. `apply_lock` then pins it."""
    config = project.config
    asked = requested(project, sessions)
    checkouts = dict(flags.sources)
    for name in checkouts.keys() - config.sources.keys():
        raise ConfigError(f"--source: unknown source {name!r}. {suggest(name, config.sources)}")
    stages = tuple((step, target) for step, target in asked if step in ("image", "clone", "patch"))
    targets, images, jobs = {}, {}, list[Job]()
    with blaming(project.root / project.file):
        for name in dict.fromkeys(target for _, target in asked):
            target = make_target(name, project, flags)
            own = _jobs([step for step, where in asked if where == name], target, project)
            active = [job for job in own if not job.skip]
            whole = ("clone", name) in stages or ("patch", name) in stages
            used = [s for s in config.sources if whole or any(s in job.sources for job in active)]
            sources = {s: make_source(s, target, project, checkouts.get(s), store) for s in used}
            targets[name] = replace(target, sources=sources)
            for key, tools in ({name: Tools()} | {job.image: job.step.tools() for job in active}).items():
                images[key] = make_recipe(project, name, tools, state.files, store)
            jobs += own
    downloads = {name for job in jobs if not job.skip for name in job.downloads}
    return Plan(
        sessions=tuple(sessions),
        runtime=flags.runtime,
        locked=flags.locked,
        project=state,
        targets=targets,
        images=images,
        downloads={name: _located(d, project) for name, d in config.downloads.items() if name in downloads},
        jobs=tuple(jobs),
        stages=stages,
        selection=_selection(flags, jobs, store),
    )


def requested(project: Project, sessions: Sequence[str]) -> list[tuple[str, str]]:
    """The step or stage, and the target, of each session."""
    known = names.sessions(project.config)
    for session in sessions:
        if session not in known:
            raise ConfigError(f"there is no session {session!r}. {suggest(session, known)}")
    return [known[session] for session in dict.fromkeys(sessions)]


def make_target(name: str, project: Project, flags: Flags) -> TargetPlan:
    config, target = project.config, project.config.targets[name]
    return TargetPlan(
        name=name,
        device=target.device,
        toolkit=target.toolkit,
        archs=target.archs,
        python=target.python,
        options=config.options | target.options | parse_settings(flags.settings, config.options),
        runs_on=target.runs_on,
    )


def _every_job(target: TargetPlan, project: Project) -> dict[str, Job]:
    """Every step is planned, so that a fault in one that is not asked for today shows today."""
    every: dict[str, Job] = {}
    for name in with_needs(project.config.steps, project.config):
        job = make_job(name, project.config.steps[name], target, project)
        absent = next((need for need in job.needs if every[need].skip), None)
        every[name] = replace(job, skip=f"it needs {absent}, which does not apply") if absent and not job.skip else job
    return every


def applicable_sessions(target: TargetPlan, project: Project) -> list[str]:
    with blaming(project.root / project.file):
        return [job.id for job in _every_job(target, project).values() if not job.skip]


def _jobs(asked: list[str], target: TargetPlan, project: Project) -> list[Job]:
    config, every = project.config, _every_job(target, project)
    named = [name for name in asked if name in config.steps]
    for job in (every[name] for name in named if every[name].skip):
        raise ConfigError(f"{job.id} does not apply: {job.skip}")
    default = [name for name, step in config.steps.items() if step.default and "ci" in asked]
    if "ci" in asked and all(every[name].skip for name in default):
        raise ConfigError(f"ci-{target.name} would run nothing: no default step applies to that target")
    wanted = {*default, *with_needs([name for name in (*named, *default) if not every[name].skip], config)}
    jobs = [job for name, job in every.items() if name in wanted]
    if "shell" in asked:
        jobs.append(make_job("shell", ShellStep(run="", cache=False), target, project))
    return jobs


def _located(download: Download, project: Project) -> Download:
    return download if is_remote(download.url) else replace(download, url=str(project.root / local_path(download.url)))


def _selection(flags: Flags, jobs: list[Job], store: Store) -> Selection:
    if flags.passed_on and not any(isinstance(job.step, TestStep) for job in jobs):
        raise ConfigError(f"unknown arguments, and no test step to pass them to: {' '.join(flags.passed_on)}")
    durations = None
    if flags.durations:
        from pipeline.steps.testing.durations import parse

        parse(data := read_text(flags.durations).encode(), str(flags.durations))
        durations = store.add_bytes(data)
    return Selection(
        shard=flags.shard,
        workers=flags.workers,
        durations=durations,
        args=tuple(flags.passed_on),
        coverage=flags.coverage,
        without_gpu=flags.without_gpu,
        update_expected=flags.update_expected,
        seed=int.from_bytes(os.urandom(3)) + 1,
    )


def apply_lock(plan: Plan, project: Project, store: Store, warn: Callable[[str], None]) -> Plan:
    lock = lockfile.read_lock(project.tree)
    if lock is None:
        if plan.locked:
            raise ConfigError(f"--locked: there is no {lockfile.NAME}. Run `pipeline lock`.")
        return plan
    urls = {name: source.url for name, source in project.config.sources.items()}
    plan, stale = lockfile.honour(plan, lock, urls, store)
    if stale:
        message = f"{lockfile.NAME} is out of date for {', '.join(stale)}. Run `pipeline lock`."
        if plan.locked:
            raise ConfigError(f"--locked: {message}")
        warn(message)
    return plan
