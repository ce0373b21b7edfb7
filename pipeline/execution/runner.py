"""A whole run: plan, execute, record, report. Both front doors call this."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pipeline.common.errors import PipelineError
from pipeline.common.interrupts import Interrupt, interruptible
from pipeline.common.locations import cache_folder
from pipeline.common.masking import Masker, credentials
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.execution import secrets
from pipeline.execution.recorder import write_bundle, write_reports
from pipeline.execution.scheduler import Scheduler, as_failure, status_of
from pipeline.execution.state import Run
from pipeline.execution.tasks import make_tasks
from pipeline.model.config.ci import REGISTRY_PASSWORD
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.model.record import Record
from pipeline.planning.loading import load
from pipeline.planning.overrides import with_overrides
from pipeline.planning.planner import apply_lock, make_plan
from pipeline.reports.base import Reporter
from pipeline.reports.live import open_console
from pipeline.runtimes import open_runtime
from pipeline.runtimes.base import Runtime
from pipeline.sources.snapshot import snapshot
from pipeline.storage.pruning import prune
from pipeline.storage.run_folders import encode, new_run_folder, write_json
from pipeline.storage.store import Store

Planner = Callable[[Project, Store, Progress], Plan]


@dataclass(frozen=True)
class Outcome:
    record: Record
    folder: Path
    run: Run | None
    """None if the run failed before it had a plan."""


class Hooks:
    """Where CI and a replay take part in a run."""

    leaves_bundle = True

    def runtime(self, plan: Plan, store: Store) -> Runtime:
        return open_runtime(plan.runtime, store)

    def before(self, run: Run) -> None:
        """The run is planned, and no task has started."""

    def after(self, run: Run, record: Record) -> None:
        """Every task has ended, and the results are still in the store."""

    def ended(self, folder: Path) -> None:
        """The run's folder is complete. This is called however the run ended."""


def planner(sessions: Sequence[str], flags: Flags, *, lock: bool = True) -> Planner:
    def plan(project: Project, store: Store, progress: Progress) -> Plan:
        secrets.refuse_in_project(project)
        state = msgspec.structs.replace(snapshot(project, store), rebased_onto=project.rebased_onto)
        made = make_plan(project, sessions, flags, state, store)
        if lock:
            made = apply_lock(made, project, store, lambda text: progress.log(f"warning: {text}"))
        return with_overrides(made, project, flags)

    return plan


def run(
    project: Project,
    sessions: Sequence[str],
    flags: Flags,
    reporter: Reporter | None = None,
    hooks: Hooks | None = None,
) -> Record:
    """Run sessions. A failure is in the record, with its exit code."""
    hooks = hooks or Hooks()
    outcome = execute(project, sessions, flags, planner(sessions, flags), reporter or open_console(), hooks=hooks)
    code = visit(outcome, hooks)
    outcome.record.exit_code = outcome.record.exit_code or code
    return outcome.record


def visit(outcome: Outcome, hooks: Hooks) -> int:
    """Open the shell that the run has left ready, if any, and return its exit code."""
    state, status = outcome.run, outcome.record.status
    if state is None or status == "cancelled":
        return 0
    if not state.shells:
        if state.flags.shell_on_failure and status != "passed":
            print("There is no shell to open: the run did not fail in a step's container.")
        return 0
    with state.store.in_use(), closing(hooks.runtime(state.plan, state.store)) as state.runtime:
        return state.shells[0]()


def dry_run(project: Project, sessions: Sequence[str], flags: Flags) -> None:
    from pipeline.reports.plan import describe

    store, progress = Store(cache_folder()), Progress(print)
    with store.in_use(), rebased(project, flags, progress) as project:
        plan = planner(sessions, flags)(project, store, progress)
    print(_masker(project)("\n".join(describe(plan))))


