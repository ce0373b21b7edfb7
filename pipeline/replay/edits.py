"""`pipeline repro --edits`: applying the user's current edits to a recorded project, to try a fix."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pipeline.common.commands import command
from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE
from pipeline.common.wording import first_few
from pipeline.execution.recording.bundle import Manifest
from pipeline.model.plan import Job, Patch, Plan, TargetPlan
from pipeline.model.project import Project
from pipeline.model.trees import Tree
from pipeline.planning.jobs import make_job
from pipeline.planning.loading import load
from pipeline.planning.upstreams import patch_folders
from pipeline.replay.clone import Clone
from pipeline.sources.git import commit_of, split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.series import read_series
from pipeline.sources.snapshot import snapshot
from pipeline.storage.folders import Folder
from pipeline.storage.store import Store


def with_edits(plan: Plan, manifest: Manifest, clone: Clone, store: Store, log: Callable[[str], None]) -> Plan:
    """Only the user's pipeline.toml is read. The bundle's could run any code on the host through its templates."""
    edited = _edited(clone, manifest.ancestors)
    if (clone.root / STATE / "runs" / manifest.record.id / "run.json").is_file() and not plan.project.rebased_onto:
        # The run was made in this checkout, so an uncommitted change of then that is undone now is an edit too.
        now = snapshot(load(clone.root / clone.file), store).files
        differing = {path for path in {*now, *plan.project.files} if now.get(path) != plan.project.files.get(path)}
        edited |= {path for path in differing if f"project/{path}" not in manifest.redacted}
    present = [(path, os.lstat(clone.root / path)) for path in edited if os.path.lexists(clone.root / path)]
    with store.temporary() as memory:
        taken = {p: e for p, e in Folder(clone.root, memory, store).read(present).items() if e.kind != "dir"}
    files = {path: entry for path, entry in plan.project.files.items() if path not in edited} | taken
    changed = sorted(path for path in edited if files.get(path) != plan.project.files.get(path))
    if not changed:
        raise ConfigError("--edits: none of your edits differs from the recorded project")
    log(f"with your edits to {first_few(changed, 10)}")
    own = load(clone.root / clone.file)
    targets = {name: _with_patches(target, own, files, changed, store) for name, target in plan.targets.items()}
    jobs = [_as_configured(job, targets[job.target], own) if clone.file in changed else job for job in plan.jobs]
    return replace(plan, project=replace(plan.project, files=files), targets=targets, jobs=tuple(jobs))


def _edited(clone: Clone, ancestors: Sequence[str]) -> set[str]:
    """The files that changed since the newest commit that the checkout and the recorded run have in common."""
    if commit_of(clone.root, "HEAD") is None:
        raise ConfigError("--edits needs a git checkout with a commit")
    git, asked = HostGit(clone.root), "".join(f"{commit}\n" for commit in ancestors).encode()
    known = set(git.cat_file("--batch-check=%(objectname)", istream=asked).split("\n")) & {*ancestors}
    base = (git.merge_base("HEAD", *known, with_exceptions=False) if known else None) or "HEAD"
    tracked = git.diff("-z", "--name-only", "--no-renames", "--relative", base, "--")
    untracked = git.ls_files("-z", "--others", "--exclude-standard", f"--exclude={STATE}/")
    return {path for path in (*split_nul(tracked), *split_nul(untracked)) if not path.endswith("/")}


def _with_patches(target: TargetPlan, own: Project, files: Tree, changed: list[str], store: Store) -> TargetPlan:
    sources = dict(target.sources)
    for name in sources.keys() & own.config.sources.keys():
        known = replace(target, options=own.config.options | target.options)
        folders = [os.path.normpath(folder) for folder in patch_folders(name, known, own)]
        if any(path.startswith(f"{folder}/") for path in changed for folder in folders):
            sources[name] = replace(sources[name], patches=tuple(_series(folders, files, store)))
    return replace(target, sources=sources)


def _series(folders: list[str], files: Tree, store: Store) -> list[Patch]:
    """The patches are read from a copy without symlinks, so that a `series` file cannot reach the host's files."""
    inside = tuple(f"{folder}/" for folder in folders)
    patches = {path: entry for path, entry in files.items() if path.startswith(inside) and entry.is_file}
    with store.temporary() as copy, store.temporary() as memory:
        Folder(copy, memory, store).sync(patches)
        series = [patch for folder in folders if (copy / folder).is_dir() for patch in read_series(copy, folder, store)]
    for patch in series:
        if patch.name not in files:
            raise ConfigError(f"a series file names {patch.name!r}, which is not a file of the project")
    return series


def _as_configured(job: Job, target: TargetPlan, own: Project) -> Job:
    """The step as the user's pipeline.toml defines it now, but with the recorded image and `pass-env` values."""
    if job.name not in own.config.steps or not (job.once or target.name in own.config.targets):
        return job
    known = replace(target, options=own.config.options | target.options)
    now = make_job(job.name, own.config.steps[job.name], known, own.config, own.root, job.env)
    if (now.needs, now.sources, now.downloads, now.skip) != (job.needs, job.sources, job.downloads, None):
        advice = f"Run `{command('run', str(job.id))}`."
        raise ConfigError(f"--edits: {job.id} has other needs, sources or downloads now. {advice}")
    recorded = ("image", "needed_targets", "cache", "locked_wheels", "withheld")
    return replace(now, **{name: getattr(job, name) for name in recorded})
