"""GitHub annotations: compiler errors and failed tests, shown at their lines in the project's files."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from pipeline.common.ansi import strip_ansi
from pipeline.common.locations import ROOT
from pipeline.model.plan import Job, Plan
from pipeline.model.record import Record, StepRecord

_MOST = 10
"""GitHub shows at most this many errors, and this many warnings, for one step of a workflow."""
_LONGEST = 4096
_COMPILER = re.compile(
    r"([^\s:(][^:(]*)(?::(\d{1,9})(?::\d+)?|\((\d{1,9})\)): (?:fatal |catastrophic )?error\b:? *(.*)"
)


@dataclass(frozen=True)
class Annotation:
    level: str
    title: str
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        properties = {"title": self.title[:200], "file": self.file, "line": self.file and self.line}
        listed = ",".join(
            f"{name}={escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
            if value
        )
        return f"::{self.level} {listed}::{escaped(strip_ansi(self.message)[:_LONGEST])}"


def escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def annotate(record: Record, plan: Plan | None, folder: Path) -> list[Annotation]:
    """Errors are taken from the failed steps in turn, so that a step with many does not crowd out the others."""
    failed = [step for step in record.steps if step.failed]
    each = [
        list(islice(_errors(step, plan, folder), _MOST))
        or [Annotation("error", str(step.id), step.reason or step.status)]
        for step in failed
    ]
    errors = [Annotation("error", "nox-pipeline", record.reason)] if record.reason else []
    errors += filter(None, chain.from_iterable(zip_longest(*each)))
    flaky = (
        Annotation("warning", f"{test.id} is flaky", test.failure.message, _in_repository(test.file, plan), test.line)
        for step in record.steps
        for test in step.tests
        if test.failure and test.verdict == "flaky"
    )
    return [*errors[:_MOST], *islice(flaky, _MOST)]


def _errors(step: StepRecord, plan: Plan | None, folder: Path) -> Iterator[Annotation]:
    for test in step.tests:
        if test.fails_step and (failure := test.failure):
            message = f"{failure.message}\n\n{failure.stack[-3000:]}".strip()
            yield Annotation(
                "error", f"{test.id} ({test.verdict})", message, _in_repository(test.file, plan), test.line
            )
    for check in step.findings.checks:
        if check.status == "failed":
            yield Annotation("error", f"{step.id}: {check.name}", check.detail)
    job = next((job for job in plan.jobs if job.id == step.id), None) if plan else None
    if plan and job and step.log:
        yield from _compiler_errors(folder / step.log, job, plan)


def _compiler_errors(log: Path, job: Job, plan: Plan) -> Iterator[Annotation]:
    seen = set()
    with log.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            match = _COMPILER.match(strip_ansi(line[:1000]).strip()) if "error" in line else None
            if match and match[0] not in seen:
                seen.add(match[0])
                file = _in_repository(_in_project(match[1], job, plan), plan)
                yield Annotation("error", str(job.id), match[4] if file else match[0], file, int(match[2] or match[3]))


def _in_project(path: str, job: Job, plan: Plan) -> str | None:
    """The project's file for a path in a compiler error. The compiler may have run in any folder of the step."""
    top, files = f"{ROOT}/{job.src}/", plan.project.files
    for start in (job.workdir, "build"):
        if (full := posixpath.normpath(posixpath.join(ROOT, start, path))).removeprefix(top) in files:
            return full.removeprefix(top)
    if path.startswith("/"):  # The host runtime has the workspace elsewhere.
        return None if plan.runtime_type(job.image).in_container else path.partition(f"/root/{job.src}/")[2]
    tail = re.sub(r"^(\.\./)+", "", posixpath.normpath(path))
    found = [file for file in files if f"/{file}".endswith(f"/{tail}")]
    return found[0] if len(found) == 1 else None


def _in_repository(file: str | None, plan: Plan | None) -> str | None:
    return posixpath.join(plan.project.prefix, file) if plan and file and file in plan.project.files else None
