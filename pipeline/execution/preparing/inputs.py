"""Completing a step's inputs with what the earlier tasks of the run have made."""

import os
import stat
from pathlib import Path

from msgspec.structs import asdict, replace

from pipeline.common.errors import ConfigError
from pipeline.common.machine import architecture
from pipeline.execution.preparing import source_changes, wheelhouse
from pipeline.execution.preparing.needed import files_of_sdist, left_out_of_sdist, needed_files
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.step_code import step_digest
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Job, Repository, Selection
from pipeline.model.trees import Tree, digest_of
from pipeline.planning.definitions import define
from pipeline.storage.files import walk
from pipeline.storage.folders import content_digest, fingerprint


def gather(run: Run, job: Job, task: RunningTask) -> tuple[StepInputs, Tree]:
    """Also returns the wheels of the steps that it installs, by their paths in the workspace."""
    definition, wheels = define(run.plan, job), wheelhouse.built_wheels(run, task, job)
    dependencies = wheelhouse.resolve(run, task, job, wheels).wheels
    plan, outputs, step = run.plan, run.outputs, job.step
    image = outputs.images[job.image]
    own = replace(plan.selection, replay={n: tests for n, tests in plan.selection.replay.items() if n == str(job.id)})
    selection = Selection(**{name: getattr(own, name) for name in step.FLAGS})
    history = outputs.history[job.target] if step.git else None
    changes = {source: source_changes.inherited(run, job, source) for source in job.sources}
    left_out: Tree = {}
    if sdist := step.sdist_step():
        definition = replace(definition, files=files_of_sdist(run, job, sdist))
        left_out = left_out_of_sdist(run, job, sdist, definition.files)
    inputs = StepInputs(
        **asdict(definition),
        code=step_digest(step, definition.target.device, plan.runtime_of(job.image)),
        runtime=plan.runtime_of(job.image),
        image={"recipe": recipe_digest(plan.images[job.image]), "base": image.base, "architecture": architecture()},
        packages=image.packages,
        secrets=tuple(name for name in (*step.secrets, *step.secret_files) if os.environ.get(name)),
        commits={name: tuple(map(_portable, outputs.sources[job.target][name].repositories)) for name in job.sources},
        patched={name: outputs.patched[job.target][name].tree for name in job.sources},
        history=history and replace(_portable(history), path=plan.project.prefix),
        mounts=mount_digests(run, job),
        needed={name: {} if name == sdist else needed_files(run, job, name) for name in job.needs},
        generated={source: written for source, (written, _) in changes.items()},
        deleted={source: deleted for source, (_, deleted) in changes.items()},
        dependencies=dependencies,
        selection=selection,
        left_out_of_sdist=left_out,
        covered_files=plan.project.files if selection.coverage or step.measures_coverage() else {},
    )
    return inputs, wheels


def _portable(repository: Repository) -> Repository:
    return replace(repository, url="", submodules=tuple(map(_portable, repository.submodules)))


def mount_digests(run: Run, job: Job) -> dict[str, str]:
    return {name: _mount_digest(run, job, name) for name in job.mounts}


def _mount_digest(run: Run, job: Job, name: str) -> str:
    if not (path := Path(job.mounts[name])).exists():
        raise ConfigError(f"steps.{job.name}.mounts.{name}: {path} does not exist")
    if not job.cache:  # Its key is never looked up, which spares reading a large data set.
        return fingerprint(path)
    # In a container, a link leads nowhere outside the mount. On the host it does.
    paths = [path] if run.plan.runtime_type(job.image).in_container else _with_link_targets(path)
    digests = [content_digest(each, run.store.folder / "mounts" / digest_of(os.fsencode(each))) for each in paths]
    return digest_of(digests)


def _with_link_targets(mount: Path) -> list[Path]:
    """The mount, and all that its links lead to outside it."""
    found = [mount.resolve()]
    for folder in found:
        links = sorted(name for name, status in walk(folder) if stat.S_ISLNK(status.st_mode)) if folder.is_dir() else []
        for target in (Path(os.path.realpath(folder / name)) for name in links):
            if target.exists() and not any(parent in found for parent in (target, *target.parents)):
                found.append(target)
    return found
