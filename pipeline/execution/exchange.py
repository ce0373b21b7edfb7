"""--export and --import: what one CI job leaves for another, which is the results of its steps and its run folder."""

import shutil
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.execution.state import Imported, Run
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.record import BuiltImage
from pipeline.model.trees import Tree, digest_of, matches
from pipeline.planning.definitions import define
from pipeline.steps.testing.settings import TestStep
from pipeline.storage import archive
from pipeline.storage.files import remove, walk
from pipeline.storage.results import Result
from pipeline.storage.store import Store

RESULTS = "results.tar"
VERSION = 2
_WHAT = "an export of nox-pipeline"
_FOR_THE_GATE = (
    *("run.json", "plan.json", "junit.xml", "report.html", "repro.tar.gz", "logs"),
    *("results/*/*/coverage/lcov.info", "results/*/*/coverage/sources.json"),
)
_KEYS_SINCE_VERSION_1 = ("from-image", "local-version", "split-debug")


class Exported(msgspec.Struct, kw_only=True):
    result: Result
    made_from: dict[str, str]
    """`StepDefinition.parts`. An import compares these and not the cache key, which differs with each image built."""
    image: BuiltImage
    wheel_pins: tuple[str, ...]
    """This and `image` are for the bundle of a later job that fails."""


class Export(msgspec.Struct, kw_only=True):
    version: int = VERSION
    jobs: dict[str, Exported]
    commits: dict[str, str]
    """By source."""


def check_export_folder(folder: Path) -> None:
    """An export replaces the last one, and nothing else."""
    is_ours = folder.is_dir() and {child.name for child in folder.iterdir()} <= {RESULTS, "run"}
    if folder.exists() and not (is_ours and (folder / "run").exists() <= (folder / "run/run.json").is_file()):
        raise ConfigError(f"--export: {folder} holds other files. Name a new or an empty folder.")


def export_results(run: Run, folder: Path) -> None:
    export = Export(jobs={}, commits={n: s.commit for sources in run.made.sources.values() for n, s in sources.items()})
    content: Tree = {}
    for job in (job for job in run.plan.jobs if job.id in run.made.results and job.id not in run.imported):
        result = run.made.results[job.id]
        if isinstance(job.step, TestStep) and run.plan.selection.shard[1] > 1:
            continue  # One shard's pass must never stand for the step's.
        if result.findings.tests and result.findings.tests.filter:
            continue  # Nor must that of a filtered run.
        export.jobs[str(job.id)] = Exported(
            result=result,
            made_from=define(run.plan, job).parts(),
            image=run.made.images[job.image],
            wheel_pins=run.made.wheel_pins.get(job.id, ()),
        )
        content |= archive.under(f"out/{job.id.folder}", result.files)
        for source, tree in result.generated.items():
            content |= archive.under(f"generated/{job.id}/{source}", tree)
    archive.write(folder / RESULTS, msgspec.json.encode(export), content, run.store)


def export_run_folder(run_folder: Path, folder: Path) -> None:
    """Only what the gate reads. A CI artifact loses links and refuses some names, so the rest goes in the archive."""
    remove(folder / "run")
    for path, _ in walk(run_folder):
        if matches(path, _FOR_THE_GATE) and (run_folder / path).is_file() and not (run_folder / path).is_symlink():
            (copy := folder / "run" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run_folder / path, copy)


def read_export(given: Path, store: Store) -> Export:
    if not (path := given / RESULTS if given.is_dir() else given).is_file():
        raise ConfigError(f"--import: {path} does not exist. A run with --export writes it.")
    export = archive.read_manifest(path, Export, VERSION, _WHAT)
    archive.read_content(path, store, _WHAT)
    return export


def imported_steps(export: Export, plan: Plan, store: Store) -> dict[StepId, Imported]:
    """The steps that the asked sessions need, once it is certain that the export holds those very steps."""
    imported = {}
    for job in (job for job in plan.jobs if not job.skip and str(job.id) not in plan.sessions):
        if (found := export.jobs.get(str(job.id))) is None:
            if str(job.id.on_same_target("ci")) in plan.sessions:
                continue
            raise ConfigError(
                f"--import: the export has no results of {job.id}, which did not pass in that run"
                + ", or ran only some of its tests" * isinstance(job.step, TestStep)
            )
        expected = _parts_in_version_1(plan, job) if export.version == 1 else define(plan, job).parts()
        if differing := [what for what, value in expected.items() if found.made_from.get(what) != value]:
            raise ConfigError(
                f"--import: {job.id} was built from something else: the {', the '.join(differing)} differ"
            )
        trees = (found.result.files, *found.result.generated.values())
        deleted = [(path, None) for paths in found.result.deleted.values() for path in paths]
        is_unsafe = any(archive.first_unsafe_path(tree.items()) for tree in trees) or archive.first_unsafe_path(deleted)
        if is_unsafe or not all(map(store.has, found.result.blobs())):
            raise ConfigError(f"--import: the export is damaged: the files of {job.id} are not as listed")
        imported[job.id] = Imported(found.result, found.image, found.wheel_pins)
    return imported


def _parts_in_version_1(plan: Plan, job: Job) -> dict[str, str]:
    target, keys = plan.targets[job.target], msgspec.to_builtins(job.step, order="deterministic")
    step = msgspec.json.encode({key: value for key, value in keys.items() if value or key not in _KEYS_SINCE_VERSION_1})
    return {
        "project's files": digest_of(plan.project.files),
        "step's settings": digest_of([msgspec.Raw(step), target.device, target.toolkit, target.archs, target.python]),
        "options": digest_of(job.options),
        "patches": digest_of([target.sources[name].patches for name in job.sources]),
    }
