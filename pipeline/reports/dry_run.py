"""Describing a Plan, for --dry-run."""

from collections.abc import Iterator

from pipeline.imaging.recipe import recipe_digest
from pipeline.model.expressions import text
from pipeline.model.plan import Job, Plan, without_runtime


def describe(plan: Plan) -> Iterator[str]:
    yield f"{' '.join(plan.sessions)}: {len(plan.project.files)} project files, runtime {', '.join(plan.runtimes)}"
    for target in plan.targets.values():
        facts = {"device": target.device, "toolkit": target.toolkit, "archs": ",".join(target.archs)}
        facts |= {"python": target.python} | {name: text(value) for name, value in target.options.items()}
        title = f"target {target.name}" if target.name else "once for the project"
        yield f"\n{title}: {' '.join(f'{name}={value}' for name, value in facts.items() if value)}"
        for key, recipe in plan.images.items():
            if without_runtime(key).partition("+")[0] == target.name:
                name = key or "of the project"
                yield f"  image {name}: recipe {recipe_digest(recipe)[:12]} on {recipe.base or 'Debian 12'}"
                if ("image", target.name) in plan.stages:
                    yield from (f"    {line}" for line in (recipe.step_dockerfile or recipe.dockerfile).splitlines())
        for name, source in target.sources.items():
            ref = f"pull request #{source.pull_request}" if source.pull_request else source.ref
            yield f"  clone {name}: {source.url} at {ref}"
            yield from (f"  patch {name}: {patch.name}" for patch in source.patches)
        for job in plan.jobs:
            if job.target == target.name:
                yield from _job(job)
    yield from (f"download {name}: {download.url}" for name, download in plan.downloads.items())


def _job(job: Job) -> Iterator[str]:
    if job.skip:
        yield f"  {job.id}: skipped, {job.skip}"
        return
    facts = {"needs": ", ".join(job.needs), "installs": ", ".join(job.install), "GPUs": job.gpus}
    traits = [job.step.kind, *(f"{name} {value}" for name, value in facts.items() if value)]
    if runtime := job.image.partition("@")[2]:
        traits.append(f"runtime {runtime}")
    if job.step.network:
        traits.append("network")
    yield f"  {job.id}: {'; '.join(traits)}"
    yield from (
        f"    {name}={value}" for name, value in job.env.items() if name in job.step.env or ("ARCH" in name and value)
    )
    yield from (f"    against publishing ({name}): {why}" for name, why in job.objections.items())
    yield from (f"    $ {line}" for line in job.step.script().strip().splitlines())
