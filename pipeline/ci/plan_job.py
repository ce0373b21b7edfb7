"""The first job of a workflow run. It pins commits and test durations once, so that all later jobs use the same."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from pipeline.ci.matrix import Matrix, make_matrix
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import cache_folder
from pipeline.common.progress import Progress
from pipeline.execution import secrets
from pipeline.model.config.decode import BadKey
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Plan
from pipeline.model.project import Project, errors_in_file
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import rebased
from pipeline.sources.pin_files import is_commit
from pipeline.sources.resolve import Resolver
from pipeline.steps.testing import durations
from pipeline.steps.testing.settings import TestStep
from pipeline.storage.files import read_text
from pipeline.storage.store import Store

_FOR_EVERY_JOB = (
    *("settings", "runtime", "locked", "workers", "coverage", "no_cache", "keep_going", "without_gpu"),
    *("pins", "rebase_onto", "registry", "verify_cache"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"the jobs' flags: {message}")


def job_flags(project: Project, more: Sequence[str] = ()) -> Flags:
    """The flags for every job: `[ci] flags`, followed by `more` from the command line."""
    ci = project.config.ci
    add_run_flags(parser := _Parser(add_help=False, allow_abbrev=False))
    flags = Flags.from_arguments(parser.parse_args([*ci.flags, *more]))
    if replace(flags, **{name: getattr(Flags(), name) for name in _FOR_EVERY_JOB}) != Flags():
        given = " ".join([*ci.flags, *more])
        raise ConfigError(f"the jobs' flags: `{given}` has a flag that only makes sense for a single run")
    return replace(flags, registry=flags.registry or ci.registry)


def targets(project: Project) -> Sequence[str]:
    known = project.config.targets
    for name in project.config.ci.targets:
        if name not in known:
            with errors_in_file(project.root / project.file):
                raise BadKey("ci.targets", f"unknown target {name!r}. {suggest(name, known)}")
    return project.config.ci.targets or list(known)


def plan_jobs(
    project: Project, more: Sequence[str], measured: Path | None, log: Callable[[str], None]
) -> tuple[Matrix, durations.DurationsFile]:
    """The jobs, and the test durations that they shard by. `measured` is the durations file of an earlier run."""
    store, progress = Store(cache_folder()), Progress(log)
    with store.in_use(), rebased(project, job_flags(project, more).rebase_onto, store, progress) as project:
        flags = job_flags(project, more)  # The rebase may have changed `[ci] flags`.
        secrets.refuse_in_project(project)
        plan = plan_project(project, [str(StepId("ci", target)) for target in targets(project)], flags, store, log)
        flags = replace(flags, rebase_onto=project.rebased_onto, pins=_commits(plan, Resolver(store, progress)))
        return make_matrix(project, plan, _as_arguments(flags), log), _durations(plan, project, measured, log)


def _commits(plan: Plan, resolver: Resolver) -> list[tuple[str, str]]:
    sources = {name: source for target in plan.targets.values() for name, source in target.sources.items()}
    for name, source in sources.items():
        if source.pull_request or not is_commit(source.ref):
            sources[name] = resolver.resolve(msgspec.structs.replace(source, submodules=False))
    return [(name, source.commit) for name, source in sources.items()]


def _as_arguments(flags: Flags) -> list[str]:
    words = [word for name, value in flags.settings for word in ("--set", f"{name}={value}")]
    words += [word for name, commit in flags.pins for word in ("--pin", f"{name}={commit}")]
    for name in _FOR_EVERY_JOB:
        value = getattr(flags, name)
        if not isinstance(value, list) and value != getattr(Flags(), name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def _durations(
    plan: Plan, project: Project, measured: Path | None, log: Callable[[str], None]
) -> durations.DurationsFile:
    """The project's committed durations, updated with those in `measured`."""
    frozen, newer = durations.DurationsFile(), durations.DurationsFile()
    if measured and measured.exists():
        try:
            newer = _read(measured)
        except ConfigError as error:  # Only warn: the file is cached, and a failing job could never replace it.
            log(f"warning: {error}")
    for job in plan.jobs:
        if isinstance(job.step, TestStep) and not job.skip:
            path = project.tree / (job.step.durations or durations.DEFAULT_FILE)
            own = _read(path) if job.step.durations or path.exists() else durations.DurationsFile()
            both = own.lookup(job.name, job.target) | newer.lookup(job.name, job.target)
            frozen.steps.setdefault(job.name, {})[job.target] = both
    return frozen


def _read(path: Path) -> durations.DurationsFile:
    return durations.parse(read_text(path).encode(), str(path))
