"""The flags that win over the configuration and the lock file: --pin, --registry and --push."""

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan, SourcePlan
from pipeline.model.project import Project


def with_overrides(plan: Plan, project: Project, flags: Flags) -> Plan:
    pins = dict(flags.pins)
    for name in pins.keys() - project.config.sources.keys():
        raise ConfigError(f"--pin: unknown source {name!r}. {suggest(name, project.config.sources)}")
    if flags.push and not flags.registry:
        raise ConfigError("--push needs --registry")

    def pinned(name: str, source: SourcePlan) -> SourcePlan:
        if name in pins and source.local:
            raise ConfigError(f"--pin and --source both name {name}")
        return replace(source, ref=pins[name], pull_request=None) if name in pins else source

    images = {key: replace(recipe, registry=flags.registry, push=flags.push) for key, recipe in plan.images.items()}
    return replace(plan.with_sources(pinned), images=images)
