"""repro.tar.gz: the executed plan of a failed run, with the content that no other machine could fetch."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.common.progress import Progress
from pipeline.execution.recording import exchange, hardware
from pipeline.execution.state import Origin, Run
from pipeline.model.plan import Plan, Repository, SourcePlan
from pipeline.model.record import Findings, Record
from pipeline.model.trees import Entry, Tree
from pipeline.planning.release import needed_by
from pipeline.sources.mirrors import Mirror
from pipeline.sources.resolve import Resolver, is_local
from pipeline.storage import archive
from pipeline.storage.pruning import size_of
from pipeline.storage.results import Result
from pipeline.storage.store import Store

NAME = "repro.tar.gz"
VERSION = 1

WHOLE_PROJECT = 16 << 20
"""A project up to this size travels whole, so that a replay needs none of its commits."""
_LOCAL_UPSTREAM = 16 << 20
_WHEELS = 64 << 20
_IMPORTED_RESULTS = 64 << 20


class NeededResult(msgspec.Struct, kw_only=True):
    """The result of a step that a failed step needs."""

    result: Result
    origin: Origin = Origin()
    included: bool = False
    """Whether its files are in the bundle."""


class Manifest(msgspec.Struct, kw_only=True):
    version: int = VERSION
    plan: Plan
    record: Record
    hardware: dict[str, str] = {}
    ancestors: list[str] = []
    """The checkout's commit, before any rebase, and the newest ones behind it."""
    in_git: dict[str, str] = {}
    """The project's files that are left out because that commit has them: git's object id by digest."""
    packs: dict[str, str] = {}
    """By commit: the digest of a git pack with what no server has of it. One that holds a secret is left out."""
    wheelhouses: dict[str, Tree] = {}
    wheel_pins: dict[str, tuple[str, ...]] = {}
    results: dict[str, NeededResult] = {}
    """By step."""
    redacted: list[str] = []
    """The files in which a secret was masked."""


def write(run: Run, plan: Plan, record: Record) -> None:
    store, plan = run.store, _completed(plan, run)
    ancestors = _ancestors(run.checkout) if plan.project.commit else []
    wheels = {path: entry for files in run.wheelhouses.values() for path, entry in files.items()}
    manifest = Manifest(
        plan=plan,
        record=record,
        hardware=hardware.describe(target.device for target in plan.targets.values()),
        ancestors=ancestors,
        in_git=_in_git(run) if ancestors and _size(plan.project.files, store) > WHOLE_PROJECT else {},
        packs={commit: pack for commit, pack in _packs(plan, store) if not run.outgoing.blob_holds_secret(pack)},
        wheelhouses=run.wheelhouses if _size(wheels, store) <= _WHEELS else {},
        wheel_pins={str(step): pins for step, pins in run.outputs.wheel_pins.items()},
        results=dict(_needed_results(run, record)),
    )
    content = {name: entry for name, entry in named_content(manifest).items() if entry.value not in manifest.in_git}
    manifest.redacted = run.outgoing.to_be_masked(content)
    run.outgoing.write_archive(run.folder / NAME, manifest, content, mask_files=True)


def _needed_results(run: Run, record: Record) -> Iterator[tuple[str, NeededResult]]:
    """Only imported files are included: they were exported, so they are meant to be shared."""
    failed, room = {step.id for step in record.steps if step.status == "failed"}, _IMPORTED_RESULTS
    needed = {need.id for job in run.plan.jobs if job.id in failed for need in needed_by(job, run.plan)}
    for step in (job.id for job in reversed(run.plan.jobs) if job.id in needed and job.id in run.outputs.results):
        result = replace(run.outputs.results[step], findings=Findings())
        size = _size(exchange.files_of(step, result), run.store)
        if included := step in run.imported and not run.outgoing.why_not_shared(result) and size <= room:
            room -= size
        yield str(step), NeededResult(result=result, origin=exchange.origin_of(step, run, record), included=included)


