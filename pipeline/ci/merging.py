"""Merging the runs of several CI jobs into one record, and checking that the shards ran every test once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pipeline.ci.stored_runs import StoredRun
from pipeline.common.locations import STATE
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.receipts import BUILD_ONCE, Receipt, compare
from pipeline.model.record import IMPORTED, Findings, Record, StepRecord
from pipeline.model.trees import digest_of
from pipeline.planning.definitions import export_hashes
from pipeline.planning.receipts import project_commit
from pipeline.steps.testing import expectations
from pipeline.steps.testing.coverage import folder as coverage_folder
from pipeline.steps.testing.suite_recorder import failure_reasons
from pipeline.steps.testing.whole_suite import concatenate, missing_tests, scripts_without_tests

_OLD_RUNS = (
    "Every run in a folder counts, also one that was repeated later. "
    "To leave out old runs, name only the runs that you want, or delete the old runs' folders."
)


@dataclass
class Shard:
    """One test step of one run."""

    run: StoredRun
    plan: Plan
    job: Job
    step: StepRecord

    @property
    def number(self) -> tuple[int, int]:
        return self.plan.selection.shard

    @property
    def results(self) -> Path:
        return self.run.folder / "results" / self.job.id.folder

    @property
    def measured_coverage(self) -> bool:
        """Whether to expect coverage data. A shard that failed may have stopped before writing any."""
        asked = self.job.step.measures_coverage() or self.plan.selection.coverage
        return asked and (self.step.succeeded or coverage_folder.exists(self.results / coverage_folder.NAME))

    @property
    def failed_by_its_tests(self) -> bool:
        """And not by something else, such as the step's timeout."""
        reasons = failure_reasons(self.step.findings.tests) if self.step.findings.tests else []
        return bool(reasons) and (self.step.reason or "").startswith(reasons[0].partition(": ")[0])

    def receipt(self, files: str) -> Receipt:
        """Its own, with `asked` and `results` read from its run: a failed shard or an older release leaves none.

        `files` is what messages call the project's files. All count, since the steps that it needs read other files.
        """
        plan, selection = self.plan, self.plan.selection
        sources = [plan.targets[self.job.target].sources[name] for name in self.job.sources]
        more = {
            "commit": project_commit(plan),
            files: plan.project.files,
            "upstream commits": [(each.commit, source.edits) for source in sources for each in source.repositories],
            "filter": selection.args,
            "durations file": selection.durations,
            "--coverage": selection.coverage,
            "number of shards": self.number[1],
        }
        asked = export_hashes(plan, self.job) | {name: digest_of(value) for name, value in more.items()}
        read = {str(step.id): step.result or "" for step in self.run.record.steps if step.id in self.job.needed_ids}
        own = self.step.receipt or Receipt(step=str(self.job.id))
        return replace(own, shard=self.number, asked=asked, results=read, objections={})


@dataclass
class Merged:
    record: Record
    shards: dict[StepId, list[Shard]] = field(default_factory=dict)


def merge(runs: Sequence[StoredRun], *, update_expected: bool = False) -> Merged:
    """One record with each step once. It passes only if every run passed and no shard or test is missing.

    With `update_expected`, the results of a step that has an expectations file count as expected.
    """
    shards: dict[StepId, list[Shard]] = defaultdict(list)
    steps: dict[StepId, StepRecord] = {}
    for run in runs:
        recorded = {step.id: step for step in run.record.steps}
        imported = {step.id for step in run.record.steps if step.reason == IMPORTED}
        if run.plan:
            for job in (job for job in run.plan.jobs if job.step.RUNS_TESTS and job.id not in imported):
                missing = StepRecord(name=job.name, target=job.target, status="cancelled", reason="it never started")
                shards[job.id].append(Shard(run, run.plan, job, recorded.get(job.id, missing)))
        for step in run.record.steps:
            steps[step.id] = max(steps.get(step.id, step), step, key=_rank)
    for step_id, parts in shards.items():
        steps[step_id] = _join(sorted(parts, key=lambda part: part.number), update_expected)
    reasons = [f"{step.id}: {step.reason}" for step in steps.values() if _rank(step) == 2]
    reasons += [
        f"the run in {run.folder} did not pass: {run.record.reason or run.record.status}"
        for run in runs
        if not run.passed and (run.record.reason or not any(_rank(step) == 2 for step in run.record.steps))
    ]
    if not reasons and len({project_commit(run.plan) for run in runs if run.plan}) > 1:
        reasons.append("the runs are from different commits")
    if reasons and _may_be_old(runs):
        reasons.append(_OLD_RUNS)
    first = next((run for run in runs if run.plan), runs[0]).record
    record = Record(
        id="merged",
        status="failed" if reasons else "passed",
        exit_code=1 if reasons else 0,
        reason="\n".join(reasons) or None,
        sessions=tuple(dict.fromkeys(session for run in runs for session in run.record.sessions)),
        runtime=first.runtime,
        commit=first.commit,
        started=min((run.record.started for run in runs if run.record.started), default=""),
        seconds=max(run.record.seconds for run in runs),
        steps=list(steps.values()),
    )
    return Merged(record, shards)


