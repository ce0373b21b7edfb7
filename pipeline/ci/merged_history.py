"""Adding the runs that `pipeline report` merges to the history, and saying in the merged record what is new."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from pipeline.ci.stored_runs import StoredRun
from pipeline.history.project_history import only_warning, open_history
from pipeline.history.step_runs import StepRun, step_runs, whole_step
from pipeline.model.history import WHOLE_STEP
from pipeline.model.ids import StepId
from pipeline.model.project import Project
from pipeline.model.record import Record, StepRecord
from pipeline.model.trees import digest_of
from pipeline.storage.remote.bucket import configured_bucket


def keep(project: Project, merged: Record, runs: Sequence[StoredRun], file: Path | None) -> None:
    parts = defaultdict[StepId, list[StepRun]](list)
    for step, each in (found for run in runs if run.plan for found in step_runs(run.record, run.plan)):
        parts[step.id].append(each)
    head = next((run.plan.project.rebased_onto for run in runs if run.plan), None) or merged.commit
    steps = [step for step in merged.steps if step.id in parts]
    for step in steps:
        parts[step.id] += _all_shards(step, parts[step.id])
    with only_warning(print), open_history(project, head, print, file) as history:
        history.add([each for found in parts.values() for each in found])
        failed = [str(step.id) for step in steps if step.failed]
        history.fetch(configured_bucket(project.config.cache, writable=False), failed, Event())
        for step in steps:
            history.explain(step, parts[step.id][0].series, {each.id for each in parts[step.id]})


def _all_shards(step: StepRecord, shards: list[StepRun]) -> list[StepRun]:
    """No shard can speak for the whole step. Together they can, unless the step failed only because one is missing."""
    suite, first = step.findings.tests, shards[0]
    if not suite or suite.filter or WHOLE_STEP in first.verdicts:
        return []
    if step.failed and all(shard.status != "failed" for shard in shards):
        return []
    whole = replace(
        first,
        id="\n".join(sorted(shard.id for shard in shards)),
        as_committed=all(shard.as_committed and shard.commit == first.commit for shard in shards),
        key=digest_of(sorted(str(shard.key) for shard in shards)),
        status="cached" if all(shard.status == "cached" for shard in shards) else step.status,
        verdicts={WHOLE_STEP: whole_step(step)},
    )
    return [whole]
