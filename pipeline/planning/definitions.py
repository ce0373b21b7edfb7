"""What the plan fixes of one step's inputs."""

import posixpath
from functools import partial

from msgspec import UNSET

from pipeline.common.errors import ConfigError
from pipeline.model.config.kinds import AnyStep
from pipeline.model.expressions import holds, render
from pipeline.model.inputs import StepDefinition, TargetSettings
from pipeline.model.plan import IgnoreRules, Job, Plan, ProjectState
from pipeline.model.trees import Tree, matches
from pipeline.planning.variables import at_key, download_path, job_variables


def evaluated_settings(plan: Plan, job: Job) -> AnyStep:
    variables = job_variables(job, plan.targets[job.target], plan.downloads)
    with at_key(f"steps.{job.name}"):
        return job.step.evaluated(partial(render, variables=variables), partial(holds, variables=variables))


def define(plan: Plan, job: Job) -> StepDefinition:
    target = plan.targets[job.target]
    return StepDefinition(
        id=job.id,
        settings=evaluated_settings(plan, job),
        target=TargetSettings(
            device=target.device,
            toolkit=target.toolkit,
            archs=target.archs,
            python=target.python,
            platform=target.platform,
            cpu_baseline=target.cpu_baseline or UNSET,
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
        files=_visible_files(plan.project.files, job),
        ignore_rules=_ignore_rules(plan.project) if job.step.fail_if_dirty else None,
        git_shows=job.step.inputs if job.step.git else None,
    )


def _ignore_rules(project: ProjectState) -> IgnoreRules:
    files = {path: e for path, e in project.files.items() if posixpath.basename(path) == ".gitignore" and e.is_file}
    return IgnoreRules(files=files, outer=project.outer_ignore_rules, prefix=project.prefix)


def _visible_files(files: Tree, job: Job) -> Tree:
    if (patterns := job.step.inputs) is None:
        return files
    for pattern in patterns:
        optional = pattern.startswith("!") or pattern in job.step.optional_inputs()
        if not optional and not any(matches(path, [pattern]) for path in files):
            raise ConfigError(f"steps.{job.name}.inputs: {pattern!r} matches none of the project's files")
    return {path: entry for path, entry in files.items() if matches(path, patterns)}
