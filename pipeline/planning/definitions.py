"""What the plan fixes of one step's inputs."""

import posixpath
from functools import partial

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.errors import ConfigError
from pipeline.model.config.kinds import AnyStep
from pipeline.model.expressions import holds, render
from pipeline.model.inputs import StepDefinition, TargetSettings
from pipeline.model.plan import IgnoreRules, Job, Plan, ProjectState
from pipeline.model.trees import Tree, digest_of, matches
from pipeline.planning.variables import at_key, built_in_variables, download_path, job_variables


def evaluated_settings(plan: Plan, job: Job) -> AnyStep:
    variables = job_variables(job, plan.targets[job.target], plan.downloads)
    with at_key(f"steps.{job.name}"):
        return job.step.evaluated(partial(render, variables=variables), partial(holds, variables=variables))


def define(plan: Plan, job: Job) -> StepDefinition:
    target, settings = plan.targets[job.target], evaluated_settings(plan, job)
    return StepDefinition(
        id=job.id,
        settings=settings,
        target=TargetSettings(
            device=target.device,
            toolkit=target.toolkit,
            archs=target.archs,
            python=target.python,
            platform=target.platform,
            cpu_baseline=target.cpu_baseline,
            emulated=target.machine if target.cross else None,
            device_settings=devices.get(target.device).settings(uses_gpus=job.step.uses_gpus()),
        ),
        src=job.src,
        workdir=job.workdir,
        gpus=job.gpus,
        install=job.install,
        shares=job.shares,
        patches=tuple(patch for name in job.sources for patch in target.sources[name].patches),
        downloads={n: (download_path(n, plan.downloads[n]), plan.downloads[n].sha256) for n in job.downloads},
        env=job.env,
        options=job.options,
        files=_visible_files(plan.project.files, job, settings.own_files()),
        ignore_rules=_ignore_rules(plan.project) if job.step.fail_if_dirty else None,
        git_shows=job.step.inputs if job.step.git else None,
    )


def export_hashes(plan: Plan, job: Job, definition: StepDefinition | None = None) -> dict[str, str]:
    """What the user asked of a job, part by part. Neither our own variables nor the defaults of keys are in it."""
    definition = definition or define(plan, job)
    parts = replace(definition, env=user_variables(plan, replace(job, env=definition.env))).parts()
    chosen = {"sources": job.sources, "mounts": sorted(job.mounts), "matrix values": plan.targets[job.target].matrix}
    return parts | {name: digest_of(value) for name, value in chosen.items() if value}


def user_variables(plan: Plan, job: Job) -> dict[str, str]:
    """Those that the `env` of the step or its target sets."""
    ours = built_in_variables(job, plan.targets[job.target], plan.downloads)
    return {name: value for name, value in job.env.items() if value != ours.get(name) and not job.step.passes(name)}


def _ignore_rules(project: ProjectState) -> IgnoreRules:
    files = {path: e for path, e in project.files.items() if posixpath.basename(path) == ".gitignore" and e.is_file}
    return IgnoreRules(files=files, outer=project.outer_ignore_rules, prefix=project.prefix)


def _visible_files(files: Tree, job: Job, own: tuple[str, ...]) -> Tree:
    if (patterns := job.step.inputs) is None:
        return files
    for pattern in patterns:
        optional = pattern.startswith("!") or pattern in job.step.optional_inputs()
        if not optional and not any(matches(path, [pattern]) for path in files):
            raise ConfigError(f"steps.{job.name}.inputs: {pattern!r} matches none of the project's files")
    return {path: entry for path, entry in files.items() if path in own or matches(path, patterns)}
