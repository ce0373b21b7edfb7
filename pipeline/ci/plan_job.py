"""The first job of a workflow run. It pins commits and test durations once, so that all later jobs use the same."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from pipeline.ci.job_list import FOR_EVERY_JOB, make_matrix
from pipeline.ci.matrix import Matrix
from pipeline.ci.splitting import split
from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution.workspaces import secrets
from pipeline.model.config import names
from pipeline.model.config.ci import Event
from pipeline.model.config.decode import BadKey
from pipeline.model.config.matrix import members
from pipeline.model.flags import Flags, add_run_flags
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Plan
from pipeline.model.project import Project, errors_in_file
from pipeline.model.trees import matches
from pipeline.planning.choosing import resolve, select
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import rebased
from pipeline.sources.git import commit_of, split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.pin_files import is_commit
from pipeline.sources.resolve import Resolver
from pipeline.steps.testing import durations
from pipeline.storage.files import read_text
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.store import Store


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"the jobs' flags: {message}")


def job_flags(project: Project, event: Event, more: Sequence[str] = ()) -> Flags:
    """The flags for every job: those under [ci], those for the event, and `more` from the command line."""
    ci = project.config.ci
    add_run_flags(parser := _Parser(add_help=False, allow_abbrev=False))
    flags = Flags.from_arguments(parser.parse_args(words := [*ci.flags_for(event), *more]))
    if replace(flags, **{name: getattr(Flags(), name) for name in FOR_EVERY_JOB}) != Flags():
        raise ConfigError(f"the jobs' flags: `{' '.join(words)}` has a flag that only makes sense for a single run")
    return replace(flags, registry=flags.registry or ci.registry)


def choose(project: Project, event: Event, more: Sequence[str] = ()) -> tuple[list[str], Flags]:
    """The sessions that the event runs, and the flags for its jobs."""
    config, flags = project.config, job_flags(project, event, more)
    known, extra = names.target_names(config), config.ci.sessions_for(event)
    with errors_in_file(project.root / project.file):
        for name in (name for name in config.ci.targets if name not in known):
            raise BadKey("ci.targets", f"unknown target {name!r}. {suggest(name, known)}")
        targets = config.ci.targets or known
        sessions = [*(str(StepId("ci", target)) for target in targets), *extra]
        try:
            asked = resolve(config, sessions, flags.select)
        except ConfigError as error:
            raise BadKey("ci" if event == "push" else f"ci.{event}", str(error)) from None
    if {*targets} != {*known} and not any(each.target == PROJECT for word in asked for each in word.ids):
        # On its own, a step that runs once would need all targets.
        kept = set(select(config, flags.select))
        chosen = [("target", name) for name in targets if kept & {*members(name, config)}]
        flags = replace(flags, select=[*(each for each in flags.select if each[0] != "target"), *chosen])
    return sessions, flags


def plan_jobs(
    project: Project, event: Event, more: Sequence[str], measured: Path | None, log: Callable[[str], None]
) -> tuple[Matrix, durations.DurationsFile]:
    """The jobs, and the test durations that they shard by. `measured` is the durations file of an earlier run."""
    store, progress = Store(cache_folder()), Progress(log)
    with store.in_use(), rebased(project, job_flags(project, event, more).rebase_onto, store, progress) as project:
        if event == "pull-request" and _changes_only_ignored_paths(project):
            reason = "the pull request changes only files that `paths-ignore` names"
            return Matrix(commit=commit_of(project.tree, "HEAD"), skipped=reason), durations.DurationsFile()
        sessions, flags = choose(project, event, more)  # The rebase may have changed [ci].
        plan, flags = _pinned_plan(project, sessions, flags, more, store, progress)
        stages = split(plan, project.config.ci, _publishing(plan, event), log)
        return make_matrix(project, plan, stages, flags), _durations(plan, project, measured, log)


def plan_cluster_jobs(
    project: Project, sessions: Sequence[str], flags: Flags, log: Callable[[str], None]
) -> tuple[Plan, Matrix, durations.DurationsFile]:
    """As `plan_jobs`, for the sessions and flags of a command line."""
    store, progress = Store(cache_folder()), Progress(log)
    with store.in_use(), rebased(project, flags.rebase_onto, store, progress) as project:
        words = [f"{name}={value}" for name, value in (*flags.settings, *flags.pins)]
        plan, flags = _pinned_plan(project, sessions, flags, words, store, progress)
        stages = split(plan, project.config.ci, _publishing(plan, "push"), log, on_cluster=True)
        return plan, make_matrix(project, plan, stages, flags), _durations(plan, project, flags.durations, log)


def _pinned_plan(
    project: Project, sessions: Sequence[str], flags: Flags, words: Sequence[str], store: Store, progress: Progress
) -> tuple[Plan, Flags]:
    """The plan, and flags that name commits in the place of refs. `words` are what the user typed of the flags."""
    secrets.refuse_in_project(project)
    if Outgoing(secrets.project_masker(project, flags, host_network()), store).names_secret(*words):
        raise ConfigError("the jobs' flags hold a secret, which matrix.json would show. List it under `secrets`.")
    plan = plan_project(project, sessions, flags, store, progress.log)
    return plan, replace(flags, rebase_onto=project.rebased_onto, pins=_commits(plan, Resolver(store, progress)))


def _changes_only_ignored_paths(project: Project) -> bool:
    """pipeline.toml is never ignored, so that a pull request cannot excuse itself."""
    patterns, base = project.config.ci.paths_ignore, project.rebased_onto
    if not (patterns and base):
        return False
    git = HostGit(project.tree)
    changed = split_nul(
        HostGit(Path(git.rev_parse(show_toplevel=True))).diff_tree("-r", "-z", "--name-only", base, "HEAD")
    )
    own = git.rev_parse(show_prefix=True) + project.file
    return bool(changed) and all(path != own and matches(path, patterns) for path in changed)


def _publishing(plan: Plan, event: Event) -> set[StepId]:
    """The publish steps. A release may also end with a script of its own: a step that runs once, and only if named."""
    needed = {need for job in plan.jobs for need in job.needed_ids}
    return {
        job.id
        for job in plan.jobs
        if job.step.PUBLISHES or (event == "release" and job.once and not job.step.default and job.id not in needed)
    }


def _commits(plan: Plan, resolver: Resolver) -> list[tuple[str, str]]:
    sources = {name: source for target in plan.targets.values() for name, source in target.sources.items()}
    for name, source in sources.items():
        if source.pull_request or not is_commit(source.ref):
            sources[name] = resolver.resolve(msgspec.structs.replace(source, submodules=False))
    return [(name, source.commit) for name, source in sources.items()]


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
        if job.step.RUNS_TESTS and not job.skip:
            path = project.tree / (job.step.durations_file() or durations.DEFAULT_FILE)
            own = _read(path) if job.step.durations_file() or path.exists() else durations.DurationsFile()
            both = own.lookup(job.name, job.target) | newer.lookup(job.name, job.target)
            frozen.steps.setdefault(job.name, {})[job.target] = both
    return frozen


def _read(path: Path) -> durations.DurationsFile:
    return durations.parse(read_text(path).encode(), str(path))
