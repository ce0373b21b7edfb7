"""What a workflow run is to do: the sessions and flags that its event, its labels and a person's choice come to."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

from pipeline.ci.job_list import FOR_EVERY_JOB
from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config import names
from pipeline.model.config.ci import Event, Label
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config
from pipeline.model.config.matrix import members
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.ids import StepId
from pipeline.model.project import Project, errors_in_file
from pipeline.planning.choosing import resolve, select
from pipeline.planning.outline import make_outline


@dataclass(frozen=True)
class Trigger:
    event: Event
    labels: Sequence[str] = ()
    sessions: Sequence[str] = ()
    """Those that a manual run names. They take the place of the event's."""
    flags: Sequence[str] = ()
    """From the command line."""


@dataclass(frozen=True)
class Choice:
    sessions: list[str]
    flags: Flags
    unconditional: set[StepId] = field(default_factory=set)
    """What a label asks for, whether or not the pull request affects it."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"the jobs' flags: {message}")


def job_flags(project: Project, trigger: Trigger) -> Flags:
    """The flags for every job: those under [ci], those for the event, and those from the command line."""
    ci = project.config.ci
    if unknown := [name for name in trigger.labels if name not in ci.labels]:
        raise ConfigError(f"--label: [ci] has no label {unknown[0]!r}. {suggest(unknown[0], ci.labels)}")
    add_run_flags(parser := _Parser(add_help=False, allow_abbrev=False))
    words = [*ci.flags_for(trigger.event, trigger.labels), *trigger.flags]
    flags = Flags.from_arguments(parser.parse_args(words))
    if replace(flags, **{name: getattr(Flags(), name) for name in FOR_EVERY_JOB}) != Flags():
        raise ConfigError(f"the jobs' flags: `{' '.join(words)}` has a flag that only makes sense for a single run")
    return replace(flags, registry=flags.registry or ci.registry)


def choose(project: Project, trigger: Trigger, note: Callable[[str], None] = lambda _: None) -> Choice:
    config, flags, event = project.config, job_flags(project, trigger), trigger.event
    known = names.target_names(config)
    if trigger.sessions:
        _steps(project, trigger.sessions, flags)
    with errors_in_file(project.root / project.file):
        if unknown := [name for name in config.ci.targets if name not in known]:
            raise BadKey("ci.targets", f"unknown target {unknown[0]!r}. {suggest(unknown[0], known)}")
        sessions = [*trigger.sessions] or [*_default_steps(config.ci.targets or known), *config.ci.sessions_for(event)]
        try:
            resolve(config, sessions, flags.select)
            flags = replace(flags, select=_within_targets(config, sessions, flags.select, note))
        except ConfigError as error:
            raise BadKey("ci" if event == "push" else f"ci.{event}", str(error)) from None
        return _with_labels(project, Choice(sessions, flags), trigger.labels)


def _default_steps(targets: Sequence[str]) -> list[str]:
    return [str(StepId("ci", target)) for target in targets]


def _within_targets(
    config: Config, sessions: Sequence[str], conditions: list[tuple[str, str]], note: Callable[[str], None]
) -> list[tuple[str, str]]:
    """The conditions, narrowed to `targets` under [ci] and to the targets that a session names."""
    if {*(config.ci.targets or names.target_names(config))} == {*names.target_names(config)}:
        return conditions
    targets = list(config.ci.targets)
    allowed = {cell for name in targets for cell in members(name, config)}
    for each in names.sessions(config):
        if str(each) in sessions and each.target and not allowed.issuperset(members(each.target, config)):
            note(f"note: the session {each} is beyond `targets` under [ci], and runs because it is named")
            targets.append(each.target)
    kept = select(config, conditions)
    if "target" in dict(conditions):
        targets = [cell for name in targets for cell in members(name, config)]
    chosen = [("target", name) for name in dict.fromkeys(targets) if {*kept} & {*members(name, config)}]
    if not chosen:
        raise ConfigError("--select keeps no cell of `targets` under [ci]")
    return [*(each for each in conditions if each[0] != "target"), *chosen]


def _with_labels(project: Project, choice: Choice, labels: Sequence[str]) -> Choice:
    """Conditions cannot say "these cells or those", so the result names each step and each cell."""
    if not labels:
        return choice
    config, unconditional = project.config, set[StepId]()
    steps = _steps(project, choice.sessions, choice.flags)
    for name in labels:
        try:
            added = _steps_of_label(project, config.ci.labels[name], choice.flags)
        except ConfigError as error:
            raise BadKey(f'ci.labels."{name}"', str(error)) from None
        steps += added
        unconditional.update([] if config.ci.labels[name].only_affected else added)
    cells = {*select(config, choice.flags.select), *(step.target for step in steps)}
    flags = replace(choice.flags, select=[("target", cell) for cell in config.targets if cell in cells])
    return Choice(list(dict.fromkeys(map(str, steps))), flags, unconditional)


def _steps_of_label(project: Project, label: Label, flags: Flags) -> list[StepId]:
    """On an axis that the label does not name, the pull request's cells apply, unless a session has none of them."""
    config, own = project.config, [(axis, value) for axis, values in label.select.items() for value in values]
    inherited = [each for each in flags.select if each[0] not in label.select]
    if not label.sessions:
        return _steps(project, _default_steps(names.target_names(config)), replace(flags, select=[*own, *inherited]))
    steps: list[StepId] = []
    for session in label.sessions:
        conditions = own
        for axis in dict(inherited):
            with suppress(ConfigError):
                resolve(config, [session], narrower := [*conditions, *(each for each in inherited if each[0] == axis)])
                conditions = narrower
        steps += _steps(project, [session], replace(flags, select=conditions))
    return steps


def _steps(project: Project, sessions: Sequence[str], flags: Flags) -> list[StepId]:
    """All that the sessions run, for a label or a manual run. Neither may publish."""
    jobs = [job for job in make_outline(project.config, project.root, sessions, flags, {}).jobs if not job.skip]
    if publishing := [job.id for job in jobs if job.step.PUBLISHES]:
        raise ConfigError(f"{publishing[0]} publishes, which only `release` and `nightly` under [ci] may do")
    return [job.id for job in jobs]
