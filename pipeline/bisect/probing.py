"""Running the session at one commit."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline.bisect.journal import Journal
from pipeline.bisect.search import Probe
from pipeline.bisect.subjects import Subject
from pipeline.bisect.trials import Trial, from_record
from pipeline.common.errors import Cancelled, InternalError, MachineError
from pipeline.common.progress import Progress
from pipeline.execution.runner import Outcome, execute, make_invocation
from pipeline.execution.state import Invocation, Prepared
from pipeline.execution.workspaces import secrets
from pipeline.model.plan import Plan, SourcePlan
from pipeline.model.project import Project
from pipeline.model.trees import digest_of
from pipeline.reports.base import Reporter
from pipeline.runtimes import open_runtime
from pipeline.sources.resolve import Resolver


class Prober:
    def __init__(self, subject: Subject, journal: Journal, state: Path, progress: Progress) -> None:
        self._question, self._subject, self._journal = subject.question, subject, journal
        self._state, self._progress = state, progress

    def run(self, probe: Probe) -> Trial:
        """A fault of the machine says nothing about the commit, so it is retried, and then raised."""
        return self._progress.retrying(lambda: self._run_once(probe), after=MachineError)

    def _run_once(self, probe: Probe) -> Trial:
        question, asked = self._question, set[str]()
        flags = dataclasses.replace(question.flags, keep_going=True)
        invocation = make_invocation(question.project, [question.session], flags)
        invocation = dataclasses.replace(invocation, state=self._state, always_clean=True, held_back={})

        @contextmanager
        def prepare(progress: Progress) -> Iterator[Prepared]:
            project, plan = self._subject.at(probe.commit, progress)
            asked.update(question.asked_steps(project, plan))
            plan = plan.with_sources(lambda name, source: self._pinned(name, source, progress))
            # A repeated result must not come from the cache.
            repeated = asked if probe.purpose == "confirm" else ()
            jobs = tuple(replace(job, cache=False) if job.name in repeated else job for job in plan.jobs)
            plan = replace(plan, jobs=jobs, selection=replace(plan.selection, seed=self._journal.seed))
            yield prepared(project, plan, invocation)

        outcome = execute(invocation, prepare, Reporter())
        _raise_unless_about_the_commit(outcome)
        record = outcome.record
        return from_record(probe.commit, record, asked, str(self._state / "runs" / record.id))

    def _pinned(self, name: str, source: SourcePlan, progress: Progress) -> SourcePlan:
        """Each ref of the other sources is resolved once, so that no branch moves between two probes."""
        if name == self._subject.source or source.local:
            return source
        pins, key = self._journal.pins, digest_of([source.url, source.ref, source.pull_request])
        if key not in pins:
            pins[key] = Resolver(self._question.store, progress).resolve(source).commit
        return replace(source, ref=pins[key], pull_request=None)


def prepared(project: Project, plan: Plan, invocation: Invocation) -> Prepared:
    return Prepared(
        plan=plan,
        runtimes={name: open_runtime(name, invocation.store, invocation.network) for name in plan.runtimes},
        masker=secrets.project_masker(project, invocation.flags, invocation.network),
        checkout=project.root,
        tree=project.tree,
    )


def _raise_unless_about_the_commit(outcome: Outcome) -> None:
    if outcome.interrupt.is_set():
        stopped = Cancelled("the bisection was stopped")
        stopped.exit_code = outcome.interrupt.exit_code
        raise stopped
    record = outcome.record
    causes = {step.exit_code: f"{step.id}: {step.reason}" for step in record.steps}
    causes |= {record.exit_code: record.reason} if record.reason else {}
    for kind in (InternalError, MachineError):
        if kind.exit_code in causes:
            raise kind(causes[kind.exit_code])
