"""Joining the exported shards of a test step into the result of the whole step."""

from collections.abc import Mapping

from pipeline.common.errors import ConfigError
from pipeline.model.plan import Job
from pipeline.model.record import Findings
from pipeline.steps.testing.suite_recorder import failure_reasons
from pipeline.steps.testing.whole_suite import concatenate, missing_tests, scripts_without_tests
from pipeline.storage import archive
from pipeline.storage.results import Result


def joined(job: Job, shards: Mapping[tuple[int, int], Result]) -> Result:
    """`shards` are the results that passed, by (index, count). Each one's files go in a folder such as `1of2`."""
    if len(counts := {count for _, count in shards}) > 1:
        raise ConfigError(f"--import: {job.id} was split into {' and into '.join(map(str, sorted(counts)))} shards")
    (count,) = counts
    if missing := next((index for index in range(1, count + 1) if (index, count) not in shards), None):
        raise ConfigError(
            f"--import: the export has no results of {job.id} that are whole: it ran only some of its tests. "
            f"Shard {missing}/{count} did not pass, or its export is missing"
        )
    ordered = sorted(shards.items(), key=lambda item: item[0])
    suites = [result.findings.tests for _, result in ordered if result.findings.tests]
    whole = concatenate(suites)
    whole.problems += missing_tests(suites, whole) or scripts_without_tests(job.step, whole)
    if reasons := failure_reasons(whole):
        raise ConfigError(f"--import: the shards of {job.id} did not pass as a whole: {'; '.join(reasons)}")
    folders = (archive.under(f"{index}of{count}", result.files) for (index, _), result in ordered)
    return Result(
        files={path: entry for folder in folders for path, entry in folder.items()},
        incremental=any(result.incremental for result in shards.values()),
        had_secret=any(result.had_secret for result in shards.values()),
        receipts=tuple(receipt for _, result in ordered for receipt in result.receipts),
        findings=Findings(summary=whole.summary(), tests=whole),
    )
