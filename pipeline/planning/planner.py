"""Putting the Plan together: a pure function of the outline and the facts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.common.network import is_remote, local_path
from pipeline.common.registry import RUNTIMES
from pipeline.common.wording import first_few
from pipeline.model.plan import Job, Plan, ProjectState, Recipe, Selection, SourcePlan
from pipeline.model.trees import matches
from pipeline.planning import lockfile, release
from pipeline.planning.jobs import chosen_runtime
from pipeline.planning.outline import Outline
from pipeline.sources.pin_files import at_ref, is_commit


@dataclass(frozen=True, kw_only=True)
class Facts:
    project: ProjectState
    images: dict[str, Recipe]
    sources: dict[str, dict[str, SourcePlan]] = field(default_factory=dict)
    """By target and name, with their pin files and patch series read."""
    lock: lockfile.Lock | None = None
    locked_images: dict[str, Recipe] = field(default_factory=dict)
    """Those of `images` that the lock still matches, with its pins in them."""
    imported_commits: Mapping[str, str] = field(default_factory=dict)
    """By source: the commit with which the results of --import were built."""
    uncommitted: Sequence[str] = ()
    """The paths that differ from the commit. They are read only for a publish job."""
    durations: str | None = None
    seed: int = 1


def make_plan(outline: Outline, facts: Facts) -> tuple[Plan, list[str]]:
    """The plan, and warnings about it."""
    flags = outline.flags
    if flags.push and not flags.registry:
        raise ConfigError("--push needs --registry")
    if flags.passed_on and not any("args" in job.step.FLAGS for job in outline.jobs):
        raise ConfigError(f"unknown arguments, and no test step to pass them to: {' '.join(flags.passed_on)}")
    warnings = [*_check_lock(outline, facts), *_missing_content(outline, facts.project)]
    sources = {
        target: {name: _source(name, source, outline, facts) for name, source in own.items()}
        for target, own in facts.sources.items()
    }
    plan = Plan(
        sessions=tuple(outline.sessions),
        runtime=flags.runtime or RUNTIMES.default,
        locked=flags.locked,
        project=facts.project,
        targets={name: replace(target, sources=sources.get(name, {})) for name, target in outline.targets.items()},
        images={
            key: replace(
                recipe, registry=flags.registry, push=flags.push, remote_images=outline.config.cache.remote_images
            )
            for key, recipe in (facts.images | facts.locked_images).items()
        },
        downloads={
            name: each if is_remote(each.url) else replace(each, url=str(outline.root / local_path(each.url)))
            for name, each in outline.config.downloads.items()
            if any(name in job.downloads and not job.skip for job in outline.jobs)
        },
        jobs=tuple(_with_locked_wheels(job, facts.lock) for job in outline.jobs),
        stages=outline.stages,
        selection=Selection(
            shard=flags.shard,
            workers=flags.workers,
            durations=facts.durations,
            args=tuple(flags.passed_on),
            coverage=flags.coverage,
            without_gpu=flags.without_gpu,
            update_expected=flags.update_expected,
            seed=facts.seed,
        ),
    )
    return release.with_objections(_with_runtimes(plan, outline), outline.config, facts.uncommitted), warnings


def _with_runtimes(plan: Plan, outline: Outline) -> Plan:
    """A step with another runtime than its target's gets the same image under a key of its own."""
    config, flags, jobs = outline.config, outline.flags, []
    images = {
        key: replace(recipe, runtime=chosen_runtime(config, flags, key.partition("+")[0]))
        for key, recipe in plan.images.items()
    }
    for job in plan.jobs:
        runtime = chosen_runtime(config, flags, job.target, job.step)
        differs = not job.skip and runtime != images[job.target].runtime
        if differs:
            images |= {f"{key}@{runtime}": replace(images[key], runtime=runtime) for key in (job.target, job.image)}
        jobs.append(replace(job, image=f"{job.image}@{runtime}") if differs else job)
    return replace(plan, images=images, jobs=tuple(jobs))


def _check_lock(outline: Outline, facts: Facts) -> list[str]:
    if facts.lock is None:
        if outline.flags.locked:
            raise ConfigError(f"--locked: there is no {lockfile.NAME}. Run `{command('lock')}`.")
        return []
    stale = [
        f"source {name}"
        for name, source in {name: s for own in facts.sources.values() for name, s in own.items()}.items()
        if not lockfile.locked_source(facts.lock, name, outline.config.sources[name].url, source)
    ] + [f"image {key or 'of the steps that run once'}" for key in facts.images if key not in facts.locked_images]
    message = f"{lockfile.NAME} is out of date for {', '.join(stale)}. Run `{command('lock')}`."
    if stale and outline.flags.locked:
        raise ConfigError(f"--locked: {message}")
    return [message] if stale else []


def _missing_content(outline: Outline, project: ProjectState) -> Iterator[str]:
    """Warnings about what the repository has and this checkout lacks."""
    for path in project.empty_submodules:
        yield f"the submodule {path} is empty. To fill it, run `git submodule update --init --recursive`."
    selections = [job.step.inputs for job in outline.jobs if not job.skip]
    if seen := [path for path in project.lfs_pointers if any(s is None or matches(path, s) for s in selections)]:
        names = first_few(seen, 5)
        yield f"steps get a Git LFS pointer in place of the content of {names}. To fetch it, run `git lfs pull`."


def _source(name: str, source: SourcePlan, outline: Outline, facts: Facts) -> SourcePlan:
    """The lock wins over the configuration, and --pin over the lock. An import must agree with the outcome."""
    pin, imported = dict(outline.flags.pins).get(name), facts.imported_commits.get(name)
    if source.local:
        if pin:
            raise ConfigError(f"--pin and --source both name {name}")
        return source
    locked = facts.lock and lockfile.locked_source(facts.lock, name, outline.config.sources[name].url, source)
    source = at_ref(source, pin, f"--pin {name}") if pin else locked or source
    if outline.flags.locked and locked and source != locked and release.publishing(outline.jobs):
        raise ConfigError(f"--locked: {lockfile.NAME} has {name} at {locked.ref}, and --pin would publish {pin}")
    ref = source.ref
    if imported is not None and (not is_commit(imported) or (is_commit(ref) and ref != imported)):
        raise ConfigError(f"--import: the export was built with {name} at {imported[:12]}, not at {ref[:12]}")
    if imported and (source.pull_request or not is_commit(ref)):
        source = replace(source, unpinned=(ref, source.pull_request))
    return replace(source, ref=imported, pull_request=None) if imported else source


def _with_locked_wheels(job: Job, lock: lockfile.Lock | None) -> Job:
    resolves = job.install or job.step.has_build_requirements()
    return replace(job, locked_wheels=lock.wheels.get(str(job.id), ())) if lock and resolves else job
