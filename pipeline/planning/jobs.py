"""From a configured step to its Job on one target."""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.network import local_path
from pipeline.common.ordering import needs_first
from pipeline.common.registry import RUNTIMES, SESSION_KINDS
from pipeline.model.config.base import Step, Tools
from pipeline.model.config.file import Config
from pipeline.model.config.matrix import rendered
from pipeline.model.config.names import SHELL
from pipeline.model.config.validate import check_image
from pipeline.model.expressions import holds, render
from pipeline.model.flags import Flags
from pipeline.model.plan import Job, TargetPlan
from pipeline.planning.variables import at_key, environment, target_variables
from pipeline.storage.remote.credentials import CLOUD_SECRETS


def with_needs(names: Iterable[str], config: Config) -> list[str]:
    """The steps and all that they need, each after its needs and otherwise in the order given."""
    return needs_first(names, lambda name: (*config.steps[name].needs, *config.steps[name].install))


def only_by_name(config: Config) -> set[str]:
    """The steps that publish, or need one that does. Neither `ci-*` nor a glob starts such a step."""
    found: set[str] = set()
    for name in with_needs(config.steps, config):
        if (step := config.steps[name]).PUBLISHES or found & {*step.needs, *step.install}:
            found.add(name)
    return found


def chosen_runtime(config: Config, flags: Flags, target: str, step: Step | None = None) -> str:
    return flags.runtime or (step.runtime if step else None) or config.target(target).runtime or RUNTIMES.default


def _installed(step: Step, config: Config) -> tuple[str, ...]:
    """Upstream first: a plugin's wheel needs the upstream wheel that its build installed."""
    return tuple(needs_first(step.installs(), lambda name: config.steps[name].install))


def _reads(step: Step, config: Config) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*step.needs, *_installed(step, config), *step.install]))


def shared_sources(config: Config) -> set[tuple[str, str]]:
    """Each step, with each source that a step which reads its results sees."""
    return {
        (name, source)
        for reader in config.steps.values()
        for source in _seen(reader.sources, config.sources)
        for name in _reads(reader, config)
    }


def _seen(chosen: tuple[str, ...] | None, everything: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in everything if chosen is None or name in chosen)


def _for_target(key: str, step: Step, target: TargetPlan) -> Step:
    """The step with those templates and conditions evaluated that decide where it runs."""
    variables = target_variables(target)
    for name in ("network", "proxy"):
        if isinstance(condition := getattr(step, name), str):
            with at_key(f"{key}.{name}"):
                step = replace(step, **{name: holds(condition, variables)})
    with at_key(f"{key}.runs-on"):
        runs_on = tuple(filter(None, (render(label, variables) for label in step.runs_on)))
    check_image(f"{key}.image", image := rendered(f"{key}.image", step.image, variables))
    return replace(step, image=image, runs_on=runs_on)


def make_job(
    name: str,
    step: Step,
    target: TargetPlan,
    config: Config,
    root: Path,
    env: Mapping[str, str],
    shared: set[tuple[str, str]] | None = None,
) -> Job:
    """`root` is the project's folder, and `env` the host's environment. `shared` is `shared_sources`, if known."""
    sources = _seen(step.sources, config.sources)
    shared = shared_sources(config) if shared is None else shared
    src = next((f"sources/{n}/{s.project_at}" for n, s in config.sources.items() if s.project_at), "src")
    inside_source = (step.workdir or "").split("/")[0] in config.sources
    has_gpus = devices.get(target.device).HAS_GPUS
    with at_key(f"steps.{name}.when"):
        applies = step.when is None or holds(step.when, target_variables(target))
    if applies:  # Or else it may name an axis that this target lacks.
        step = _for_target(f"steps.{name}", step, target)
    job = Job(
        name=name,
        target=target.name,
        step=step,
        image=target.name if step.tools() == Tools() else f"{target.name}+{name}",
        needs=_reads(step, config),
        install=_installed(step, config),
        options={option: target.options[option] for option in _seen(step.options, config.options)},
        sources=sources,
        downloads=_seen(step.downloads, config.downloads),
        shares=tuple(source for source in sources if (name, source) in shared),
        src=posixpath.normpath(src),
        workdir=posixpath.normpath(f"{'sources' if inside_source else src}/{step.workdir or ''}"),
        mounts={mount: str(root / local_path(path)) for mount, path in step.mounts.items()},
        gpus=step.gpus if has_gpus else 0,
        cache=step.cache if step.cache is not None else not (step.PUBLISHES or (has_gpus and step.uses_gpus())),
        skip=None if applies else f"`when = {step.when!r}` is false",
    )
    if not applies:
        return job
    return replace(job, env=environment(job, target, config) | passed_variables(step, config, env))


def terminal_job(target: TargetPlan, config: Config, root: Path) -> Job:
    """The job of the session `shell-<target>`."""
    return make_job(SHELL, SESSION_KINDS.load(SESSION_KINDS.default)(), target, config, root, {})


def passed_variables(step: Step, config: Config, env: Mapping[str, str]) -> dict[str, str]:
    """The host's variables that the step gets. No glob takes a known secret."""
    if not step.pass_env:
        return {}
    named = {variable: env[variable] for variable in step.pass_env if variable in env}
    secrets = {
        *CLOUD_SECRETS,
        *(name for each in config.steps.values() for name in (*each.secrets, *each.secret_files)),
    }
    return named | {name: env[name] for name in sorted(filter(step.passes, env)) if name not in secrets}
