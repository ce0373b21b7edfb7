"""Completing a step's inputs with what the earlier tasks of the run have made."""

import os
from pathlib import Path

from msgspec.structs import asdict, replace

from pipeline.common.errors import ConfigError
from pipeline.execution.own_code import code_digest
from pipeline.execution.state import Run
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.inputs import StepDefinition, StepInputs
from pipeline.model.plan import Job, Repository, Selection
from pipeline.model.trees import Tree, digest_of
from pipeline.storage.folders import content_digest, fingerprint


def gather(run: Run, job: Job, definition: StepDefinition, dependencies: Tree) -> StepInputs:
    plan, made, step = run.plan, run.made, job.step
    image, needed = made.images[job.image], {need.name: made.results[need] for need in job.needed_ids}
    own = replace(plan.selection, replay={n: tests for n, tests in plan.selection.replay.items() if n == str(job.id)})
    selection = Selection(**{name: getattr(own, name) for name in step.FLAGS})
    history = made.history if step.git else None
    return StepInputs(
        **asdict(definition),
        code=code_digest(),
        runtime=plan.runtime,
        image={"recipe": recipe_digest(plan.images[job.image]), "base": image.base},
        packages=image.packages,
        secrets=tuple(name for name in (*step.secrets, *step.secret_files) if os.environ.get(name)),
        commits={name: tuple(map(_portable, made.sources[job.target][name].repositories)) for name in job.sources},
        patched={name: made.patched[job.target][name].tree for name in job.sources},
        history=history and replace(_portable(history), path=plan.project.prefix),
        mounts={name: _mount_digest(run, job, name) for name in job.mounts},
        needed={name: result.files for name, result in needed.items()},
        generated={
            source: {path: entry for each in needed.values() for path, entry in each.generated.get(source, {}).items()}
            for source in job.sources
        },
        dependencies=dependencies,
        selection=selection,
        covered_files=plan.project.files if selection.coverage or getattr(step, "coverage", False) else {},
    )


def _portable(repository: Repository) -> Repository:
    return replace(repository, url="")


def _mount_digest(run: Run, job: Job, name: str) -> str:
    if not (path := Path(job.mounts[name])).exists():
        raise ConfigError(f"steps.{job.name}.mounts.{name}: {path} does not exist")
    if not job.cache:  # Its key is never looked up, which spares reading a large data set.
        return fingerprint(path)
    return content_digest(path, run.store.folder / "mounts" / digest_of(os.fsencode(path)))
