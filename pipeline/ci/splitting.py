"""Dividing the steps of a Plan among CI jobs: which run together, in which stage, and on which runner."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pipeline import devices
from pipeline.ci import runners
from pipeline.ci.matrix import STAGES, Stage
from pipeline.common.errors import ConfigError
from pipeline.model.config.ci import Ci
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Job, Plan

MOST_JOBS = 256
"""GitHub's limit for one matrix, which is one stage."""
_PREPARE, _BUILD, _TEST, _FINISH, _PUBLISH = range(len(STAGES))
_TOO_LONG = "CI has four stages before the gate, so shorten this chain of steps that need each other."


@dataclass(frozen=True)
class Batch:
    """The steps of one CI job."""

    name: str
    steps: list[StepId]
    runs_on: tuple[str, ...]
    shard: tuple[int, int] = (1, 1)
    imported: set[StepId] = field(default_factory=set)
    """All that its steps need, directly or not, and that other CI jobs run."""
    container: str | None = None
    """The key of the image in which it must be started."""
    runtime: str | None = None
    """For a job that only builds images: the runtime that does so in the place of the target's."""


def split(
    plan: Plan, ci: Ci, publishing: Collection[StepId], warn: Callable[[str], None], *, on_cluster: bool = False
) -> dict[Stage, list[Batch]]:
    """`publishing` are the steps that wait for the gate. A cluster takes any number of jobs, and may have no engine."""
    splitter = _Splitter(plan, ci, publishing, warn, on_cluster)
    stages = {name: list(splitter.batches(stage)) for stage, name in enumerate(STAGES)}
    return stages if on_cluster else {name: within_limit(batches) for name, batches in stages.items()}


def within_limit(batches: list[Batch], limit: int = MOST_JOBS) -> list[Batch]:
    """If there are too many, neighbours with the same runner and shard number share a job, as few as will do."""
    if len(batches) <= limit:
        return batches
    alike: dict[object, list[Batch]] = {}
    for batch in batches:
        runs_once = any(step.target == PROJECT for step in batch.steps)
        alike.setdefault((batch.runs_on, batch.shard, runs_once, batch.container, batch.runtime), []).append(batch)
    if len(alike) > limit:
        raise ConfigError(f"GitHub runs at most {limit} jobs in a matrix. Use fewer shards or kinds of runner.")
    size = 2
    while sum(len(each[::size]) for each in alike.values()) > limit:
        size += 1
    return [_shared(each[start : start + size]) for each in alike.values() for start in range(0, len(each), size)]


def _shared(batches: list[Batch]) -> Batch:
    first, *others = batches
    return replace(
        first,
        name=f"{first.name}-and-{len(others)}-more" if others else first.name,
        steps=[step for batch in batches for step in batch.steps],
        imported={step for batch in batches for step in batch.imported},
    )


