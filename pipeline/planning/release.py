"""What stands against publishing, as far as the plan can tell. The receipts have the last word."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.wording import first_few
from pipeline.model.config.file import Config
from pipeline.model.expressions import holds
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.plan import Job, Objections, Plan
from pipeline.planning.definitions import evaluated_settings
from pipeline.planning.graph import JobGraph
from pipeline.planning.receipts import objections_to
from pipeline.planning.variables import at_key, job_variables
from pipeline.steps.testing.filters import arguments_in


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


def installs_for_tests(test: Job, maker: StepId) -> bool:
    return test.step.RUNS_TESTS and any(maker in test.ids_of(name) for name in test.install)


def left_out(job: Job, graph: JobGraph, whole: JobGraph, config: Config) -> Objections:
    """What a publish job should wait for and does not. `whole` is the graph without any flag."""
    needed, found = {each.id: each for each in graph.with_needs([job])}, Objections()
    wheels = [
        need for need in job.needed_ids if needed[need].step.BUILDS == ".whl" and not needed[need].step.is_trial()
    ]
    if untested := [each for each in wheels if not any(installs_for_tests(test, each) for test in needed.values())]:
        wheel = untested[-1]
        others = (other for target in (*config.targets, PROJECT) for other in graph.jobs_of(target))
        test = next((other.name for other in others if not other.skip and installs_for_tests(other, wheel)), None)
        advice = f"Add {test!r} to `needs`" if test else f'It takes a test step with `install = ["{wheel.name}"]`'
        found["untested"] = f"nothing that it needs tests {wheel}. {advice}"
    in_whole = [each for each in whole.with_needs([whole.job(job.name, job.target)]) if not each.skip]
    for each in (each for each in in_whole if each.step.RUNS_TESTS and each.id in needed):
        if (words := arguments_in(needed[each.id].env)) != arguments_in(each.env):
            found["filtered"] = f"--set changes what the variables of {each.id} tell its runner: {' '.join(words)}"
        if off := _true_conditions(each, whole, config) - _true_conditions(needed[each.id], graph, config):
            found["narrowed"] = f"--set leaves out the tests of {each.id} that run when {min(off)}"
    if missing := [each.id for each in in_whole if each.id not in needed]:
        found["narrowed"] = f"this run leaves out {first_few(missing)}"
    return found


def _true_conditions(job: Job, graph: JobGraph, config: Config) -> set[str]:
    """Of those inside the step, such as a script's `when`."""
    variables, found = job_variables(job, graph.target(job.target), config.downloads), set[str]()

    def note(condition: str) -> bool:
        if holds(condition, variables):
            found.add(condition)
        return condition in found

    with at_key(f"steps.{job.name}"):
        job.step.evaluated(str, note)
    return found


def with_objections(plan: Plan, config: Config, uncommitted: Sequence[str]) -> Plan:
    """The plan with all that stands against each publish job. `uncommitted` are the paths that git calls changed."""
    jobs = {job.id: job for job in plan.jobs}
    for job in publishing(plan.jobs):
        _require_distinct_wheels(job, plan, config)
        needed = [each for each in needed_by(job, plan) if not each.skip]
        found = job.objections | {name: why for each in needed for name, why in objections_to(plan, each).items()}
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
