"""What one job leaves for another: the results of its steps, and its record."""

import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.execution import runner
from pipeline.execution.state import Run
from pipeline.model.plan import Job, Plan, SourcePlan
from pipeline.model.record import BuiltImage, Record
from pipeline.model.trees import Tree, digest_of, matches
from pipeline.sources.pin_files import is_commit
from pipeline.steps.testing.settings import TestStep
from pipeline.storage import archive
from pipeline.storage.files import remove, walk
from pipeline.storage.results import Result

RESULTS = "results.tar"
VERSION = 1
_WHAT = "an export of nox-pipeline"
_FOR_THE_GATE = (
    *("run.json", "plan.json", "junit.xml", "report.html", "repro.tar.gz", "logs"),
    *("results/*/*/coverage/lcov.info", "results/*/*/coverage/sources.json"),
)


class Exported(msgspec.Struct, kw_only=True):
    result: Result
    made_from: dict[str, str]
    image: BuiltImage
    wheel_pins: tuple[str, ...]
    """With `image`, for the bundle of a later job that fails."""


class Export(msgspec.Struct, kw_only=True):
    version: int = VERSION
    jobs: dict[str, Exported]
    commits: dict[str, str]
    """By source."""


class Exchange(runner.Hooks):
    """An imported step is taken by its name, not by its cache key: an image built on the spot would change that."""

    def __init__(self, imports: Path | None, export: Path | None) -> None:
        self._imports = imports
        self._export = export
        if export and export.exists() and not _is_ours(export):
            raise ConfigError(f"--export: {export} holds other files. Name a new or an empty folder.")

    def before(self, run: Run) -> None:
        if self._imports:
            _import(run, self._imports / RESULTS if self._imports.is_dir() else self._imports)

    def after(self, run: Run, record: Record) -> None:
        if self._export:
            _export(run, self._export / RESULTS)

    def ended(self, folder: Path) -> None:
        """An artifact loses links and refuses some names, so the steps' own files travel only in the archive."""
        if self._export:
            remove(self._export / "run")
            for path, _ in walk(folder):
                if matches(path, _FOR_THE_GATE) and (folder / path).is_file() and not (folder / path).is_symlink():
                    (copy := self._export / "run" / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(folder / path, copy)


def _is_ours(folder: Path) -> bool:
    if not folder.is_dir() or not {child.name for child in folder.iterdir()} <= {RESULTS, "run"}:
        return False
    return not (folder / "run").exists() or (folder / "run/run.json").is_file()


def _made_from(plan: Plan, job: Job) -> dict[str, str]:
    target = plan.targets[job.target]
    settings = msgspec.to_builtins(job.step, order="deterministic")
    if not settings.get("from-image"):  # Exports from before this key was added have a digest without it.
        settings.pop("from-image", None)
    return {
        "project's files": digest_of(plan.project.files),
        "step's settings": digest_of(
            [msgspec.Raw(msgspec.json.encode(settings)), target.device, target.toolkit, target.archs, target.python]
        ),
        "options": digest_of(job.options),
        "patches": digest_of([target.sources[name].patches for name in job.sources]),
    }


def _export(run: Run, path: Path) -> None:
    export = Export(jobs={}, commits={n: s.commit for sources in run.sources.values() for n, s in sources.items()})
    content: Tree = {}
    for job in (job for job in run.plan.jobs if job.id in run.done and job.id not in run.imported):
        result = run.done[job.id]
        if isinstance(job.step, TestStep) and run.plan.selection.shard[1] > 1:
            continue  # One shard's pass must never stand for the step's.
        export.jobs[job.id] = Exported(
            result=result,
            made_from=_made_from(run.plan, job),
            image=run.images[job.image],
            wheel_pins=run.wheel_pins.get(job.id, ()),
        )
        content |= archive.under(f"out/{job.target}/{job.name}", result.files)
        for source, tree in result.generated.items():
            content |= archive.under(f"generated/{job.id}/{source}", tree)
    archive.write(path, msgspec.json.encode(export), content, run.store)


def _import(run: Run, path: Path) -> None:
    if not path.is_file():
        raise ConfigError(f"--import: {path} does not exist. A run with --export writes it.")
    export, plan = archive.read_manifest(path, Export, VERSION, _WHAT), run.plan
    archive.read_content(path, run.store, _WHAT)
    for job in (job for job in plan.jobs if not job.skip and job.id not in plan.sessions):
        if (found := export.jobs.get(job.id)) is None:
            if f"ci-{job.target}" in plan.sessions:
                continue
            raise ConfigError(
                f"--import: {path} has no results of {job.id}, which did not pass in the run that wrote it"
            )
        if differing := [what for what, value in _made_from(plan, job).items() if found.made_from.get(what) != value]:
            raise ConfigError(
                f"--import: {job.id} was built from something else: the {', the '.join(differing)} differ"
            )
        trees = (found.result.files, *found.result.generated.values())
        if any(archive.first_unsafe_path(tree.items()) for tree in trees) or not all(
            map(run.store.has, found.result.blobs())
        ):
            raise ConfigError(f"--import: {path} is damaged: the files of {job.id} are not as listed")
        run.imported[job.id] = found.result
        run.images.setdefault(job.image, found.image)
        run.wheel_pins[job.id] = found.wheel_pins

    def as_built(name: str, source: SourcePlan) -> SourcePlan:
        commit = export.commits.get(name)
        if commit is None or source.local:
            return source
        if not is_commit(commit) or (is_commit(source.ref) and source.ref != commit):
            raise ConfigError(f"--import: {path} was built with {name} at {commit[:12]}, not at {source.ref[:12]}")
        return replace(source, ref=commit, pull_request=None)

    run.plan = plan.with_sources(as_built)