class _Splitter:
    def __init__(
        self, plan: Plan, ci: Ci, publishing: Collection[StepId], warn: Callable[[str], None], on_cluster: bool
    ) -> None:
        self._plan, self._ci, self._warn, self._on_cluster = plan, ci, warn, on_cluster
        self._without_gpu = plan.selection.without_gpu
        self._jobs: dict[StepId, Job] = {}
        self._all_needs: dict[StepId, set[StepId]] = {}
        for job in (job for job in plan.jobs if not job.skip):
            if not (self._without_gpu and job.gpus) and self._jobs.keys() >= set(job.needed_ids):
                self._jobs[job.id] = job
                self._all_needs[job.id] = set(job.needed_ids).union(*(self._all_needs[n] for n in job.needed_ids))
            elif job.id in publishing:
                raise ConfigError(f"{job.id} needs a step that needs a GPU, so it cannot run with --without-gpu")
            else:
                warn(f"--without-gpu: {job.id} is left out")
        self._needed = {need for needs in self._all_needs.values() for need in needs}
        self._early = self._early_steps()
        self._stages: dict[StepId, int] = {}
        self._together: dict[StepId, list[Job]] = {}
        """By step: the steps that must be in its CI job, itself among them."""
        for job in self._jobs.values():
            self._assign(job, job.id in publishing)

    def _early_steps(self) -> set[StepId]:
        """Those that go before the builds, so that the builds which need them, and the tests, keep their stages."""
        by_targets = {need for step, needs in self._all_needs.items() if step.target for need in needs}
        early = {step for step in by_targets if step.target == PROJECT}
        for job in (self._jobs[step] for step in self._needed):
            runners = {need: self._jobs[need].step.runs_on for need in self._all_needs[job.id]}
            if job.step.runs_on and not self._is_test(job):
                early |= {need for need, runner in runners.items() if runner and runner != job.step.runs_on}
        early = early.union(*(self._all_needs[step] for step in early))
        return {step for step in early if not (step.target and self._image_builder(step.target))}

    def _is_test(self, job: Job) -> bool:
        """Whether it belongs after the builds."""
        has_own_runner = bool(job.step.runs_on) and job.id not in self._needed
        return job.step.RUNS_TESTS or self._uses_gpus(job) or has_own_runner

    def _assign(self, job: Job, publishes: bool) -> None:
        """It joins the CI jobs of its latest needs if it can, and else goes a stage later, if there is one."""
        earliest = _TEST if self._is_test(job) else _PREPARE if job.id in self._early else _BUILD
        stage = max([_PUBLISH if publishes else earliest, *(self._stages[need] for need in job.needed_ids)])
        needs = [self._jobs[need] for need in job.needed_ids if self._stages[need] == stage]
        others = {each.id: each for need in needs for each in self._together[need.id]}
        if stage < _FINISH and needs and not self._can_join(job, needs, [*others.values()]):
            stage, others = stage + 1, {}
        elif stage == _FINISH and not self._has_one_runner(job, [*others.values()]):
            raise ConfigError(
                f"steps.{job.name}.runs-on: {job.name} shares the last CI job with {needs[0].name}, whose runs-on "
                f"differs. {_TOO_LONG}"
            )
        self._stages[job.id] = stage
        group = [each for each in self._jobs.values() if each.id in others] + [job] if others else [job]
        self._together |= dict.fromkeys((each.id for each in group), group)

    def _has_one_runner(self, job: Job, group: list[Job]) -> bool:
        runners = {each.step.runs_on for each in (job, *group) if each.step.runs_on}
        if self._is_test(job) and any(each.step.runs_on and not self._is_test(each) for each in group):
            runners.add(job.step.runs_on)  # A test does not take over the runner of a build.
        return len(runners) < 2

    def _can_join(self, job: Job, needs: list[Job], group: list[Job]) -> bool:
        return (
            self._has_one_runner(job, group)
            and job.step.shard_count() == 1
            and all(job.target == need.target and self._place(job.image) == self._place(need.image) for need in needs)
            and not (job.once and any(need.step.shard_count() > 1 for need in needs))
        )

    def _place(self, image: str) -> tuple[str, str | None]:
        """What a CI job's machine must offer: a runtime, and perhaps a start in this very image."""
        return self._plan.runtime_of(image), image if self._plan.runtime_type(image).starts_in_image else None

    def _image_builder(self, target: str) -> str | None:
        """The runtime in which a job of the first stage builds and pushes images for runners that cannot."""
        keys = [target, *(job.image for job in self._jobs.values() if job.target == target)]
        recipe = self._plan.images[target]
        if self._on_cluster or not (recipe.registry or self._ci.remote_cache):
            return None
        return next(filter(None, (self._plan.runtime_type(key).builder for key in keys)), None)

    def _uses_gpus(self, job: Job) -> bool:
        return not self._without_gpu and self._is_for_gpus(job.target) and job.step.uses_gpus()

    def _is_for_gpus(self, target: str) -> bool:
        return devices.get(self._plan.targets[target].device).HAS_GPUS

    def batches(self, stage: int) -> Iterator[Batch]:
        jobs = [job for job in self._jobs.values() if self._stages[job.id] == stage]
        for target in filter(None, self._plan.targets):
            if stage == _PREPARE and (builder := self._image_builder(target)):
                image = StepId("image", target)
                yield Batch(str(image), [image], self._plain_runner(target), runtime=builder)
            if stage == _BUILD:
                yield from self._builds(target, [job for job in jobs if job.target == target])
        if stage == _BUILD:
            jobs = [job for job in jobs if job.once]
        for group in [jobs] if stage == _PUBLISH and jobs else self._groups(jobs):
            yield from self._sharded(group)

    def _builds(self, target: str, jobs: list[Job]) -> Iterator[Batch]:
        """One CI job, unless the steps need different machines. Those that name no runner take the first one named."""
        places: dict[object, list[Job]] = {}
        for job in jobs:
            place = self._place(job.image)
            named = (each.step.runs_on for each in jobs if each.step.runs_on and self._place(each.image) == place)
            places.setdefault((place, self._named_runner(self._together[job.id]) or next(named, ())), []).append(job)
        for index, own in enumerate(places.values()):
            name = f"{target}.{own[-1].name}" if index else target
            yield self._batch(name, own, self._named_runner(own) or self._plain_runner(target))
        stages = [stage for step, stage in self._stages.items() if step.target == target]
        is_asked = ("image", target) in self._plan.stages
        if min(stages, default=_TEST if is_asked else _BUILD) > _BUILD and not self._image_builder(target):
            yield Batch(target, [StepId("image", target)], self._plain_runner(target))  # Or each shard would build it.

    def _groups(self, jobs: list[Job]) -> list[list[Job]]:
        return [self._together[job.id] for job in jobs if self._together[job.id][-1] is job]

    def _sharded(self, group: list[Job]) -> Iterator[Batch]:
        sharded = max(group, key=lambda job: job.step.shard_count())
        count = sharded.step.shard_count()
        if count > 1 and len(group) > 1:
            others = ", ".join(dict.fromkeys(job.name for job in group if job is not sharded))
            raise ConfigError(
                f"steps.{sharded.name}.shards: {sharded.name} shares a CI job with {others}, since one needs the "
                "other, so it cannot have shards. Set `shards = 1`, or remove it from `needs`."
            )
        on_targets = [job for job in group if not job.once and self._stages[job.id] == _FINISH]
        if len({job.target for job in on_targets}) > 1 and len({self._runner([job]) for job in on_targets}) > 1:
            raise ConfigError(
                f"steps.{group[-1].name} would have to share the last CI job with {on_targets[0].name} of several "
                f"targets, whose runners differ. {_TOO_LONG}"
            )
        name = str(group[-1].id)
        batch = self._batch(f"{name}.once" if name in self._plan.targets else name, group, self._runner(group))
        for index in range(1, (count if self._on_cluster else min(count, MOST_JOBS + 1)) + 1):
            yield replace(batch, name=f"{batch.name}-{index}of{count}", shard=(index, count)) if count > 1 else batch

    def _batch(self, name: str, jobs: Sequence[Job], runs_on: tuple[str, ...]) -> Batch:
        steps = [job.id for job in jobs]
        imported = {need for step in steps for need in self._all_needs[step]} - {*steps}
        return Batch(name, steps, runs_on, imported=imported, container=self._container(jobs))

    def _container(self, jobs: Sequence[Job]) -> str | None:
        places = {self._place(job.image): job for job in jobs if not job.step.PUBLISHES}
        if (job := next((job for (_, image), job in places.items() if image is not None), None)) is None:
            return None
        problem = f"{job.id} must be started in its image, with the runtime {self._plan.runtime_of(job.image)}"
        if self._on_cluster or job.once:
            where = "a cluster's job" if self._on_cluster else "a step that runs once"
            raise ConfigError(f"{problem}, which is not done for {where}. Give it another `runtime`.")
        if other := next((each for each in places.values() if each is not job), None):
            raise ConfigError(f"{problem}, so it cannot share the last CI job with {other.id}. Give both one runtime.")
        if not self._plan.images[job.image].registry:
            raise ConfigError(f"{problem}, which a runner gets from a registry. Set `registry` under [ci].")
        return job.image

    def _runner(self, group: list[Job]) -> tuple[str, ...]:
        target = self._plan.targets[next((job.target for job in group if not job.once), PROJECT)]
        gpus = any(map(self._uses_gpus, group))
        has_tests = any(job.step.RUNS_TESTS for job in group)
        on_target = gpus or (has_tests and not (self._without_gpu and self._is_for_gpus(target.name)))
        runner = self._named_runner(group) or (target.runs_on if on_target else ())
        if gpus and not runner:
            self._warn(f"{group[-1].id} needs a GPU, but targets.{target.cell_of or target.name} has no `runs-on`")
        return runner or self._plain_runner(target.name)

    def _plain_runner(self, name: str) -> tuple[str, ...]:
        """For a job that needs no GPU. It must still have the target's processor."""
        target, usual = self._plan.targets[name], self._ci.runs_on
        if target.runner_machine is None:
            return usual
        if target.runs_on and not (self._is_for_gpus(name) and runners.is_standard(usual)):
            return target.runs_on
        return runners.with_processor(usual, target.runner_machine)

    def _named_runner(self, jobs: list[Job]) -> tuple[str, ...]:
        named = {job.step.runs_on: job.name for job in jobs if job.step.runs_on}
        if len(named) > 1:
            first, second, *_ = named.values()
            raise ConfigError(f"steps.{second}.runs-on: {second} shares a CI job with {first}, whose runs-on differs")
        return next(iter(named), ())
