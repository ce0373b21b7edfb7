"""The built-in stages: image, clone, patch and download."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import msgspec

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.execution.state import Outputs, Patched, Run, RunningTask
from pipeline.execution.workspaces.step_code import stage_digest
from pipeline.execution.workspaces.workspace import Workspace, exclusive
from pipeline.model.plan import SourcePlan
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.sources import downloads
from pipeline.sources.mirrors import CORRUPTION
from pipeline.sources.resolve import Resolver
from pipeline.sources.specs import patch_spec
from pipeline.storage import ownership
from pipeline.storage.files import real_folder, remove
from pipeline.storage.locks import locked
from pipeline.storage.results import Result


class PatchOutcome(msgspec.Struct):
    name: str
    outcome: Literal["applied", "contained", "failed"]
    detail: str


class _Series(msgspec.Struct):
    tree: str
    patches: list[PatchOutcome]


def _cached(task: RunningTask, reason: str) -> None:
    task.record.status, task.record.reason = "cached", reason


def image(run: Run, key: str, task: RunningTask) -> Outputs:
    recipe, runtime = run.plan.images[key], run.runtime(key)
    if recipe.registry and (imported := run.outputs.images.get(key)):
        recipe = msgspec.structs.replace(recipe, imported_base=imported.base)
    find_or_build = partial(runtime.image, recipe, task.progress, refresh=run.refresh_images)
    is_shared = runtime.SHARES_IMAGES and recipe.remote_images != "none"
    if run.remote and is_shared and not run.refresh_images:
        from pipeline.execution.caching.remote_images import ImageRemote

        found, built = ImageRemote(run, run.remote, task, key).image(find_or_build)
    else:
        found, built = find_or_build()
    task.record.image, have = found.tag, found.packages
    if not built:
        _cached(task, "it is built already")
    drift = [f"{n} {v} -> {have.get(n, 'absent')}" for n, v in recipe.locked_packages.items() if have.get(n) != v]
    if drift and run.plan.runtime_type(key).builds_images:
        task.log("The distribution's packages have drifted from pipeline.lock:\n  " + "\n  ".join(drift))
        task.record.findings.summary = f"{len(drift)} packages drifted from pipeline.lock"
    return Outputs(images={key: found})


def clone(run: Run, target: str, task: RunningTask) -> Outputs:
    resolver, sources, history = Resolver(run.store, task.progress), {}, {}
    for name, source in run.plan.targets[target].sources.items():
        with run.resolving_sources:
            if earlier := run.resolved_sources.get(name):
                source = msgspec.structs.replace(source, repositories=earlier.repositories, edits=earlier.edits)
            sources[name] = run.resolved_sources[name] = resolver.resolve(source)
    task.record.findings.summary = ", ".join(f"{name} at {source.commit[:12]}" for name, source in sources.items())
    if any(job.step.git and not job.skip for job in run.plan.jobs if job.target == target):
        if recorded := run.plan.project.history:
            resolver.fetch((recorded, *recorded.submodules))
        elif run.plan.project.commit is None:
            raise ConfigError("a step has `git = true`, but the project is not in a git repository with a commit")
        history[target] = recorded or resolver.project_history(run.tree)
    if ("clone", target) in run.plan.stages:
        _export(run, task, {name: msgspec.structs.replace(source, patches=()) for name, source in sources.items()})
    return Outputs(sources={target: sources}, history=history)


def patch(run: Run, target: str, image_key: str, task: RunningTask) -> Outputs:
    patched, ran, outcomes = {}, False, list[PatchOutcome]()
    for name, source in run.outputs.sources[target].items():
        patched[name], series, fresh = _apply(run, task, name, source, image_key)
        ran, outcomes = ran or fresh, outcomes + series
    contained = [f"{each.name} ({each.detail})" for each in outcomes if each.outcome == "contained"]
    summary = f"{len(outcomes) - len(contained)} applied" if outcomes else ""
    task.record.findings.summary = summary + (f"; already upstream: {', '.join(contained)}" if contained else "")
    if not ran:
        _cached(task, "no patch or commit changed")
    if ("patch", target) in run.plan.stages:
        _export(run, task, run.outputs.sources[target])
    return Outputs(patched={target: patched})


def _apply(
    run: Run, task: RunningTask, name: str, source: SourcePlan, image_key: str
) -> tuple[Patched, list[PatchOutcome], bool]:
    if not (source.patches or source.edits or source.repositories[1:]):
        return Patched(source.repositories[0].commit), [], False
    commits = [(repository.path, repository.commit) for repository in source.repositories]
    key = digest_of(["patch", commits, source.edits, source.patches, stage_digest(__name__)])
    # The cells of a matrix ask at the same time. One patches, and the others take its result.
    with locked(run.store.lock_path(f"patch-{key[:2]}"), run.cancelled):
        result = None if run.flags.no_cache or run.flags.verify_cache else run.cache.get(key)
        fresh = result is None
        if result is None:
            with exclusive(run, task, "patching"):
                result = Result(files=_patch_in_container(run, task, source, image_key))
        series = _read_series(run, result.files)
        if fresh and all(each.outcome != "failed" for each in series.patches):
            run.cache.put(key, result)
    for each in series.patches:
        if fresh or each.detail:
            task.log(f"{each.name}: {each.outcome}{f': {each.detail}' if each.detail else ''}")
    if failed := [f"{each.name}: {each.detail}" for each in series.patches if each.outcome == "failed"]:
        count = "a patch does" if len(failed) == 1 else f"{len(failed)} patches do"
        raise WorkFailed("\n".join([f"{count} not apply to {name} at {source.repositories[0].commit[:12]}:", *failed]))
    return (
        Patched(series.tree, {p: e for p, e in result.files.items() if p.startswith("objects/")}),
        series.patches,
        fresh,
    )


def _read_series(run: Run, files: Tree) -> _Series:
    return msgspec.json.decode(run.store.read(files["patched.json"].value), type=_Series)


def _patch_in_container(run: Run, task: RunningTask, source: SourcePlan, image_key: str) -> Tree:
    workspace = Workspace(run, task, ".patching", image_key)
    digests = [p.digest for p in source.patches] + [e.value for e in source.edits.values() if e and e.is_file]
    workspace.folder("stage").sync({digest: Entry("file", digest) for digest in digests})
    workspace.mount_mirrors(source.repositories)
    spec = patch_spec(source, "mirrors/{}".format, "stage/{}".format)
    while True:
        workspace.begin()
        workspace.call("patching", "patch", spec, "patching")
        files = workspace.collect()
        details = " ".join(each.detail for each in _read_series(run, files).patches)
        if not (CORRUPTION.search(details) and workspace.repair()):  # A damaged file looks like a patch that fails.
            return files


def _export(run: Run, task: RunningTask, sources: Mapping[str, SourcePlan]) -> None:
    """Leave each source's files in .pipeline/out/<target>/<stage>/<source>, for a user who asked for that stage."""
    target, stage = task.record.target, task.record.name
    trees = {name: _apply(run, task, name, source, target)[0] for name, source in sources.items()}
    with exclusive(run, task, stage):
        workspace = Workspace(run, task, f".{stage}", target)
        workspace.begin()
        workspace.empty("sources", "stage")
        from pipeline.execution.preparing.step_files import source_spec

        specs = [source_spec(workspace, name, sources[name].repositories, tree) for name, tree in trees.items()]
        workspace.call("checkout", "checkout", {"sources": specs, "history": None}, "checking out")
        for name, source in sources.items():
            for repository in source.repositories:  # They borrow from mirrors, under the container's paths.
                remove(real_folder(workspace.root, f"sources/{name}/{repository.path}") / ".git")
        (out := run.state / "out" / target / stage).parent.mkdir(parents=True, exist_ok=True)
        ownership.replace_sealed(out, real_folder(workspace.root, "sources"), run.state)
    task.log(f"the files are in {out}")


def download(run: Run, name: str, task: RunningTask) -> Outputs:
    path, had = downloads.fetch(run.plan.downloads[name], run.store, task.progress)
    if had:
        _cached(task, "it is downloaded already")
    return Outputs(downloads={name: path})
