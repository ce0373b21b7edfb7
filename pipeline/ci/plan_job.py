"""The first job of a workflow run. It pins commits and test durations once, so that all later jobs use the same."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from pipeline.ci import affected, private_inputs
from pipeline.ci.events import Choice, Trigger, choose, job_flags, publishing_steps, refuse_rival_labels
from pipeline.ci.job_list import make_matrix
from pipeline.ci.matrix import Matrix, Stage
from pipeline.ci.splitting import Batch, split
from pipeline.common.errors import ConfigError, PipelineError
from pipeline.common.locations import cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution.recording import public_artifacts
from pipeline.execution.workspaces import secrets
from pipeline.model.config import names
from pipeline.model.config.ci import Event
from pipeline.model.flags import Flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.model.trees import matches
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load, rebased
from pipeline.sources.git import commit_of
from pipeline.sources.host_git import HostGit
from pipeline.sources.pin_files import is_commit
from pipeline.sources.rebase import check_out
from pipeline.sources.resolve import Resolver
from pipeline.steps.testing import durations
from pipeline.storage.files import read_text
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.store import Store


def plan_jobs(
    project: Project, trigger: Trigger, measured: Path | None, log: Callable[[str], None]
) -> tuple[Matrix, durations.DurationsFile]:
    """The jobs, and the test durations that they shard by. `measured` is the durations file of an earlier run."""
    store, progress = Store(cache_folder()), Progress(log)
    with store.in_use(), rebased(project, job_flags(project, trigger).rebase_onto, store, progress) as project:
        is_pull_request = trigger.event == "pull-request"
        if is_pull_request and not trigger.labels and _changes_only_ignored_paths(project):
            reason = "the pull request changes only files that `paths-ignore` names"
            return Matrix(commit=commit_of(project.tree, "HEAD"), skipped=reason), durations.DurationsFile()
        choice = choose(project, trigger, log)  # The rebase may have changed [ci].
        refuse_rival_labels(project.config.ci, trigger.labels)
        plan, flags = _pinned_plan(project, choice.sessions, choice.flags, trigger.flags, store, progress)
        if public_artifacts.are_public():
            private_inputs.refuse(project, plan, Resolver(store, progress))
        frozen, left_out = _durations(plan, project, measured, log), list[StepId]()
        if is_pull_request and project.config.ci.pull_request.only_affected:
            left_out = _unaffected(project, trigger, choice, plan, store, progress)
            plan = msgspec.structs.replace(plan, jobs=tuple(job for job in plan.jobs if job.id not in left_out))
        matrix = make_matrix(project, plan, _stages(project, plan, trigger.event, flags, log), flags)
        matrix.unaffected = left_out
        if left_out and not matrix.before_gate:
            matrix.skipped = "the pull request changes the inputs of no step that CI can run"
        return matrix, frozen


def stages_in_use(project: Project, trigger: Trigger) -> set[Stage]:
    """Divides the run as the plan job will, so that what it would refuse shows now. It needs no network."""
    choice, store = choose(project, trigger), Store(cache_folder())
    with store.in_use():
        flags = replace(choice.flags, locked=False)
        plan = plan_project(project, choice.sessions, flags, store, lambda _: None, use_lock=False)
    return {stage for stage, jobs in _stages(project, plan, trigger.event, flags, lambda _: None).items() if jobs}


def _stages(
    project: Project, plan: Plan, event: Event, flags: Flags, log: Callable[[str], None]
) -> dict[Stage, list[Batch]]:
    ci = project.config.ci
    used = {target.cell_of or name for name, target in plan.targets.items()}
    job = next((job for job in plan.jobs if "narrowed" in job.objections.keys() - flags.publish_despite), None)
    if job and ci.targets and not used.issuperset(names.target_names(project.config)):
        raise ConfigError(
            f"with `targets` under [ci], {job.id} would publish only a part: {job.objections['narrowed']}. Under "
            f'[ci.{event}], add "ci-TARGET" to `sessions` for each further target, or add '
            '"--publish-despite=narrowed" to `flags`.'
        )
    return split(plan, ci, publishing_steps(plan.jobs, ci.sessions_for(event) if event == "release" else ()), log)


def _unaffected(
    project: Project, trigger: Trigger, choice: Choice, plan: Plan, store: Store, progress: Progress
) -> list[StepId]:
    """Nothing, unless the base's plan shows it."""
    reason: str | None = "there is no --rebase-onto to compare with"
    if project.rebased_onto:
        change = affected.Change.of(project)
        with store.temporary() as folder:
            try:
                copy = check_out(project.root, project.tree, project.rebased_onto, folder, progress)
                base = replace(project, config=load(copy / project.file).config, copy=copy)
                if not (reason := affected.reason_to_run_all(project, base, change)):
                    before = choose(base, trigger)
                    base_plan = plan_project(base, before.sessions, before.flags, store, lambda _: None)
                    return affected.unaffected(project, plan, base_plan, change, choice.unconditional)
            except PipelineError as error:
                reason = f"the base cannot be planned: {error}"
    progress.log(f"only-affected: every job runs, because {reason}")
    return []


def plan_cluster_jobs(
    project: Project, sessions: Sequence[str], flags: Flags, log: Callable[[str], None]
) -> tuple[Plan, Matrix, durations.DurationsFile]:
    """As `plan_jobs`, for the sessions and flags of a command line."""
    store, progress = Store(cache_folder()), Progress(log)
    with store.in_use(), rebased(project, flags.rebase_onto, store, progress) as project:
        words = [f"{name}={value}" for name, value in (*flags.settings, *flags.pins)]
        plan, flags = _pinned_plan(project, sessions, flags, words, store, progress)
        stages = split(plan, project.config.ci, publishing_steps(plan.jobs), log, on_cluster=True)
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
    changed = affected.Change.of(project).paths
    own = HostGit(project.tree).rev_parse(show_prefix=True) + project.file
    return bool(changed) and all(path != own and matches(path, patterns) for path in changed)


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
