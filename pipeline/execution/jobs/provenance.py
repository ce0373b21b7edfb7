"""What a published file was built from, for the manifest. It names no path, time or login of this machine."""

from typing import Any

from pipeline.common.network import is_remote
from pipeline.common.registry import RUNTIMES
from pipeline.execution.state import Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.plan import Job, Objections, SourcePlan
from pipeline.model.trees import digest_of


def built_from(run: Run, job: Job, objections: Objections) -> dict[str, Any]:
    plan, image = run.plan, run.outputs.images[job.image]
    target = plan.targets[job.target]
    sources = target.sources | dict(run.outputs.sources.get(job.target, {}))
    keys = ("name", "device", "toolkit", "archs", "python", "platform", "machine", "matrix")
    described = {
        "commit": plan.project.commit,
        "project_files": digest_of(plan.project.files),
        "despite": sorted(objections),
        "step": job.name,
        "from_sdist": job.step.sdist_step() is not None,
        "target": None if job.once else {key: getattr(target, key) for key in keys},
        "options": job.options,
        "sources": {name: _source(sources[name]) for name in job.sources},
        "downloads": {name: plan.downloads[name].sha256 for name in job.downloads},
        "image": {
            "base": image.tag if image.tag in RUNTIMES.built_in else image.base,  # The host's `base` describes it.
            "recipe": recipe_digest(plan.images[job.image]),
            "packages": dict(sorted(image.packages.items())),
        },
        "build_requirements": [pin for each in run.outputs.results[job.id].required[-1:] for pin in each.pins],
        "nox_pipeline": run.imported[job.id].origin.program if job.id in run.imported else code_digest(),
    }
    return run.outgoing.masked(described)


def _source(source: SourcePlan) -> dict[str, object]:
    return {
        "url": source.url if is_remote(source.url) else None,
        "commit": source.commit,
        "patches": {patch.name: patch.digest for patch in source.patches},
    }