def execute(
    project: Project,
    sessions: Sequence[str],
    flags: Flags,
    make: Planner,
    reporter: Reporter,
    *,
    explain: bool = False,
    refresh_images: bool = False,
    store: Store | None = None,
    hooks: Hooks | None = None,
) -> Outcome:
    began, store, hooks, masker = time.monotonic(), store or Store(cache_folder()), hooks or Hooks(), _masker(project)
    with interruptible() as interrupt, ExitStack() as stack:
        folder = stack.enter_context(_run_folder(project, recorded=not explain))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        record = Record(id=folder.name, status="error", sessions=tuple(sessions), runtime=flags.runtime, started=now)
        write_json(folder / "run.json", msgspec.structs.replace(record, exit_code=3, reason="it did not end"), masker)
        state = None
        try:
            progress = Progress(lambda text: reporter.note(masker(text)), interrupt)
            stack.callback(_keep_within_limit, store, project.config.cache.max_size)
            stack.enter_context(store.in_use())
            project = stack.enter_context(rebased(project, flags, progress))
            masker = _masker(project) if project.copy else masker  # The base may name more secrets.
            plan = make(project, store, progress)
            state = Run(
                plan=plan,
                flags=flags,
                checkout=project.root,
                tree=project.tree,
                state=project.state(),
                folder=folder,
                store=store,
                runtime=stack.enter_context(closing(hooks.runtime(plan, store))),
                masker=masker,
                cancelled=interrupt,
                cache_limit=project.config.cache.max_size,
                explain=explain,
                refresh_images=refresh_images,
            )
            hooks.before(state)
            record.commit, record.images = plan.project.commit, state.images
            record.steps = Scheduler(make_tasks(state), state, reporter, began).run()
            _judge(record, interrupt)
            write_json(folder / "plan.json", plan := executed_plan(state), masker.exact)
            hooks.after(state, record)
            if hooks.leaves_bundle and not explain and _is_replayable(record):
                record.replay = write_bundle(state, plan, _scrubbed(record, masker), progress.log)
        except (PipelineError, OSError) as error:
            failure = as_failure(error)
            code = interrupt.exit_code if interrupt.is_set() else failure.exit_code
            record.status, record.reason, record.exit_code = status_of(failure), masker(str(failure)), code
        record.seconds = time.monotonic() - began
        record = _scrubbed(record, masker)
        try:
            write_json(folder / "run.json", record, masker)
            if not explain:
                write_reports(record, folder, store.folder)
            hooks.ended(folder)
        finally:
            reporter.ended(record, folder)
    return Outcome(record, folder, state)


def executed_plan(state: Run) -> Plan:
    """The plan with what its refs resolved to."""
    plan, change = state.plan, msgspec.structs.replace
    targets = {n: change(t, sources=t.sources | state.sources.get(n, {})) for n, t in plan.targets.items()}
    return change(plan, targets=targets, project=change(plan.project, history=state.history or plan.project.history))


def _judge(record: Record, interrupt: Interrupt) -> None:
    """A retry helps only where the machine alone failed, so any other failure decides the exit code."""
    codes = {step.exit_code for step in record.steps}
    if interrupt.is_set():
        record.status, record.exit_code = "cancelled", interrupt.exit_code
    else:
        record.exit_code = next((code for code in (2, 1, 3) if code in codes), max(codes, default=0))
        record.status = "passed" if record.exit_code == 0 else "failed" if record.exit_code == 1 else "error"


def _is_replayable(record: Record) -> bool:
    return record.status != "cancelled" and any(step.status == "failed" for step in record.steps)


def _scrubbed(record: Record, masker: Masker) -> Record:
    """Whatever a kind of step put into its findings, no report shows a secret."""
    return msgspec.json.decode(encode(record, masker), type=Record) if masker.values else record


def _masker(project: Project) -> Masker:
    """Every step's secrets are masked in every log: one step may pass a secret on to another."""
    config = project.config
    urls = msgspec.json.encode([config.image, config.targets, config.sources, config.downloads]).decode()
    registry = os.environ.get(REGISTRY_PASSWORD, "")
    return Masker([*secrets.values(config.steps.values()), *host_network().secrets(), *credentials(urls), registry])


@contextmanager
def _run_folder(project: Project, *, recorded: bool) -> Iterator[Path]:
    if recorded:
        yield new_run_folder(project.state())
        return
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        yield new_run_folder(Path(scratch))


@contextmanager
def rebased(project: Project, flags: Flags, progress: Progress) -> Iterator[Project]:
    """The base may have changed pipeline.toml too, so that is read again."""
    if not flags.rebase_onto:
        yield project
        return
    from pipeline.sources.rebase import rebase

    with Store(cache_folder()).temporary() as folder:
        copy, base = rebase(project.root, flags.rebase_onto, folder, progress)
        yield replace(project, config=load(copy / project.file).config, copy=copy, rebased_onto=base)


def _keep_within_limit(store: Store, limit: int) -> None:
    if store.grew:
        with store.lock_if_idle() as idle:
            if idle:
                prune(store, limit)
