"""What a run leaves in its folder for people: JUnit, the page and, after a failure, the bundle."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from pipeline.common.errors import PipelineError
from pipeline.execution.state import Run
from pipeline.model.plan import Plan
from pipeline.model.record import Record
from pipeline.reports.console import shown

CI_JOB = "PIPELINE_CI_JOB"
"""The workflow names each job in this variable."""


def write_reports(record: Record, folder: Path, cache: Path) -> None:
    from pipeline.reports import html, junit, page

    if record.steps:
        junit.write(record, folder / "junit.xml")
    html.write(record, [page.Part(record, folder)], folder / "report.html", cache)


def write_bundle(run: Run, plan: Plan, record: Record, warn: Callable[[str], None]) -> str | None:
    """Returns the command that replays the failure. A bundle that cannot be written must not hide that failure."""
    from pipeline.execution import bundle

    try:
        bundle.write(run, plan, record)
    except (PipelineError, OSError) as error:
        warn(f"warning: {bundle.NAME} could not be written: {error}")
        return None
    job, number = os.environ.get(CI_JOB), os.environ.get("GITHUB_RUN_ID")
    words = [number, "--job", job] if job and number else [shown(run.folder / bundle.NAME)]
    if not (job and number) and not Path.cwd().is_relative_to(run.checkout):
        words += ["--config", shown(run.checkout)]
    for name, path in run.flags.sources:
        words += ["--source", f"{name}={path}"]
    return shlex.join(["pipeline", "repro", *words])