def _completed(plan: Plan, run: Run) -> Plan:
    """A replay may build the steps that this run imported, so it needs the commits that only this machine has."""
    resolver = Resolver(run.store, Progress())

    def resolved(_: str, source: SourcePlan) -> SourcePlan:
        return resolver.resolve(source) if run.imported and is_local(source.url) else source

    history = plan.project.history
    if history is None and any(job.step.git for job in plan.jobs if job.id in run.imported):
        history = resolver.project_history(run.tree)
    jobs = tuple(job for job in plan.jobs if not job.step.INTERACTIVE)
    return replace(plan.with_sources(resolved), project=replace(plan.project, history=history), jobs=jobs)


def named_content(manifest: Manifest) -> Tree:
    """Every file that a replay reads from the store."""
    plan = manifest.plan
    content = archive.under("project", plan.project.files)
    for key, recipe in plan.images.items():
        content |= archive.under(f"images/{key}", recipe.files | archive.under("links", recipe.linked_files))
    for target in plan.targets.values():
        for name, source in target.sources.items():
            content |= {f"patches/{patch.name}": Entry("file", patch.digest) for patch in source.patches}
            content |= archive.under(f"edits/{name}", {path: entry for path, entry in source.edits.items() if entry})
    for request, files in manifest.wheelhouses.items():
        content |= archive.under(f"wheels/{request[:8]}", files)
    for job in plan.jobs:
        if (needed := manifest.results.get(str(job.id))) and needed.included:
            content |= exchange.files_of(job.id, needed.result)
    content |= {f"git/{commit}.pack": Entry("file", digest) for commit, digest in manifest.packs.items()}
    if plan.selection.durations:
        content["durations.json"] = Entry("file", plan.selection.durations)
    return {name: entry for name, entry in content.items() if entry.is_file}


def _size(tree: Tree, store: Store) -> int:
    return sum(os.path.getsize(store.path(entry.value)) for entry in tree.values() if entry.is_file)


def _ancestors(checkout: Path) -> list[str]:
    from pipeline.sources.host_git import HostGit

    return str(HostGit(checkout).rev_list("HEAD", max_count=200, with_exceptions=False)).split()


def _in_git(run: Run) -> dict[str, str]:
    """By content, not by git's status: a filter, such as LFS, makes a clean file differ from its object."""
    from pipeline.sources.host_git import HostGit

    committed = set(HostGit(run.checkout).ls_tree("HEAD", r=True, format="%(objectname)").split())
    found = {}
    for digest in {entry.value for entry in run.plan.project.files.values() if entry.is_file}:
        with open(path := run.store.path(digest), "rb") as file:
            header = hashlib.sha1(b"blob %d\0" % os.path.getsize(path), usedforsecurity=False)
            if (name := hashlib.file_digest(file, header.copy).hexdigest()) in committed:
                found[digest] = name
    return found


def _packs(plan: Plan, store: Store) -> Iterator[tuple[str, str]]:
    """A rebase's commits exist only here, and an upstream at a path of this machine may too."""
    if plan.project.history and plan.project.rebased_onto:
        yield _pack(plan.project.history, [f"^{plan.project.rebased_onto}"], store)
    for repositories in {s.repositories[0].commit: s.repositories for s in plan.sources() if s.repositories}.values():
        mirrors = [Mirror(repository.url, store, Progress()).path for repository in repositories]
        is_whole = not any((mirror / "shallow").exists() for mirror in mirrors)
        if is_whole and all(is_local(r.url) for r in repositories) and sum(map(size_of, mirrors)) <= _LOCAL_UPSTREAM:
            yield from (_pack(repository, list(repository.tags.values()), store) for repository in repositories)


def _pack(repository: Repository, revisions: list[str], store: Store) -> tuple[str, str]:
    with store.temporary() as folder:
        folder.mkdir()
        wanted = "".join(f"{revision}\n" for revision in (repository.commit, *revisions)).encode()
        git = Mirror(repository.url, store, Progress()).git()
        name = git.pack_objects(folder / "all", quiet=True, revs=True, istream=wanted)
        return repository.commit, store.add_file(folder / f"all-{name}.pack")
