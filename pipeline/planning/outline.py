"""Choosing the targets and jobs of a run, from the configuration and the flags alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config.base import Tools
from pipeline.model.config.file import Config
from pipeline.model.config.names import SHELL
from pipeline.model.flags import Flags
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Job, TargetPlan, by_target
from pipeline.model.runtime_type import runtime_type
from pipeline.planning.choosing import Asked, resolve, select
from pipeline.planning.graph import JobGraph
from pipeline.planning.jobs import chosen_runtime, only_by_name, terminal_job, with_needs
from pipeline.planning.release import left_out, publishing


@dataclass(frozen=True)
class Outline:
    config: Config
    root: Path
    """What the configuration's relative paths start from."""
    sessions: Sequence[str]
    flags: Flags
    targets: dict[str, TargetPlan]
    jobs: list[Job]
    stages: tuple[tuple[str, str], ...]
    image_only: Sequence[Job] = ()
    """They do not run. `image-<target>` builds their images too, since their own runtime builds none."""

    def images(self, target: str) -> dict[str, Tools]:
        """The target's own image, and one for each step that adds tools to it."""
        jobs = [*self._active(target), *(job for job in self.image_only if job.target == target)]
        return {target: Tools()} | {job.image: job.step.tools() for job in jobs}

    def sources(self, target: str) -> list[str]:
        every = ("clone", target) in self.stages or ("patch", target) in self.stages
        return [name for name in self.config.sources if every or any(name in j.sources for j in self._active(target))]

    def _active(self, target: str) -> list[Job]:
        return [job for job in self._by_target.get(target, ()) if not job.skip]

    @cached_property
    def _by_target(self) -> dict[str, list[Job]]:
        return by_target(self.jobs)


def make_outline(config: Config, root: Path, sessions: Sequence[str], flags: Flags, env: Mapping[str, str]) -> Outline:
    """`env` is the host's environment, for `pass-env`."""
    asked = resolve(config, sessions, flags.select)
    for flag, given in (("--source", flags.sources), ("--pin", flags.pins)):
        if unknown := [name for name, _ in given if name not in config.sources]:
            raise ConfigError(f"{flag}: unknown source {unknown[0]!r}. {suggest(unknown[0], config.sources)}")
    ids = list(dict.fromkeys(each for word in asked for each in word.ids))
    named = list(dict.fromkeys(str(each.target) for each in ids))
    gathers_selected = PROJECT in named or "target" in dict(flags.select)
    graph = JobGraph(config, root, flags, env, select(config, flags.select) if gathers_selected else named)
    for target in (*named, PROJECT):
        graph.jobs_of(target)  # All steps are planned on every run, so that a mistake in any of them shows at once.
    jobs = _with_whole_suites(graph.with_needs(job for word in asked for job in _jobs(word, graph, config)), ids, flags)
    for job in publishing(jobs):
        whole = JobGraph(config, root, Flags(), env, list(config.targets))
        jobs[jobs.index(job)] = replace(job, objections=left_out(job, graph, whole, config))
    shells = [str(each.target) for each in ids if each.name == SHELL]
    if shells[1:]:
        raise ConfigError(f"a shell opens in one cell. Name it, as in shell-{shells[0]}, or add --select AXIS=VALUE.")
    jobs += [terminal_job(graph.target(name), config, root) for name in shells]
    stages = tuple((each.name, str(each.target)) for each in ids if each.name in ("image", "clone", "patch"))
    used = {*(job.target for job in jobs), *(target for _, target in stages)}
    targets = {name: graph.target(name) for name in (*named, *(job.target for job in jobs)) if name in used}
    concrete = [graph.runs_for(e.name, str(e.target)).id if e.name in config.steps else e for e in ids]
    image_only = [
        job
        for job in (job for stage, target in stages if stage == "image" for job in graph.jobs_of(target))
        if not job.skip and runtime_type(chosen_runtime(config, Flags(), job.target, job.step)).builder
    ]
    return Outline(config, root, list(dict.fromkeys(map(str, concrete))), flags, targets, jobs, stages, image_only)


def _jobs(asked: Asked, graph: JobGraph, config: Config) -> list[Job]:
    """One word's jobs. It is a mistake if none of them applies."""
    by_name = only_by_name(config)
    default = [name for name in with_needs(config.steps, config) if config.steps[name].default and name not in by_name]
    jobs = [
        graph.runs_for(name, str(each.target))
        for each in asked.ids
        for name in (default if each.name == "ci" else [each.name] if each.name in config.steps else [])
    ]
    if all(job.skip for job in jobs) and all(each.name == "ci" or each.name in config.steps for each in asked.ids):
        if asked.ids[0].name == "ci":
            raise ConfigError(f"{asked.word} would run nothing: no default step applies to that target")
        raise ConfigError(f"{asked.word} does not apply: {jobs[0].skip}")
    return jobs


def _with_whole_suites(jobs: list[Job], asked: Sequence[StepId], flags: Flags) -> list[Job]:
    """With --shard, a step that runs once cannot follow a test step, since it needs all of that one's shards."""
    partial: dict[StepId, str] = {}
    for job in (job for job in jobs if not job.skip and flags.shard[1] > 1):
        if tests := next((partial[need] for need in job.needed_ids if need in partial), "shard" in job.step.FLAGS):
            partial[job.id] = job.name if tests is True else str(tests)
    skipped: dict[StepId, str] = {}
    for job in (job for job in jobs if job.id in partial):
        if job.once and any(need in partial for need in job.needed_ids):
            skipped[job.id] = f"it needs all shards of {partial[job.id]}, and --shard runs only one"
        elif need := next((need for need in job.needed_ids if need in skipped), None):
            skipped[job.id] = skipped[need]
        if job.id in skipped and job.id in asked:
            raise ConfigError(f"{job.id} cannot run: {skipped[job.id]}. --export each shard, then --import them all.")
    return [replace(job, skip=skipped[job.id]) if job.id in skipped else job for job in jobs]
