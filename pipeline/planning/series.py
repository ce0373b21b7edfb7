"""The patch series that a source has over all targets and options."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pipeline.model.flags import Flags
from pipeline.model.plan import SourcePlan, TargetPlan
from pipeline.model.project import Project
from pipeline.planning import lockfile
from pipeline.planning.graph import make_target
from pipeline.planning.upstreams import configured_folders, patch_folders


def distinct_series(name: str, targets: Sequence[str], project: Project, flags: Flags) -> dict[str, TargetPlan]:
    """One target for each distinct list of patch folders, by the flags that choose it.

    An option that is true or false counts with both values, unless --set gives it one.
    """
    plans = {f"--target {each}": make_target(each, project.config, flags) for each in targets}
    for label, plan in list(plans.items()):
        for option, value in plan.options.items():
            if isinstance(value, bool) and option not in dict(flags.settings):
                other = replace(plan, options=plan.options | {option: not value})
                plans[f"{label} --set {option}={str(not value).lower()}"] = other
    first: dict[tuple[str, ...], str] = {}
    for label, plan in plans.items():
        first.setdefault(tuple(patch_folders(name, plan, project)), label)
    return {label: plans[label] for label in first.values()}


def unused_folders(name: str, targets: Iterable[TargetPlan], project: Project) -> list[str]:
    """The patch folders that apply to none of the targets."""
    used = {folder for target in targets for folder in patch_folders(name, target, project)}
    return [folder.path for folder in configured_folders(project.config.sources[name]) if folder.path not in used]


def locked(name: str, source: SourcePlan, project: Project) -> SourcePlan:
    """The source as a run takes it: at its commit in the lock file, if that has one for it."""
    lock = lockfile.read_lock(project.tree)
    return (lock and lockfile.locked_source(lock, name, project.config.sources[name].url, source)) or source