def _may_be_old(runs: Sequence[StoredRun]) -> bool:
    """Whether some are in a project's own folder of runs, where they pile up, and not in one that a user filled."""
    return sum(run.folder.parent.match(f"{STATE}/runs") for run in runs) > 1


def _rank(step: StepRecord) -> int:
    """When several runs have the same step, the one that ranks highest is kept: failed, then passed, then skipped."""
    return 0 if step.status == "skipped" else 1 if step.succeeded else 2


def _join(parts: list[Shard], update_expected: bool) -> StepRecord:
    first = parts[0].step
    if all(part.step.status == "skipped" for part in parts):
        return first
    suites = [part.step.findings.tests for part in parts if part.step.findings.tests]
    whole = concatenate(suites)
    whole.problems += (
        list(_mismatches(parts)) or missing_tests(suites, whole) or scripts_without_tests(parts[0].job.step, whole)
    )
    accepting = whole.expectations and (update_expected or any(p.plan.selection.update_expected for p in parts))
    if whole.expectations and accepting:
        expectations.accept(whole)
        if len(parts) > 1 and not update_expected:
            whole.problems.append("the shards ran with --update-expected. Pass it here too, to write their results")
    reasons = failure_reasons(whole) or [
        f"shard {_name(part)} {part.step.status}: {part.step.reason}"
        for part in parts
        if not (part.step.succeeded or (accepting and part.failed_by_its_tests))
    ]
    failed = next((part.step for part in parts if not part.step.succeeded), None)
    summary = failed.findings.summary if failed and not whole.tests else whole.summary()
    return StepRecord(
        name=first.name,
        target=first.target,
        status="failed" if reasons else "passed",
        exit_code=1 if reasons else 0,
        reason="; ".join(reasons) or None,
        seconds=max(part.step.seconds for part in parts),
        image=first.image,
        runtime=first.runtime,
        findings=Findings(summary=summary, tests=whole),
        lost=[each for part in parts for each in part.step.lost],
    )


def _name(part: Shard) -> str:
    return "{}/{}".format(*part.number)


def _mismatches(parts: Sequence[Shard]) -> Iterator[str]:
    tested = [part for part in parts if part.step.findings.tests]
    for first, part in ((tested[0], part) for part in tested[1:]):
        changed = part.plan.project.files.items() ^ first.plan.project.files.items()
        files = f"project's files (such as {min(path for path, _ in changed)})" if changed else "project's files"
        expected = first.receipt(files)
        planned = Receipt(step=expected.step, asked=expected.asked)
        for kind, names, text, _ in compare({expected.step: planned}, [expected, part.receipt(files)]):
            if kind == "asked":
                text = (
                    f"shard {_name(part)} is from another {'commit' if 'commit' in names else 'plan'} than shard "
                    f"{_name(first)}: they differ in the {', the '.join(names)}"
                )
            elif kind == "results":
                text = (
                    f"shards {_name(first)} and {_name(part)} tested different builds: the results of "
                    f"{', '.join(names)} differ. {BUILD_ONCE}"
                )
            yield f"{text}\n{part.run.folder} and {first.run.folder}"
    for part in parts:
        if part.plan.selection.replay:
            yield f"{part.run.folder} is a replay, not a shard"
        suite = part.step.findings.tests
        if suite is None or not (suite.collected_digest or suite.problems):
            yield f"shard {_name(part)} ran no tests ({part.step.status}: {part.step.reason})"
    count, seen = parts[0].number[1], Counter(part.number[0] for part in parts)
    for index in range(1, count + 1):
        if seen[index] != 1:
            yield f"shard {index}/{count} is " + (
                f"duplicated: {seen[index]} runs have it" if seen[index] else "missing"
            )
