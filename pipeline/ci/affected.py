"""`only-affected`: the steps that a pull request cannot change. It compares the plans of the base and of the merge.

A step's inputs are what its plan fixes, the results of its needs, our code, and what it reads from the machine. Only
the first and, through the checkout, the last two can differ between the two commits.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from pipeline.ci import own_source
from pipeline.ci.repository import locate
from pipeline.common.network import is_remote, local_path
from pipeline.common.registry import DEVICES, RUNTIMES
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Plan
from pipeline.model.project import Project
from pipeline.model.trees import digest_of
from pipeline.planning.definitions import define
from pipeline.sources.git import split_nul
from pipeline.sources.host_git import HostGit
from pipeline.sources.resolve import is_local
from pipeline.steps.testing import durations

_IN_THE_PLAN = ("image", "targets", "options", "sources", "downloads", "steps")
"""The tables of the configuration whose effect on each job the plan shows. A change to any other affects all jobs."""
_LINK_MODE = "120000"


@dataclass(frozen=True)
class Change:
    """What a pull request changes in the repository."""

    paths: list[str]
    has_link: bool

    @classmethod
    def of(cls, project: Project) -> "Change":
        """`project` is merged with its base."""
        git = HostGit(Path(HostGit(project.tree).rev_parse(show_toplevel=True)))
        words = split_nul(git.diff_tree("-r", "-z", "--ignore-submodules=none", project.rebased_onto, "HEAD"))
        return cls(words[1::2], any(_LINK_MODE in status.lstrip(":").split()[:2] for status in words[::2]))

    def reaches(self, path: Path, top: Path) -> bool:
        """Whether it can change what is read at this path. A changed path may be a submodule that holds it."""
        real, changed = path.resolve(), (top / each for each in self.paths)
        return self.has_link or any(each.is_relative_to(real) or real.is_relative_to(each) for each in changed)


def reason_to_run_all(project: Project, base: Project, change: Change) -> str | None:
    """A change to what starts the jobs, which no plan shows."""
    for table in asdict(project.config).keys() - _IN_THE_PLAN:
        if getattr(project.config, table) != getattr(base.config, table):
            return f"[{table}] has changed"
    ci, layout = project.config.ci, locate(project)
    install = (ci.install or own_source.requirement(layout.top)).rpartition("@")[2].partition("[")[0].strip()
    for path in filter(None, (".github", layout.noxfile, install)):
        if Change(change.paths, has_link=False).reaches(layout.top / path, layout.top):
            return f"{path} has changed"
    return None


def unaffected(project: Project, plan: Plan, base: Plan, change: Change, wanted: Collection[StepId]) -> list[StepId]:
    """The jobs that need not run. Those in `wanted` always do, and so does all that a running job needs."""
    jobs, before = [job for job in plan.jobs if not job.skip], {job.id: job for job in base.jobs if not job.skip}
    top, running = locate(project).top, set[StepId]()
    for job in jobs:
        if (
            job.id not in before
            or running.intersection(job.needed_ids)
            or _is_beyond_the_plan(plan, job)
            or _planned(plan, job) != _planned(base, before[job.id])
            or any(change.reaches(path, top) for path in _read_from_disk(project, plan, job, top))
        ):
            running.add(job.id)
    running.update(wanted)
    for job in (job for job in reversed(jobs) if job.id in running):
        running.update(job.needed_ids)
    return [job.id for job in jobs if job.id not in running]


def _is_beyond_the_plan(plan: Plan, job: Job) -> bool:
    """It sees the commit itself, or runs a plug-in, which the workflow may install from the checkout."""
    device, runtime = plan.targets[job.target].device, plan.runtime_of(job.image)
    return job.step.git or any([*job.step.plugin_packages(), DEVICES.package_of(device), RUNTIMES.package_of(runtime)])


def _planned(plan: Plan, job: Job) -> str:
    """A hash of all that the plan says about the job. That is more than its key has, such as its runner and limits."""
    target, files, step = plan.targets[job.target], plan.project.files, job.step
    return digest_of(
        [
            job,
            define(plan, job),
            replace(target, sources={name: target.sources[name] for name in job.sources}),
            plan.images[job.image],
            plan.runtime_of(job.image),
            [plan.downloads[name] for name in job.downloads],
            step.RUNS_TESTS and files.get(step.durations_file() or durations.DEFAULT_FILE),
            (plan.selection.coverage or step.measures_coverage()) and files,
        ]
    )


def _read_from_disk(project: Project, plan: Plan, job: Job, top: Path) -> Iterator[Path]:
    """The paths that both plans take from the checkout as it is, and not from their own commits."""
    config = project.config
    links = (*config.image.find_links, *config.target(job.target).image.find_links)
    urls = [*(config.sources[name].url for name in job.sources), *(config.downloads[n].url for n in job.downloads)]
    local = [*(link for link in links if not is_remote(link)), *filter(is_local, urls)]
    yield from (project.root / local_path(path) for path in (*local, *job.step.host_paths()))
    for mount in map(Path, job.mounts.values()):
        # Outside a container, a link in the mount can lead anywhere in the checkout.
        follows_links = not plan.runtime_type(job.image).in_container and mount.resolve().is_relative_to(top)
        yield top if follows_links else mount
