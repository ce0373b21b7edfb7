"""--export and --import: what one CI job leaves for another, which is the results of its steps and its run folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.execution.recording.export_folder import RESULTS
from pipeline.execution.recording.export_format import VERSION, Export, Exported
from pipeline.execution.recording.old_exports import receipt_of_old_export
from pipeline.execution.recording.shards import joined
from pipeline.execution.state import Imported, Origin, Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.model.config.ci import CI_JOB
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.receipts import Receipt, compare
from pipeline.model.record import BuiltImage, Record
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.planning.receipts import RUNTIME, planned_receipt
from pipeline.planning.release import needed_by, publishing
from pipeline.storage import archive
from pipeline.storage.results import Result
from pipeline.storage.store import Store

_WHAT = "an export of nox-pipeline"
_NO_IMAGE = BuiltImage(tag="", id="", base="")
_Parts = Sequence[tuple[Export, Exported]]
"""A step's whole results or else its shards, each with the export that holds it."""


def export_results(run: Run, record: Record, folder: Path, log: Callable[[str], None]) -> None:
    export = Export(jobs={}, commits={name: source.commit for name, source in run.resolved_sources.items()})
    content: Tree = {}
    results = run.outputs.results
    for job in (job for job in run.plan.jobs if job.id in results and job.id not in run.imported):
        result = results[job.id]
        if result.findings.tests and result.findings.tests.filter:
            continue  # A filtered run's pass must never stand for the step's.
        if job.name in run.not_exported:
            log(f"not in the public artifact: {job.id}, because it has a secret and `may-be-public` does not name it")
            continue
        shard = run.plan.selection.shard if job.step.RUNS_TESTS else (1, 1)
        (export.shards if shard[1] > 1 else export.jobs)[str(job.id)] = Exported(
            shard=shard,
            result=result,
            image=_NO_IMAGE if publishing([job]) else run.outputs.images[job.image],
            wheel_pins=run.outputs.used[job.id].wheel_pins,
            origin=replace(origin_of(job.id, run, record), program=code_digest()),
        )
        content |= files_of(job.id, result)
    run.outgoing.write_archive(folder / RESULTS, export, content)


def origin_of(step: StepId, run: Run, record: Record) -> Origin:
    if step in run.imported:
        return run.imported[step].origin
    return Origin(next((each.key for each in record.steps if each.id == step), None), os.environ.get(CI_JOB))


def files_of(step: StepId, result: Result) -> Tree:
    """All the files of a result, by their names in an archive."""
    files = archive.under(f"out/{step.folder}", result.files)
    for source, tree in result.generated.items():
        files |= archive.under(f"generated/{step}/{source}", tree)
    if result.build_record:
        files[f"builds/{step}.json"] = Entry("file", result.build_record)
    return files


def read_export(given: Path, store: Store) -> Export:
    if not (path := given / RESULTS if given.is_dir() else given).is_file():
        raise ConfigError(f"--import: {path} does not exist. A run with --export writes it.")
    export = archive.read_manifest(path, Export, VERSION, _WHAT)
    archive.read_content(path, store, _WHAT)
    return export


def read_exports(paths: Sequence[Path], store: Store) -> list[Export]:
    """Each path is an export, or a folder with exports somewhere below it."""
    found = [[path] if (path / RESULTS).exists() else sorted(path.rglob(RESULTS)) or [path] for path in paths]
    return [read_export(path, store) for each in found for path in each]


def imported_commits(exports: Sequence[Export]) -> dict[str, str]:
    commits: dict[str, str] = {}
    for name, commit in (item for export in exports for item in export.commits.items()):
        if commits.setdefault(name, commit) != commit:
            raise ConfigError(f"--import: the exports were built with {name} at {commits[name][:12]} and {commit[:12]}")
    return commits


def first_unsafe_path(result: Result) -> str | None:
    entries = [item for tree in (result.files, *result.generated.values()) for item in tree.items()]
    deleted = [(path, None) for paths in result.deleted.values() for path in paths]
    return archive.first_unsafe_path([*entries, *deleted])


