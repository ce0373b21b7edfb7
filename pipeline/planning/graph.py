"""The jobs of a project and what each needs, within a target and across targets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.ordering import needs_first
from pipeline.model.config import names
from pipeline.model.config.file import Config
from pipeline.model.config.matrix import Cell, matrix_values
from pipeline.model.flags import Flags
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Job, TargetPlan
from pipeline.planning.jobs import make_job, shared_sources, with_needs
from pipeline.planning.variables import parse_settings


def make_target(name: str, config: Config, flags: Flags) -> TargetPlan:
    if name != PROJECT and name not in config.targets:
        raise ConfigError(f"--target: unknown target {name!r}. {suggest(name, names.target_names(config))}")
    target = config.target(name)
    return TargetPlan(
        name=name,
        device=target.device,
        toolkit=target.toolkit,
        archs=target.archs,
        python=target.python,
        platform=target.platform,
        cpu_baseline=target.cpu_baseline,
        machine=target.machine,
        cross=target.cross,
        options=config.options | target.options | parse_settings(flags.settings, config.options),
        runs_on=target.runs_on,
        cell_of=target.cell_of if isinstance(target, Cell) else None,
        matrix=matrix_values(target),
    )


class JobGraph:
    """Makes each job when it is first asked for."""

    def __init__(
        self, config: Config, root: Path, flags: Flags, env: Mapping[str, str], selected: Sequence[str]
    ) -> None:
        """`selected` are the targets that the `needs` of a `once` step mean. `env` is the host's environment."""
        self._config, self._root, self._flags, self._env, self._selected = config, root, flags, env, selected
        self._steps = {name: position for position, name in enumerate(with_needs(config.steps, config))}
        self._shared = shared_sources(config)
        self._targets: dict[str, TargetPlan] = {}
        self._jobs: dict[StepId, Job] = {}
        self._groups: dict[object, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))

    def target(self, name: str) -> TargetPlan:
        if name not in self._targets:
            self._targets[name] = make_target(name, self._config, self._flags)
        return self._targets[name]

    def jobs_of(self, target: str) -> list[Job]:
        """The job of each step that belongs to the target, or to the project, with needs first."""
        steps = [name for name in self._steps if self._config.steps[name].once == (target == PROJECT)]
        return [self.job(name, target) for name in steps]

    def job(self, name: str, target: str) -> Job:
        if (key := StepId(name, target)) not in self._jobs:
            step = self._config.steps[name]
            job = make_job(name, step, self.target(target), self._config, self._root, self._env, self._shared)
            self._jobs[key] = job if job.skip else self._linked(job)
        return self._jobs[key]

    def runs_for(self, name: str, target: str) -> Job:
        """The job that does a step for a target: its own, that of the cell which it shares with, or the project's."""
        step = self._config.steps[name]
        own = self.job(name, PROJECT if step.once else target)
        cells = self._same_device(own.target) if step.is_trial() else self._sharing(own.target, step.shared_across)
        sharing = (self.job(name, cell) for cell in cells if not own.skip)
        return next((job for job in sharing if not job.skip), own)

    def _same_device(self, name: str) -> list[str]:
        """The run's targets with this one's device, in the configuration's order. One trial serves them all."""
        device, targets = self._config.target(name).device, self._config.targets
        return [
            each for each in targets if name != PROJECT and each in self._selected and targets[each].device == device
        ]

    def _sharing(self, name: str, axes: tuple[str, ...]) -> list[str]:
        """The cells that differ from this one only in these axes, the oldest Python first."""
        if not (axes and isinstance(own := self._config.target(name), Cell)):
            return []

        def rest(cell: Cell) -> tuple[object, ...]:
            # A free-threaded Python loads no abi3 module, so it shares with no other Python.
            free_threaded = cell.python if (cell.python or "").endswith("t") else None
            return cell.cell_of, free_threaded, *(each for each in cell.labels.items() if each[0] not in axes)

        if axes not in self._groups:
            cells = {n: t for n, t in self._config.targets.items() if isinstance(t, Cell)}
            for n in sorted(cells, key=lambda n: [*map(int, (cells[n].python or "0").rstrip("t").split("."))]):
                self._groups[axes][rest(cells[n])].append(n)
        return self._groups[axes][rest(own)]

    def _linked(self, job: Job) -> Job:
        elsewhere = {}
        for need in job.needs:
            found = [self.runs_for(need, target) for target in (self._selected if job.once else [job.target])]
            if not (targets := tuple(dict.fromkeys(each.target for each in found if not each.skip))):
                return replace(job, skip=f"it needs {need}, which does not apply")
            if targets != (job.target,):
                elsewhere[need] = targets
        return replace(job, needed_targets=elsewhere)

    def with_needs(self, wanted: Iterable[Job]) -> list[Job]:
        """The jobs and all that they need. Each comes after its needs, and otherwise by target and then by step."""

        def needs_of(step: StepId) -> list[StepId]:
            job = self.job(step.name, str(step.target))
            return [] if job.skip else job.needed_ids

        found = needs_first(ids := [job.id for job in wanted], needs_of)
        targets = {name: n for n, name in enumerate(dict.fromkeys(each.target for each in (*ids, *found)))}
        found.sort(key=lambda each: (targets[each.target], self._steps[each.name]))
        return [self._jobs[each] for each in needs_first(found, needs_of)]
