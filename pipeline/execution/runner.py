"""A whole run: plan, run the tasks, judge, record."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from pipeline.common.interrupts import Interrupt, interruptible
from pipeline.common.locations import cache_folder
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution import disk_limits
from pipeline.execution.recording import public_artifacts
from pipeline.execution.recording.recorder import Recorder
from pipeline.execution.scheduler import Scheduler, Task
from pipeline.execution.state import Invocation, Mode, Outputs, Prepared, Run, RunningTask
from pipeline.execution.tasks import make_tasks
from pipeline.execution.workspaces import secrets
from pipeline.model.config.ci import CI_JOB
from pipeline.model.flags import Flags
from pipeline.model.plan import Job
from pipeline.model.project import Project
from pipeline.model.record import Record
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import rebased
from pipeline.reports.base import Reporter
from pipeline.runtimes import open_runtime
from pipeline.storage.remote.bucket import configured_bucket
from pipeline.storage.run_folders import in_progress, state_folder
from pipeline.storage.store import Store
from pipeline.storage.workspaces import Workspaces

Prepare = Callable[[Progress], AbstractContextManager[Prepared]]


class StepReplacement(Protocol):
    def __call__(self, run: Run, job: Job, task: RunningTask) -> None:
        """Runs in the place of a step that was asked for, once its needs have run."""


@dataclass(frozen=True)
class Outcome:
    record: Record
    run: Run | None
    """None if it failed before it had a plan."""
    exit_code: int
    """The record's, or else that of the shell which the user opened."""
    interrupt: Interrupt
    """It is also set by a signal that came too late to change the record."""


def execute(
    invocation: Invocation,
    prepare: Prepare,
    reporter: Reporter,
    replacement: StepReplacement | None = None,
    *,
    history_of: Project | None = None,
) -> Outcome:
    """No failure is raised: it is in the record, with its exit code."""
    run, workspaces = None, Workspaces(invocation.state)
    with workspaces.in_use(), ExitStack() as resources:
        with interruptible() as interrupt, Recorder(invocation, reporter, interrupt) as recorder:
            resources.enter_context(in_progress(recorder.folder))
            resources.enter_context(disk_limits.using_cache(invocation.store, invocation.cache_limit))
            prepared = resources.enter_context(prepare(recorder.progress))
            resources.enter_context(workspaces.targets_in_use(prepared.plan.targets))
            run = _start(invocation, prepared, recorder)
            for runtime in run.runtimes.values():
                resources.enter_context(closing(runtime))
            tasks = _replaced(make_tasks(run), run, replacement) if replacement else make_tasks(run)
            scheduler = Scheduler(tasks, run.folder, run.masker, interrupt, reporter, run.flags.keep_going, run.outputs)
            recorder.judge(scheduler.run())
            recorder.save(run, history_of)
        shell_code = _open_shell(run, recorder.record) if run else 0
    if run:
        disk_limits.apply_after(run)
    return Outcome(recorder.record, run, recorder.record.exit_code or shell_code, interrupt)


def run_project(
    project: Project,
    sessions: Sequence[str],
    flags: Flags,
    reporter: Reporter,
    mode: Mode = "run",
    *,
    refresh_images: bool = False,
    replacement: StepReplacement | None = None,
) -> Outcome:
    invocation = make_invocation(project, sessions, flags, mode, refresh_images=refresh_images)
    history_of = project if mode == "run" and replacement is None else None
    return execute(invocation, partial(_prepare, project, invocation), reporter, replacement, history_of=history_of)


def make_invocation(
    project: Project, sessions: Sequence[str], flags: Flags, mode: Mode = "run", *, refresh_images: bool = False
) -> Invocation:
    network = host_network()
    is_public = flags.export and os.environ.get(CI_JOB) and public_artifacts.are_public()
    return Invocation(
        sessions=sessions,
        flags=flags,
        mode=mode,
        refresh_images=refresh_images,
        not_exported=sorted(public_artifacts.private_steps(project.config)) if is_public else (),
        state=state_folder(project.root),
        store=Store(cache_folder()),
        cache_limit=project.config.cache.max_size,
        workspace_limit=project.config.cache.max_workspace_size,
        image_limit=project.config.cache.max_image_size,
        remote=configured_bucket(project.config.cache, writable=flags.push_cache and mode == "run"),
        network=network,
        masker=secrets.project_masker(project, flags, network),
    )


@contextmanager
def _prepare(project: Project, invocation: Invocation, progress: Progress) -> Iterator[Prepared]:
    flags, store, network = invocation.flags, invocation.store, invocation.network
    with rebased(project, flags.rebase_onto, store, progress) as project:
        secrets.refuse_in_project(project)
        exports = []
        if flags.imports:
            from pipeline.execution.recording import exchange

            exports = exchange.read_exports(flags.imports, store)
        commits, use_lock = exchange.imported_commits(exports) if exports else None, invocation.mode != "lock"
        plan = plan_project(
            project, invocation.sessions, flags, store, progress.log, use_lock=use_lock, imported_commits=commits
        )
        yield Prepared(
            plan=plan,
            runtimes={name: open_runtime(name, store, network) for name in plan.runtimes},
            masker=secrets.project_masker(project, flags, network),  # A rebase may add some.
            checkout=project.root,
            tree=project.tree,
            imported=exchange.imported_steps(exports, plan, store) if exports else {},
        )


def _start(invocation: Invocation, prepared: Prepared, recorder: Recorder) -> Run:
    images = {job.image: prepared.imported[job.id].image for job in prepared.plan.jobs if job.id in prepared.imported}
    run = Run(
        **vars(invocation) | vars(prepared),
        folder=recorder.folder,
        cancelled=recorder.interrupt,
        outputs=Outputs(images=images),
    )
    recorder.attach(run)
    return run


def _replaced(tasks: list[Task], run: Run, replacement: StepReplacement) -> list[Task]:
    asked = {job.id: job for job in run.plan.jobs if str(job.id) in run.plan.sessions}
    return [
        replace(each, work=partial(replacement, run, asked[each.id])) if each.id in asked else each for each in tasks
    ]


def _open_shell(run: Run, record: Record) -> int:
    shell = next((used.shell for used in run.outputs.used.values() if used.shell), None)
    if shell and record.status != "cancelled":
        return shell()
    if run.flags.shell_on_failure and record.status in ("failed", "error"):
        print("There is no shell to open: the run did not fail in a step's container.")
    return 0