def imported_steps(exports: Sequence[Export], plan: Plan, store: Store) -> dict[StepId, Imported]:
    """The steps that the asked sessions need, once it is certain that the exports hold those very steps."""
    imported: dict[StepId, Imported] = {}
    planned, receipts = dict[str, Receipt](), list[Receipt]()
    for job, parts in _find(exports, plan):
        if publishing(plan.jobs) and (rebuilt := [need for need in job.needed_ids if need not in imported]):
            raise ConfigError(f"--import: {job.id} would be imported, but this run builds {rebuilt[0]} anew, untested")
        results = [_result(plan, job, export, found, imported, store) for export, found in parts]
        first = parts[0][1]
        if first.shard[1] > 1:
            result = joined(job, {found.shard: each for (_, found), each in zip(parts, results, strict=True)})
        elif job.step.RUNS_TESTS or all(each.files == results[0].files for each in results):
            result = replace(results[0], receipts=tuple(receipt for each in results for receipt in each.receipts))
        else:
            raise ConfigError(f"--import: two exports hold different results of {job.id}. Import only one of them.")
        result = replace(result, had_secret=any(_had_secret(job, export, found) for export, found in parts))
        imported[job.id] = Imported(result, first.image, first.wheel_pins, first.origin)
        planned[str(job.id)] = replace(planned_receipt(plan, job), results={str(job.id): digest_of(result.files)})
        receipts += [receipt for each in results for receipt in each.receipts]
    # A publish job judges the objections and the runtime. Any other job may build on such results.
    lenient = [_with_runtime_of(planned[each.step], each) for each in receipts]
    if found := [each.text for each in compare(planned, lenient) if not each.despite]:
        raise ConfigError(f"--import: {found[0]}")
    return imported


def _find(exports: Sequence[Export], plan: Plan) -> list[tuple[Job, _Parts]]:
    chosen: list[tuple[Job, _Parts]] = []
    in_ci = {target for target in plan.targets if str(StepId("ci", target)) in plan.sessions}
    run_here = _may_lack_exports(plan) if publishing(plan.jobs) else set()
    for job in (job for job in plan.jobs if not job.skip and str(job.id) not in plan.sessions):
        whole = [(export, found) for export in exports if (found := export.jobs.get(str(job.id)))]
        parts = whole or [(export, found) for export in exports if (found := export.shards.get(str(job.id)))]
        if not whole and (job.target in in_ci or (in_ci and job.once)):
            continue
        if job.id in run_here and (not parts or publishing([job, *needed_by(job, plan)])):
            continue
        if not parts:
            raise ConfigError(
                f"--import: the export has no results of {job.id}, which did not pass in that run"
                + (", or ran only some of its tests" if job.step.RUNS_TESTS else "")
            )
        chosen.append((job, parts))
    return chosen


def _may_lack_exports(plan: Plan) -> set[StepId]:
    """A publish job, those that --without-gpu may skip, and all that follow them."""
    found: set[StepId] = set()
    for job in (job for job in plan.jobs if not job.skip):
        if publishing([job]) or (job.gpus and plan.selection.without_gpu) or found.intersection(job.needed_ids):
            found.add(job.id)
    return found


def _result(
    plan: Plan, job: Job, export: Export, found: Exported, imported: Mapping[StepId, Imported], store: Store
) -> Result:
    result = found.result
    if first_unsafe_path(result) is not None or not all(map(store.has, result.blobs())):
        raise ConfigError(f"--import: the export is damaged: the files of {job.id} are not as listed")
    if export.version < 4:
        return replace(result, receipts=(receipt_of_old_export(plan, job, export, found, imported),))
    if {(each.step, each.shard) for each in result.receipts} != {(str(job.id), found.shard)}:
        raise ConfigError(f"--import: the export is damaged: {job.id} lacks its receipt")
    return result


def _with_runtime_of(planned: Receipt, receipt: Receipt) -> Receipt:
    return replace(receipt, asked=receipt.asked | {RUNTIME: planned.asked[RUNTIME]})


def _had_secret(job: Job, export: Export, found: Exported) -> bool:
    """Version 1 does not always say, so there it is enough that the step names a secret."""
    return found.result.had_secret or (export.version == 1 and bool(job.step.secrets or job.step.secret_files))
