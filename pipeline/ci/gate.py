"""The last job of a workflow run: it checks that every job ran as it was planned, and writes the reports."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.ci.matrix import Matrix
from pipeline.ci.merging import Merged
from pipeline.ci.stored_runs import StoredRun
from pipeline.common.locations import cache_folder
from pipeline.common.wording import first_lines
from pipeline.model.config.ci import APPROVAL_LABEL
from pipeline.model.receipts import compare
from pipeline.model.record import IMPORTED, StepRecord
from pipeline.reports import github, html
from pipeline.reports.annotations import Annotation
from pipeline.reports.html_data import ReportedRun

_MOST_DIFFERENCES = 20
_UNAFFECTED = "the pull request changes none of its inputs"


def conclude(merged: Merged, runs: Sequence[StoredRun], expected: Matrix | None, output: Path) -> None:
    """Write the reports. If the runs are not the jobs of the `expected` matrix, first mark the record failed."""
    record = merged.record
    if expected and (
        lost := [*_missing_jobs(expected, runs), *_unapproved_jobs(expected), *_differences(expected, runs)]
    ):
        record.status, record.exit_code = "failed", 1
        record.reason = "\n".join([*lost, *filter(None, [record.reason])])
    for step in expected.unaffected if expected else ():
        record.steps.append(StepRecord(name=step.name, target=step.target or "", status="skipped", reason=_UNAFFECTED))
    if expected and expected.skipped and not runs:
        print(f"Nothing ran: {expected.skipped}.")
    parts = [ReportedRun(run.record, run.folder, _name(run) if len(runs) > 1 else "") for run in runs]
    html.write(record, parts, output / "report.html", cache_folder())
    github.summarise(record, [run.record.replay for run in runs if run.record.replay])
    if record.reason and os.environ.get("GITHUB_ACTIONS") == "true":
        print(Annotation("error", "nox-pipeline", record.reason))
        # The caller prints the reason, which quotes the jobs' output. Break up any workflow commands in it.
        record.reason = re.sub(r"(?m)^(\s*:)(?=:)|(##)(?=\[)", r"\1\2 ", record.reason)


def _unapproved_jobs(matrix: Matrix) -> Iterator[str]:
    if names := ", ".join(job.name for job in matrix.awaiting_approval):
        yield (
            f"these jobs did not run, because a pull request from a fork needs approval to use this project's own "
            f"runners: {names}. A maintainer reads the latest commit, and then adds a new label "
            f"{APPROVAL_LABEL.format('HASH')}, with all 40 characters of the hash of the commit that was read."
        )


def _missing_jobs(matrix: Matrix, runs: Sequence[StoredRun]) -> Iterator[str]:
    if not (matrix.before_gate or matrix.awaiting_approval or matrix.skipped):
        yield "no job was planned"
    seen: dict[tuple[str, tuple[int, int]], bool] = {}
    for run in runs:
        if run.plan is None:  # It has failed the report already, and it has no commit and no steps.
            continue
        if run.record.commit != matrix.commit:
            yield f"{_name(run)} ran at a different commit from the one that was planned"
        for step in (step for step in run.record.steps if str(step.id) in run.record.sessions):
            seen[str(step.id), run.plan.selection.shard] = step.status != "skipped" or run.record.exit_code != 0
    for job in matrix.before_gate:
        if missing := [step for step in job.steps if not seen.get((step, job.shard))]:
            yield f"the job {job.name} is lost: no run has a result for {', '.join(missing)}"


def _differences(matrix: Matrix, runs: Sequence[StoredRun]) -> list[str]:
    """A step that did not pass has no receipt, and has failed the report already."""
    found, receipts = list[str](), []
    for run in runs:
        jobs = {job.id for job in run.plan.jobs if not job.step.PUBLISHES} if run.plan else set()
        for step in (step for step in run.record.steps if step.id in jobs and step.succeeded):
            if matrix.receipts is None:
                found += _weakened(matrix, run, step)
            elif step.receipt:
                receipts.append(step.receipt)
            elif step.reason != IMPORTED:
                found.append(f"{step.id} has no receipt, since an older nox-pipeline ran it")
    return first_lines([*found, *(each.text for each in compare(matrix.receipts or {}, receipts))], _MOST_DIFFERENCES)


def _weakened(matrix: Matrix, run: StoredRun, step: StepRecord) -> Iterator[str]:
    """For the matrix of an older release, which has no receipts. There, a job's command may hold a filter."""
    used = step.findings.tests.filter if step.findings.tests else ""
    if used and not any({*shlex.split(used)} <= {*shlex.split(job.command)} for job in matrix.before_gate):
        yield f"{step.id} may have run only some of its tests: it was filtered by {used}"
    if run.plan and run.plan.selection.update_expected:
        yield f"{step.id} ran with --update-expected"


def _name(run: StoredRun) -> str:
    index, count = run.plan.selection.shard if run.plan else (1, 1)
    return (" ".join(run.record.sessions) or run.record.id) + (f", shard {index}/{count}" if count > 1 else "")
