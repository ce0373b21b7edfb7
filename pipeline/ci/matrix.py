"""Dividing a Plan into the jobs of a workflow run."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from pipeline import devices
from pipeline.ci.repository import locate
from pipeline.common.errors import ConfigError
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan, TargetPlan
from pipeline.model.project import Project
from pipeline.steps.testing.settings import TestStep

FILE = "matrix.json"
MOST_JOBS = 256
"""GitHub's limit for one matrix."""


class CiJob(msgspec.Struct, kw_only=True, rename="kebab"):
    name: str
    target: str
    runs_on: tuple[str, ...]
    command: str
    steps: list[str]
    """The ids of the steps that it must pass."""
    shard: tuple[int, int] = (1, 1)
    secrets: list[str] = []


class Matrix(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    commit: str | None
    build: list[CiJob]
    """One for each target."""
    test: list[CiJob]
    """They start from the exported build of their target."""


def make_matrix(project: Project, plan: Plan, flags: Sequence[str], warn: Callable[[str], None]) -> Matrix:
    """`flags` are added to every job's command."""
    matrix = Matrix(commit=plan.project.commit, build=[], test=[])
    for target in plan.targets.values():
        splitter = _Splitter(project, plan, target, flags, warn)
        matrix.build.append(splitter.build_job())
        for group in splitter.groups():
            matrix.test += splitter.test_jobs(group)
            _refuse_too_many(matrix.test)
    _refuse_too_many(matrix.build)
    return matrix


def _refuse_too_many(jobs: Sequence[object]) -> None:
    if len(jobs) > MOST_JOBS:
        raise ConfigError(f"GitHub runs at most {MOST_JOBS} jobs in a matrix. Use fewer shards or targets.")


class _Splitter:
    """Divides one target's steps between its build job and its test jobs."""

    def __init__(
        self, project: Project, plan: Plan, target: TargetPlan, flags: Sequence[str], warn: Callable[[str], None]
    ) -> None:
        self._ci, self._nox = project.config.ci, locate(project).nox
        self._target, self._flags, self._warn = target, flags, warn
        self._without_gpu = plan.selection.without_gpu
        self._jobs: dict[str, Job] = {}
        for job in (job for job in plan.jobs if job.target == target.name and not job.skip):
            if (self._without_gpu and job.gpus) or not self._jobs.keys() >= set(job.needs):
                warn(f"--without-gpu: {job.id} is left out")
            else:
                self._jobs[job.name] = job
        needed = {name for job in self._jobs.values() for name in job.needs}
        self._later: set[str] = set()
        for name, job in self._jobs.items():
            has_own_runner = job.step.runs_on and name not in needed
            if isinstance(job.step, TestStep) or self._uses_gpus(job) or has_own_runner or self._later & {*job.needs}:
                self._later.add(name)

    def _uses_gpus(self, job: Job) -> bool:
        return not self._without_gpu and devices.get(self._target.device).HAS_GPUS and job.step.uses_gpus()

    def build_job(self) -> CiJob:
        """If it has no steps it builds the image, so that each shard does not have to."""
        jobs = [job for name, job in self._jobs.items() if name not in self._later]
        steps = [str(job.id) for job in jobs] or [str(StepId("image", self._target.name))]
        return self._job(self._target.name, jobs, steps, self._named_runner(jobs) or self._ci.runs_on)

    def groups(self) -> list[list[Job]]:
        """The steps that run after the build job, one list for each CI job. A step shares a job with those it needs."""
        groups: list[set[str]] = []
        for name, job in self._jobs.items():
            if name in self._later:
                joined = [group for group in groups if group & {*job.needs}]
                groups = [*(group for group in groups if group not in joined), {name}.union(*joined)]
        return [[job for name, job in self._jobs.items() if name in group] for group in groups]

    def test_jobs(self, group: list[Job]) -> Iterator[CiJob]:
        counts = {job.name: job.step.shards for job in group if isinstance(job.step, TestStep)}
        count = max(counts.values(), default=1)
        if count > 1 and len(group) > 1:
            sharded = max(counts, key=counts.__getitem__)
            others = ", ".join(job.name for job in group if job.name != sharded)
            raise ConfigError(
                f"steps.{sharded}.shards: {sharded} shares a CI job with {others}, since one needs the other, "
                "so it cannot have shards. Set `shards = 1`, or remove it from `needs`."
            )
        runner = self._runner(group)
        for index in range(1, min(count, MOST_JOBS + 1) + 1):
            name = str(group[-1].id) + (f"-{index}of{count}" if count > 1 else "")
            yield self._job(name, group, [str(job.id) for job in group], runner, (index, count))

    def _runner(self, group: list[Job]) -> tuple[str, ...]:
        gpus = any(map(self._uses_gpus, group))
        is_for_gpus = self._without_gpu and devices.get(self._target.device).HAS_GPUS
        on_target = gpus or (any(isinstance(job.step, TestStep) for job in group) and not is_for_gpus)
        runner = self._named_runner(group) or (self._target.runs_on if on_target else ())
        if gpus and not runner:
            self._warn(f"{group[-1].id} needs a GPU, but targets.{self._target.name} has no `runs-on`")
        return runner or self._ci.runs_on

    def _named_runner(self, jobs: list[Job]) -> tuple[str, ...]:
        named = {job.step.runs_on: job.name for job in jobs if job.step.runs_on}
        if len(named) > 1:
            first, second, *_ = named.values()
            raise ConfigError(f"steps.{second}.runs-on: {second} shares a CI job with {first}, whose runs-on differs")
        return next(iter(named), ())

    def _job(
        self, name: str, jobs: list[Job], steps: list[str], runner: tuple[str, ...], shard: tuple[int, int] = (1, 1)
    ) -> CiJob:
        flags = [*(["--shard", "{}/{}".format(*shard)] if shard[1] > 1 else []), *self._flags]
        # nox would run several sessions separately, and each run would overwrite the previous export.
        others = [word for step in steps[1:] for word in ("--with", step)]
        command = [*self._nox, "-s", self._ci.session_prefix + steps[0], "--", *others, *flags]
        return CiJob(
            name=name,
            target=self._target.name,
            runs_on=runner,
            command=shlex.join(command),
            steps=steps,
            shard=shard,
            secrets=sorted({secret for job in jobs for secret in (*job.step.secrets, *job.step.secret_files)}),
        )
