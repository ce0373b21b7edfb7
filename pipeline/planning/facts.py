"""Reading from disk all that a plan depends on, so that planning itself does no I/O."""

import os
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from pipeline.imaging.rendering import make_recipe
from pipeline.imaging.request import read_request
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan
from pipeline.model.project import Project, errors_in_file
from pipeline.planning import lockfile
from pipeline.planning.outline import Outline, make_outline
from pipeline.planning.planner import Facts, make_plan
from pipeline.planning.release import publishing
from pipeline.planning.upstreams import make_source
from pipeline.sources.ignore_rules import read_outer_rules
from pipeline.sources.snapshot import prefix_in_repository, snapshot
from pipeline.sources.uncommitted import uncommitted_paths
from pipeline.storage.files import read_text
from pipeline.storage.store import Store


def plan_project(
    project: Project,
    sessions: Sequence[str],
    flags: Flags,
    store: Store,
    log: Callable[[str], None],
    *,
    use_lock: bool = True,
    imported_commits: Mapping[str, str] | None = None,
) -> Plan:
    """All three stages of planning."""
    with errors_in_file(project.root / project.file):
        outline = make_outline(project.config, project.root, sessions, flags, os.environ)
        facts = _gather(project, outline, store, use_lock, imported_commits or {})
    plan, warnings = make_plan(outline, facts)
    for warning in warnings:
        log(f"warning: {warning}")
    return plan


def _gather(project: Project, outline: Outline, store: Store, use_lock: bool, imported: Mapping[str, str]) -> Facts:
    state, checkouts = replace(snapshot(project, store), rebased_onto=project.rebased_onto), dict(outline.flags.sources)
    if any(job.step.fail_if_dirty for job in outline.jobs) and prefix_in_repository(project.tree) is not None:
        state = replace(state, outer_ignore_rules=read_outer_rules(project.tree, state.prefix))
    sources = {
        target.name: {name: make_source(name, target, project, checkouts.get(name), store) for name in names}
        for target in outline.targets.values()
        if (names := outline.sources(target.name))
    }
    requests = {
        key: read_request(project.config, target, tools, state.files, store, project.root, project.tree)
        for target in outline.targets
        for key, tools in outline.images(target).items()
    }
    lock = lockfile.read_lock(project.tree) if use_lock else None
    locked = {key: lockfile.locked_image(lock, key, request, store) for key, request in requests.items() if lock}
    durations = None
    if file := outline.flags.durations:
        from pipeline.steps.testing.durations import parse

        parse(data := read_text(file).encode(), str(file))
        durations = store.add_bytes(data)
    uncommitted: Sequence[str] = ()
    if state.commit and publishing(outline.jobs):
        from pipeline.planning.files_read import files_read

        uncommitted = uncommitted_paths(project.tree, state.files, files_read(project, outline, sources), store)
    return Facts(
        project=state,
        images={key: locked.get(key) or make_recipe(request, store) for key, request in requests.items()},
        sources=sources,
        lock=lock,
        locked_images={key: recipe for key, recipe in locked.items() if recipe},
        imported_commits=imported,
        uncommitted=uncommitted,
        durations=durations,
        seed=int.from_bytes(os.urandom(3)) + 1,
    )
