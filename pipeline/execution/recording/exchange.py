"""--export and --import: what one CI job leaves for another, which is the results of its steps and its run folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.execution.recording.export_folder import RESULTS
from pipeline.execution.recording.shards import joined
from pipeline.execution.state import Imported, Origin, Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.model.config.ci import CI_JOB
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Objections, Plan
from pipeline.model.record import BuiltImage, Record
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.planning import released
from pipeline.planning.definitions import export_hashes
from pipeline.planning.release import needed_by, objections_to_flags, publishing
from pipeline.storage import archive
from pipeline.storage.results import Result
from pipeline.storage.store import Store

VERSION = 3
_WHAT = "an export of nox-pipeline"
_NO_IMAGE = BuiltImage(tag="", id="", base="")


class Exported(msgspec.Struct, kw_only=True):
    result: Result
    made_from: dict[str, str]
    """`export_hashes`. An import compares these and not the cache key, which differs with each image built."""
    image: BuiltImage
    wheel_pins: tuple[str, ...]
    """This and `image` are for the bundle of a later job that fails."""
    read: dict[str, str] | None = None
    """By needed job: a hash of the result that this one was given."""
    shard: tuple[int, int] = (1, 1)
    objections: Objections | None = None
    """What its run's flags have against publishing. An older export does not say."""
    commit: str | None = None
    """The project's."""
    origin: Origin = Origin()


class Export(msgspec.Struct, kw_only=True):
    version: int = VERSION
    jobs: dict[str, Exported]
    commits: dict[str, str]
    """By source."""
    shards: dict[str, Exported] = {}
    """Kept apart from `jobs`, since one shard's pass must never stand for the step's."""


def export_results(run: Run, record: Record, folder: Path) -> None:
    export = Export(jobs={}, commits={name: source.commit for name, source in run.resolved_sources.items()})
    content: Tree = {}
    results = run.outputs.results
    for job in (job for job in run.plan.jobs if job.id in results and job.id not in run.imported):
        result = results[job.id]
        if result.findings.tests and result.findings.tests.filter:
            continue  # A filtered run's pass must never stand for the step's.
        shard = run.plan.selection.shard if job.step.RUNS_TESTS else (1, 1)
        (export.shards if shard[1] > 1 else export.jobs)[str(job.id)] = Exported(
            read={str(need): digest_of(results[need].files) for need in job.needed_ids if need in results},
            shard=shard,
            objections=objections_to_flags(run.plan, [job]),
            commit=run.plan.project.commit,
            result=result,
            made_from=export_hashes(run.plan, job),
            image=_NO_IMAGE if publishing([job]) else run.outputs.images[job.image],
            wheel_pins=run.outputs.used[job.id].wheel_pins,
            origin=msgspec.structs.replace(origin_of(job.id, run, record), program=code_digest()),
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


def imported_steps(exports: Sequence[Export], plan: Plan, store: Store) -> dict[StepId, Imported]:
    """The steps that the asked sessions need, once it is certain that the exports hold those very steps."""
    imported: dict[StepId, Imported] = {}
    publishes = bool(publishing(plan.jobs))
    in_ci = {target for target in plan.targets if str(StepId("ci", target)) in plan.sessions}
    run_here = _may_lack_exports(plan) if publishes else set()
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
        for export, found in parts:
            _require_same_step(plan, job, export.version, found, imported)
            _require_intact(job, found.result, store)
            if publishes:
                _require_fit_to_publish(plan, job, found, imported)
        first = parts[0][1]
        if whole and not job.step.RUNS_TESTS and any(e.result.files != first.result.files for _, e in whole):
            raise ConfigError(f"--import: two exports hold different results of {job.id}. Import only one of them.")
        result = first.result if whole else joined(job, {found.shard: found.result for _, found in parts})
        result = replace(result, had_secret=any(_had_secret(job, export, found) for export, found in parts))
        objections = {name: why for _, found in parts for name, why in (found.objections or {}).items()}
        imported[job.id] = Imported(result, first.image, first.wheel_pins, objections, first.origin)
    return imported


def _had_secret(job: Job, export: Export, found: Exported) -> bool:
    """Version 1 does not always say, so there it is enough that the step names a secret."""
    return found.result.had_secret or (export.version == 1 and bool(job.step.secrets or job.step.secret_files))


def _may_lack_exports(plan: Plan) -> set[StepId]:
    """A publish job, those that --without-gpu may skip, and all that follow them."""
    found: set[StepId] = set()
    for job in (job for job in plan.jobs if not job.skip):
        if publishing([job]) or (job.gpus and plan.selection.without_gpu) or found.intersection(job.needed_ids):
            found.add(job.id)
    return found


def _require_same_step(plan: Plan, job: Job, version: int, found: Exported, imported: dict[StepId, Imported]) -> None:
    expected = released.export_hashes(plan, job, version) if version <= 2 else export_hashes(plan, job)
    if differing := [what for what in expected | found.made_from if found.made_from.get(what) != expected.get(what)]:
        raise ConfigError(f"--import: {job.id} was built from something else: the {', the '.join(differing)} differ")
    if found.read is None:
        return
    if other := sorted(found.read.keys() ^ set(map(str, job.needed_ids))):
        raise ConfigError(f"--import: {job.id} ran for other cells than this run has, such as {other[0]}")
    for need in (need for need in job.needed_ids if need in imported):
        if found.read[str(need)] != digest_of(imported[need].result.files):
            raise ConfigError(f"--import: {job.id} ran with another result of {need} than the one that is imported")


def _require_fit_to_publish(plan: Plan, job: Job, found: Exported, imported: dict[StepId, Imported]) -> None:
    if found.objections is None:
        raise ConfigError(
            f"--import: an older nox-pipeline exported {job.id}, so it cannot be published. Run it again."
        )
    if rebuilt := [need for need in job.needed_ids if need not in imported]:
        raise ConfigError(f"--import: {job.id} would be imported, but this run builds {rebuilt[0]} anew, untested")
    if job.step.git and found.commit != plan.project.commit:
        raise ConfigError(f"--import: {job.id} reads git's history, and was built at another commit")


def first_unsafe_path(result: Result) -> str | None:
    entries = [item for tree in (result.files, *result.generated.values()) for item in tree.items()]
    deleted = [(path, None) for paths in result.deleted.values() for path in paths]
    return archive.first_unsafe_path([*entries, *deleted])


def _require_intact(job: Job, result: Result, store: Store) -> None:
    if first_unsafe_path(result) is not None or not all(map(store.has, result.blobs())):
        raise ConfigError(f"--import: the export is damaged: the files of {job.id} are not as listed")
