"""What a workflow run is to do: the sessions and flags that its event, its labels and a person's choice come to."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NoReturn

from pipeline import devices
from pipeline.ci.job_list import FOR_EVERY_JOB
from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config import names
from pipeline.model.config.ci import WITHOUT_GPU, Ci, Event, Label
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config
from pipeline.model.config.matrix import members
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Job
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
    flags = _parse(words := [*ci.flags_for(trigger.event, trigger.labels), *trigger.flags])
    if replace(flags, **{name: getattr(Flags(), name) for name in FOR_EVERY_JOB}) != Flags():
        raise ConfigError(f"the jobs' flags: `{' '.join(words)}` has a flag that only makes sense for a single run")
    return replace(flags, registry=flags.registry or ci.registry)


def _parse(words: Sequence[str]) -> Flags:
    add_run_flags(parser := _Parser(add_help=False, allow_abbrev=False))
    return Flags.from_arguments(parser.parse_args(words))


def refuse_rival_labels(ci: Ci, labels: Sequence[str]) -> None:
    """All jobs get the same flags, so what one of the two labels asks for would not run."""
    asked: dict[str, tuple[str, str]] = {}
    for label in (name for name in ci.labels if name in labels):
        flags = _parse(ci.labels[label].flags or ())
        values = {f"--set {name}": value for name, value in flags.settings}
        values |= {f"--pin {name}": value for name, value in flags.pins}
        for flag, value in (values | ({"--runtime": flags.runtime} if flags.runtime else {})).items():
            other, wanted = asked.setdefault(flag, (label, value))
            if value != wanted:
                raise ConfigError(
                    f"the labels {other} and {label} differ in {flag}. Remove one, and add the other again."
                )


def choose(project: Project, trigger: Trigger, note: Callable[[str], None] = lambda _: None) -> Choice:
    config, flags, event = project.config, job_flags(project, trigger), trigger.event
    known = names.target_names(config)
    select(config, _parse(trigger.flags).select)  # A mistake in a manual run is not the file's.
    if trigger.sessions:
        _jobs(project, trigger.sessions, flags)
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
    steps = [job.id for job in _jobs(project, choice.sessions, choice.flags)]
    for name in labels:
        try:
            jobs = _jobs_of_label(project, label := config.ci.labels[name], choice.flags)
            _refuse_inherited_without_gpu(config, label, jobs)
        except ConfigError as error:
            raise BadKey(f'ci.labels."{name}"', str(error)) from None
        steps += (added := [job.id for job in jobs])
        unconditional.update([] if label.only_affected else added)
    cells = {*select(config, choice.flags.select), *(step.target for step in steps)}
    flags = replace(choice.flags, select=[("target", cell) for cell in config.targets if cell in cells])
    return Choice(list(dict.fromkeys(map(str, steps))), flags, unconditional)


def _refuse_inherited_without_gpu(config: Config, label: Label, jobs: Sequence[Job]) -> None:
    """Whoever adds the label would take the green gate for a pass on a GPU."""
    if label.flags is not None or WITHOUT_GPU not in {*config.ci.pull_request.flags} - {*config.ci.flags}:
        return
    for job in jobs:
        if job.step.uses_gpus() and devices.get(config.target(job.target).device).HAS_GPUS:
            raise ConfigError(
                f"{job.id} needs a GPU, but the label takes {WITHOUT_GPU} from the pull request's flags. Give it "
                f'`flags = []` to run on a GPU, or `flags = ["{WITHOUT_GPU}"]` to leave that out.'
            )


def _jobs_of_label(project: Project, label: Label, flags: Flags) -> list[Job]:
    """On an axis that the label does not name, the pull request's cells apply, unless a session has none of them."""
    config, own = project.config, [(axis, value) for axis, values in label.select.items() for value in values]
    inherited = [each for each in flags.select if each[0] not in label.select]
    if not label.sessions:
        return _jobs(project, _default_steps(names.target_names(config)), replace(flags, select=[*own, *inherited]))
    jobs: list[Job] = []
    for session in label.sessions:
        conditions = own
        for axis in dict(inherited):
            with suppress(ConfigError):
                resolve(config, [session], narrower := [*conditions, *(each for each in inherited if each[0] == axis)])
                conditions = narrower
        jobs += _jobs(project, [session], replace(flags, select=conditions))
    return jobs


def _jobs(project: Project, sessions: Sequence[str], flags: Flags) -> list[Job]:
    """All that the sessions run, for a label or a manual run. Neither may publish."""
    jobs = [job for job in make_outline(project.config, project.root, sessions, flags, {}).jobs if not job.skip]
    if publishing := publishing_steps(jobs, project.config.ci.sessions_for("release")):
        raise ConfigError(f"{publishing[0]} publishes, which only `release` and `nightly` under [ci] may do")
    return jobs


def publishing_steps(jobs: Sequence[Job], release: Sequence[str] = ()) -> list[StepId]:
    """The publish steps, and a release's own scripts. `release` are its sessions.

    Such a script runs once and only if named, and no step needs it but another such script.
    """
    scripts, needed = set[StepId](), set[StepId]()
    for job in reversed(jobs):
        is_named = any(fnmatchcase(job.name, session) for session in release)
        if is_named and job.once and not (job.step.default or job.step.PUBLISHES or job.id in needed):
            scripts.add(job.id)
        else:
            needed.update(job.needed_ids)
    return [job.id for job in jobs if job.step.PUBLISHES or job.id in scripts]
