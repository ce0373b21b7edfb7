"""`pipeline report`: merge the results of all shards, and fail if any failed or is missing."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from pipeline.ci import gate, merged_expectations, merged_history
from pipeline.ci.matrix import read_matrix
from pipeline.ci.merging import Merged, merge
from pipeline.ci.stored_runs import find_runs
from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.locations import CONFIG, STATE, nearest_project
from pipeline.model.flags import add_project_flag
from pipeline.model.project import Project
from pipeline.model.record import Record, StepRecord
from pipeline.planning.loading import find
from pipeline.reports import junit
from pipeline.reports.console import failures_by_history
from pipeline.steps.testing import durations
from pipeline.steps.testing.coverage import folder as coverage_folder
from pipeline.steps.testing.coverage.lcov import Coverage, percent
from pipeline.storage.ownership import writing_into
from pipeline.storage.run_folders import state_folder

_COVERAGE_FILES = [
    f"{coverage_folder.NAME}/{name}"
    for name in ("lcov.info", "sources.json", "html/index.html", f"html/{'[0-9a-f]' * 16}.html")
]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="RUN", help="a run's folder, or a folder of runs (default: the last run)")
    add("-o", "--output", type=Path, metavar="FOLDER", help=f"where the merged files go (default: {STATE}/report)")
    add("--expect", type=Path, metavar="FILE", help="the output of `pipeline matrix`: each of its jobs must have a run")
    add(
        "--history", type=Path, metavar="FILE", help=f"the history to add the runs to (default: {STATE}/history.sqlite)"
    )
    add("--update-expected", action="store_true", help="rewrite the test steps' expectations files from these runs")
    add_project_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    state = state_folder(project.root) if (project := _project(arguments.config)) else Path(STATE)
    output: Path = arguments.output or state / "report"
    if arguments.update_expected and (arguments.expect or not project):
        raise ConfigError("--update-expected must be run in the project, and without --expect")
    expected = read_matrix(arguments.expect) if arguments.expect else None
    if expected and not expected.before_gate:
        runs, merged = [], Merged(Record(id="merged", status="skipped", commit=expected.commit))
    else:
        runs = find_runs(arguments.runs or [state / "runs" / "latest"])
        merged = merge(runs, update_expected=arguments.update_expected)
    if project and arguments.update_expected:
        merged_expectations.update(project, merged.record)
    elif project:
        merged_history.keep(project, merged.record, runs, arguments.history)
    with writing_into(output, outdated=_COVERAGE_FILES) as new:
        gate.conclude(merged, runs, expected, new)
        _write_junit(merged.record, new / "junit.xml")
        _write_durations(merged, new / durations.DEFAULT_FILE, arguments.expect)
        _print_steps(merged)
        _write_coverage(merged, new / coverage_folder.NAME)
    print(f"written to {output}")
    if merged.record.reason:
        raise WorkFailed(merged.record.reason)
    return 0


def _print_steps(merged: Merged) -> None:
    for line in merged.record.lost_tests():
        print(f"warning: {line}")
    for step in merged.record.steps:
        shards = len(merged.shards.get(step.id, ()))
        details = [
            step.findings.summary,
            f"{shards} shards" if shards > 1 else "",
            step.reason if step.status == "skipped" else "",
        ]
        print(f"{step.id}: {step.status}" + (f" ({'; '.join(filter(None, details))})" if any(details) else ""))
        if step.failed:
            print("".join(f"  {line}\n" for line in failures_by_history(step)), end="")


def _project(config: Path | None) -> Project | None:
    """None outside a project: downloaded runs can be merged anywhere."""
    return find(config) if config or (nearest_project() / CONFIG).exists() else None


def _write_junit(record: Record, path: Path) -> None:
    """A failure that is no step's, such as a killed run, gets a test case too. Otherwise the file would show a pass."""
    if record.reason and not any(step.failed for step in record.steps):
        failure = StepRecord(name="report", target="all", status="error", reason=record.reason)
        record = replace(record, steps=[*record.steps, failure])
    junit.write(record, path)


def _write_durations(merged: Merged, path: Path, matrix: Path | None) -> None:
    """A gate's file is for the next run. It names the failed tests, and keeps the plan's times of what did not run."""
    file = durations.DurationsFile()
    if matrix and (planned := matrix.with_name(durations.DEFAULT_FILE)).exists():
        file = durations.parse(planned.read_bytes(), str(planned))
    for step in merged.record.steps:
        if (suite := step.findings.tests) and (suite.tests or not matrix):
            own = file.steps.setdefault(step.name, {})
            measured = durations.measured(suite.tests)
            if matrix and step.failed:
                measured.failed = [test.id for test in suite.tests if test.attempts and test.fails_step]
                measured = own.get(step.target, measured) | measured
            own[step.target] = measured
    file.save(path)


def _write_coverage(merged: Merged, output: Path) -> None:
    """Merge the coverage of all steps, so that Python and C++ are in one report."""
    coverage, sources = Coverage(), dict[str, str]()
    measured = [shard for shards in merged.shards.values() for shard in shards if shard.measured_coverage]
    for shard in measured:
        coverage_folder.merge_from(shard.results / coverage_folder.NAME, coverage, sources)
    if measured:
        coverage_folder.write(output, coverage, sources)
        ran, lines = coverage.totals()
        print(f"coverage: {percent(ran, lines)} ({ran} of {lines} lines)")
