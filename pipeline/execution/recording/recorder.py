"""Writing a run's folder: the record, the plan, the reports and, after a failure, the bundle."""

import os
import tempfile
import time
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from pipeline.common.commands import command
from pipeline.common.errors import PipelineError, as_failure
from pipeline.common.interrupts import Interrupt
from pipeline.common.progress import Progress
from pipeline.common.registry import RUNTIMES
from pipeline.execution.recording import export_folder, history
from pipeline.execution.scheduler import status_of
from pipeline.execution.state import Invocation, Run
from pipeline.model.config.ci import CI_JOB
from pipeline.model.plan import Plan
from pipeline.model.project import Project
from pipeline.model.record import Record, StepRecord
from pipeline.planning.release import needed_by, publishing
from pipeline.reports.base import Reporter
from pipeline.reports.console import shown
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.run_folders import new_run_folder

WORST_FIRST = (70, 2, 1, 3)
"""3 asks for a retry, which helps only if nothing but the machine failed."""


class Recorder:
    """A context manager around a run. An error inside the block goes into the record, and is not raised."""

    def __init__(self, invocation: Invocation, reporter: Reporter, interrupt: Interrupt) -> None:
        self._invocation, self._reporter = invocation, reporter
        self._outgoing = Outgoing(invocation.masker, invocation.store)
        self._began = time.monotonic()
        self._scratch = tempfile.TemporaryDirectory() if invocation.mode == "explain" else None
        self.interrupt = interrupt
        self.progress = Progress(lambda text: reporter.note(self._outgoing.masked(text)), interrupt)
        self.folder = new_run_folder(Path(self._scratch.name) if self._scratch else invocation.state)
        self.record = Record(
            id=self.folder.name,
            status="error",
            sessions=("lock",) if invocation.mode == "lock" else tuple(invocation.sessions),
            runtime=invocation.flags.runtime or RUNTIMES.default,
            exported=invocation.flags.export is not None,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        )

    def __enter__(self) -> Self:
        """If the run is killed, this is the record that stays."""
        self._outgoing.write_json(self.folder / "run.json", replace(self.record, exit_code=3, reason="it did not end"))
        if (flags := self._invocation.flags).export:
            export_folder.begin(self.folder, flags.export, flags.imports)
        return self

    def attach(self, run: Run) -> None:
        self._outgoing = run.outgoing
        self.record.commit = run.plan.project.commit
        self._planning_took = time.monotonic() - self._began

    def judge(self, steps: list[StepRecord]) -> None:
        record, codes = self.record, {step.exit_code for step in steps}
        record.steps = [replace(step, started=step.started + self._planning_took) for step in steps]
        if self.interrupt.is_set():
            record.status, record.exit_code = "cancelled", self.interrupt.exit_code
        else:
            record.exit_code = next((code for code in WORST_FIRST if code in codes), max(codes, default=0))
            record.status = "passed" if record.exit_code == 0 else "failed" if record.exit_code == 1 else "error"

    def save(self, run: Run, history_of: Project | None) -> None:
        """What needs the run's results, which must still be in the store."""
        self.record.images = dict(run.outputs.images)
        if run.flags.export_cache:
            self._export_cache(run)
        run.outgoing.write_json(self.folder / "plan.json", plan := _executed_plan(run))
        if history_of and not self.interrupt.is_set():
            self.record = run.outgoing.masked(self.record)
            history.keep(history_of, run, plan, self.record, self.progress.log)
        if run.flags.export:
            from pipeline.execution.recording import exchange

            exchange.export_results(run, self.record, run.flags.export, self.progress.log)
        failed = self.record.status != "cancelled" and any(step.status == "failed" for step in self.record.steps)
        if failed and run.mode in ("run", "lock") and not _failed_in_publishing(self.record, plan):
            self.record.replay = self._write_bundle(run, plan)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        record, flags = self.record, self._invocation.flags
        if isinstance(error, Exception):
            failure = as_failure(error)
            record.status, record.reason = status_of(failure), str(failure)
            record.exit_code = self.interrupt.exit_code if self.interrupt.is_set() else failure.exit_code
        elif error:
            return False
        record.seconds = time.monotonic() - self._began
        self.record = record = self._outgoing.masked(record)
        try:
            self._outgoing.write_json(self.folder / "run.json", record)
            if not self._scratch:
                self._write_reports()
            if flags.export:
                export_folder.finish(self.folder, flags.export)
        finally:
            self._reporter.ended(record, self.folder)
            if self._scratch:
                self._scratch.cleanup()
        return True

    def _write_reports(self) -> None:
        from pipeline.reports import html, html_data, junit

        record, folder = self.record, self.folder
        if record.steps:
            junit.write(record, folder / "junit.xml")
        html.write(
            record, [html_data.ReportedRun(record, folder)], folder / "report.html", self._invocation.store.folder
        )

    def _export_cache(self, run: Run) -> None:
        """Call it as soon as the steps have ended. A cache only saves time, so a fault here does not fail the run."""
        now, steps = time.time(), self.record.steps
        began = now - (time.monotonic() - self._began), now - max((s.started + s.seconds for s in steps), default=0)
        from pipeline.execution.recording import public_cache

        try:
            public_cache.export(run, steps, began, self.progress.log)
        except (PipelineError, OSError) as error:
            self.progress.log(f"warning: the exported cache is incomplete: {error}")

    def _write_bundle(self, run: Run, plan: Plan) -> str | None:
        """Returns the command that replays the failure. A bundle that cannot be written must not hide that failure."""
        from pipeline.execution.recording import bundle

        try:
            bundle.write(run, plan, self.record)
        except (PipelineError, OSError) as error:
            self.progress.log(f"warning: {bundle.NAME} could not be written: {error}")
            return None
        job, number = os.environ.get(CI_JOB), os.environ.get("GITHUB_RUN_ID")
        words = [number, "--job", job] if job and number else [shown(run.folder / bundle.NAME)]
        for name, path in run.flags.sources:
            words += ["--source", f"{name}={path}"]
        return command("repro", *words, in_any_clone=bool(job and number))


def _executed_plan(run: Run) -> Plan:
    """A copy of the plan, with the commits that its refs resolved to."""
    plan, sources = run.plan, run.outputs.sources
    targets = {n: replace(t, sources={**t.sources, **sources.get(n, {})}) for n, t in plan.targets.items()}
    history = next(iter(run.outputs.history.values()), plan.project.history)
    return replace(plan, targets=targets, project=replace(plan.project, history=history))


def _failed_in_publishing(record: Record, plan: Plan) -> bool:
    """Such a failure cannot be replayed, because a replay never publishes."""
    failed = {step.id for step in record.steps if step.status == "failed"}
    return any(publishing([job, *needed_by(job, plan)]) for job in plan.jobs if job.id in failed)
