"""Adding a run to the project's history, and saying in its record which failures are new."""

from collections.abc import Callable

from pipeline.execution.state import Run
from pipeline.history.commits import is_as_committed
from pipeline.history.database import Database
from pipeline.history.project_history import only_warning, open_history
from pipeline.history.step_runs import Series, step_runs
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.model.record import Record, StepRecord
from pipeline.sources.git import commit_of


def keep(project: Project, run: Run, plan: Plan, record: Record, warn: Callable[[str], None]) -> None:
    """`record` is masked already, and gets what the history says. `plan` has the commits that the refs resolved to."""
    with only_warning(warn), open_history(project, plan.project.rebased_onto or record.commit, warn) as history:
        new = [step for step in record.steps if step.key and not _repeats_last_run(step, record, history.database)]
        new_ids = {step.id for step in new}
        for step in (step for step in record.steps if step.key and step.tests and step.id not in new_ids):
            history.judge(Series.of(step, run.outgoing.masked(run.jobs[step.id].options))).add_lost_tests(step)
        if not (new or record.exported):
            return  # A cached run pays for nothing more.
        record.as_committed = _is_as_committed(run, record)
        found = [(step, each) for step, each in step_runs(record, run.outgoing.masked(plan)) if step.id in new_ids]
        history.add([each for _, each in found])
        history.fetch(run.remote, [str(step.id) for step, _ in found if step.failed], run.cancelled)
        for step, each in found:
            history.explain(step, each.series, {each.id})
        if run.remote and run.remote.writable and record.as_committed:
            from pipeline.history.remote import RemoteHistory

            public = [each for step, each in found if not run.had_secret(run.jobs[step.id])]
            RemoteHistory(run.remote, run.store, run.cancelled).push(public)


def _repeats_last_run(step: StepRecord, record: Record, database: Database) -> bool:
    return step.status == "cached" and database.last_passed_with(str(step.id), record.commit) == step.key


def _is_as_committed(run: Run, record: Record) -> bool:
    """A CI job's `--pin` only repeats what the refs resolved to, and its variables are the usual ones."""
    flags = run.flags
    is_varied = flags.pins or any(job.step.passes(name) for job in run.plan.jobs for name in job.env)
    if record.commit is None or flags.sources or flags.rebase_onto or (is_varied and not flags.export):
        return False
    return is_as_committed(run.checkout) and commit_of(run.checkout, "HEAD") == record.commit
