"""Choosing the targets and jobs of a run, from the configuration and the flags alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.config import names
from pipeline.model.config.base import Tools
from pipeline.model.config.file import Config
from pipeline.model.flags import Flags
from pipeline.model.plan import Job, TargetPlan
from pipeline.planning.jobs import make_job, with_needs
from pipeline.planning.variables import parse_settings
from pipeline.steps.shell.settings import ShellStep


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

    def images(self, target: str) -> dict[str, Tools]:
        """The target's own image, and one for each step that adds tools to it."""
        return {target: Tools()} | {job.image: job.step.tools() for job in self._active(target)}

    def sources(self, target: str) -> list[str]:
        every = ("clone", target) in self.stages or ("patch", target) in self.stages
        return [name for name in self.config.sources if every or any(name in j.sources for j in self._active(target))]

    def _active(self, target: str) -> list[Job]:
        return [job for job in self.jobs if job.target == target and not job.skip]


def make_outline(config: Config, root: Path, sessions: Sequence[str], flags: Flags, env: Mapping[str, str]) -> Outline:
    """`env` is the host's environment, for `pass-env`."""
    known = {str(session): session for session in names.sessions(config)}
    for session in sessions:
        if session not in known:
            raise ConfigError(f"there is no session {session!r}. {suggest(session, known)}")
    for flag, given in (("--source", flags.sources), ("--pin", flags.pins)):
        for name in dict(given).keys() - config.sources.keys():
            raise ConfigError(f"{flag}: unknown source {name!r}. {suggest(name, config.sources)}")
    asked = [(known[session].name, str(known[session].target)) for session in dict.fromkeys(sessions)]
    targets = {name: make_target(name, config, flags) for _, name in asked}
    jobs = []
    for target in targets.values():
        steps = [step for step, where in asked if where == target.name]
        jobs += _chosen(steps, every_job(target, config, root, env), target.name)
        if "shell" in steps:
            jobs.append(make_job("shell", ShellStep(run="", cache=False), target, config, root, env))
    stages = tuple((step, target) for step, target in asked if step in ("image", "clone", "patch"))
    return Outline(config, root, sessions, flags, targets, jobs, stages)


def make_target(name: str, config: Config, flags: Flags) -> TargetPlan:
    if (target := config.targets.get(name)) is None:
        raise ConfigError(f"--target: unknown target {name!r}. {suggest(name, config.targets)}")
    return TargetPlan(
        name=name,
        device=target.device,
        toolkit=target.toolkit,
        archs=target.archs,
        python=target.python,
        platform=target.platform,
        options=config.options | target.options | parse_settings(flags.settings, config.options),
        runs_on=target.runs_on,
    )


def every_job(target: TargetPlan, config: Config, root: Path, env: Mapping[str, str]) -> dict[str, Job]:
    """All steps are planned on every run, so that a mistake in any of them shows at once."""
    every: dict[str, Job] = {}
    for name in with_needs(config.steps, config):
        job = make_job(name, config.steps[name], target, config, root, env)
        absent = next((need for need in job.needs if every[need].skip), None)
        every[name] = replace(job, skip=f"it needs {absent}, which does not apply") if absent and not job.skip else job
    return every


def _chosen(asked: list[str], every: dict[str, Job], target: str) -> list[Job]:
    for job in (every[name] for name in asked if name in every and every[name].skip):
        raise ConfigError(f"{job.id} does not apply: {job.skip}")
    default = [name for name, job in every.items() if job.step.default and "ci" in asked]
    if "ci" in asked and all(every[name].skip for name in default):
        raise ConfigError(f"ci-{target} would run nothing: no default step applies to that target")
    wanted = {*asked, *default}
    for job in reversed(every.values()):
        if job.name in wanted and not job.skip:
            wanted |= {*job.needs}
    return [job for name, job in every.items() if name in wanted]
