"""What stands against publishing, as far as the plan can tell."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
from pipeline.model.config.file import Config
from pipeline.model.ids import StepId
from pipeline.model.plan import Job, Objections, Plan
from pipeline.model.trees import matches
from pipeline.planning.definitions import evaluated_settings
from pipeline.planning.graph import JobGraph
from pipeline.steps.testing.filters import filter_in


def publishing(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.step.PUBLISHES and not job.skip]


def is_verifier(job: Job) -> bool:
    return job.step.RUNS_TESTS or job.step.CHECKS_FILES


def needed_by(job: Job, plan: Plan) -> list[Job]:
    """All that the job needs, directly or not."""
    needed = set(job.needed_ids)
    for each in reversed(plan.jobs):
        if each.id in needed:
            needed.update(each.needed_ids)
    return [each for each in plan.jobs if each.id in needed]


def shipping(job: Job, plan: Plan) -> list[Job]:
    """The jobs whose wheels and sdists a publish job takes."""
    needed = [each for each in plan.jobs if each.id in job.needed_ids and not each.step.is_trial()]
    return [each for each in needed if not (is_verifier(each) or publishing([each]))]


def left_out(job: Job, graph: JobGraph, whole: JobGraph, targets: Iterable[str]) -> Objections:
    """The jobs that a publish job should wait for and does not. `whole` is the graph without any flag."""
    needed, found = {each.id: each for each in graph.with_needs([job])}, Objections()
    in_whole = whole.with_needs([whole.job(job.name, job.target)])
    if missing := [each.id for each in in_whole if each.id not in needed and not each.skip]:
        found["narrowed"] = f"this run leaves out {first_few(missing)}"
    tested = {need for each in needed.values() if each.step.RUNS_TESTS for need in each.needed_ids}
    checked = {need for each in needed.values() if each.step.CHECKS_FILES for need in each.needed_ids}
    untested = {need for need in job.needed_ids if needed[need].step.BUILDS == ".whl"} - tested
    for other in (other for target in targets for other in graph.jobs_of(target) if is_verifier(other)):
        unverified = untested if other.step.RUNS_TESTS else untested - checked  # A check runs no test.
        if other.step.default and not other.skip and (wheels := unverified.intersection(other.needed_ids)):
            found["untested"] = f"nothing that it needs tests {min(map(str, wheels))}. Add {other.name!r} to `needs`"
    return found


def objections_to_flags(plan: Plan, jobs: Sequence[Job]) -> Objections:
    """How the flags and the checkout of a run make these jobs' results unfit for a release."""
    found, selection = Objections(), plan.selection
    read = {flag for job in jobs for flag in job.step.FLAGS}
    if "args" in read and (used := filter_in(selection.args)):
        found["filtered"] = f"the tests are filtered by {used}"
    if "update_expected" in read and selection.update_expected:
        found["filtered"] = "--update-expected makes a check pass whatever it finds"
    if selection.without_gpu:
        found["without-gpu"] = "--without-gpu may skip tests"
    sources = {name: plan.targets[job.target].sources[name] for job in jobs for name in job.sources}
    if local := [name for name, source in sources.items() if source.local]:
        found["uncommitted"] = f"--source takes {first_few(local)} from a folder on disk"
    if plan.project.rebased_onto:
        found["uncommitted"] = "--rebase-onto builds a commit that no repository has"
    seen = [job.step.inputs for job in jobs if not (job.skip or is_verifier(job))]
    pointers = [path for path in plan.project.lfs_pointers if any(s is None or matches(path, s) for s in seen)]
    if seen and (lacking := [*pointers, *plan.project.empty_submodules]):
        found["incomplete"] = f"the build gets only a Git LFS pointer or an empty submodule for {first_few(lacking)}"
    return found


def with_objections(plan: Plan, config: Config, uncommitted: Sequence[str]) -> Plan:
    """The plan with all that stands against each publish job. `uncommitted` are the paths that git calls changed."""
    jobs = {job.id: job for job in plan.jobs}
    for job in publishing(plan.jobs):
        _require_distinct_wheels(job, plan, config)
        found = job.objections | objections_to_flags(plan, needed_by(job, plan))
        if plan.project.commit is None:
            found["uncommitted"] = "the project is not in a git repository with a commit"
        elif uncommitted:
            found["uncommitted"] = f"there are uncommitted changes to {first_few(uncommitted)}"
        jobs[job.id] = replace(job, objections=found)
    return replace(plan, jobs=tuple(jobs.values()))


def _require_distinct_wheels(job: Job, plan: Plan, config: Config) -> None:
    """Spares the wait for a release that cannot be published. The names of the built files are compared too."""
    first: dict[str, StepId] = {}
    for each in shipping(job, plan):
        if each.step.wheel_name() and (name := evaluated_settings(plan, each).wheel_name()):
            other = first.setdefault(repr(list(_decides_name(each, plan, config, *name))), each.id)
            if other != each.id:
                raise ConfigError(
                    f"{other} and {each.id} would give wheels with one file name. Give steps.{each.name} a "
                    "`local-version` that tells them apart, or `shared-across` if one wheel serves both. "
                    "If the build chooses the name itself, pass it what differs in `env`."
                )


def _decides_name(job: Job, plan: Plan, config: Config, local_version: str | None, keys: object) -> Iterator[object]:
    target = plan.targets[job.target]
    yield from (job.name, target.python, target.platform, target.machine, job.options, local_version, keys)
    if not local_version:
        yield {name: job.env[name] for name in (*job.step.env, *config.target(job.target).env)}
