"""Writing receipts: what a plan asks of a job, and what the job then saw."""

from collections.abc import Iterator, Mapping

from msgspec.structs import asdict, replace

from pipeline.common.wording import first_few
from pipeline.model.inputs import StepDefinition, StepInputs, part_name
from pipeline.model.plan import Job, Objections, Plan, without_runtime
from pipeline.model.receipts import Receipt
from pipeline.model.trees import digest_of, matches
from pipeline.planning.definitions import define, export_hashes
from pipeline.sources.pin_files import is_commit
from pipeline.steps.testing.filters import filter_of

RUNTIME = "runtime"
RECIPE = "image's recipe"


def planned_receipt(plan: Plan, job: Job, definition: StepDefinition | None = None) -> Receipt:
    """None of our own templates, variables or defaults is in `asked`, so it outlives an upgrade."""
    recipe, sources = plan.images[job.image], {name: plan.targets[job.target].sources[name] for name in job.sources}
    more = {
        "image's settings": recipe.asked,
        "locked packages": list(filter(None, [recipe.locked, job.locked_wheels])),
        "sources' URLs or refs": {name: (source.asked, source.submodules) for name, source in sources.items()},
        "cells that it needs": sorted(map(str, job.needed_ids)),
        "project's commit": job.step.git and project_commit(plan),
        RUNTIME: plan.runtime_of(job.image),
    }
    return Receipt(
        step=str(job.id),
        shard=plan.selection.shard if job.step.RUNS_TESTS else (1, 1),
        asked=export_hashes(plan, job, definition) | {name: digest_of(part) for name, part in more.items() if part},
        objections=objections_to(plan, job),
        shared={f"commit of {name}": each.commit for name, each in sources.items() if is_commit(each.commit)},
    )


def project_commit(plan: Plan) -> str | None:
    """With --rebase-onto, each machine makes a different commit, so the commit that it rebased onto is used."""
    return plan.project.rebased_onto or plan.project.commit


def objections_to(plan: Plan, job: Job) -> Objections:
    found = Objections()
    for name, why in _objections(plan, job):
        found[name] = f"{found[name]}, and {why}" if name in found else why
    return found


def _objections(plan: Plan, job: Job) -> Iterator[tuple[str, str]]:
    selection, step, project = plan.selection, job.step, plan.project
    if "args" in step.FLAGS and (used := filter_of(step, job.env, selection.args)):
        yield "filtered", f"the tests are filtered by {used}"
    if "update_expected" in step.FLAGS and selection.update_expected:
        yield "filtered", "--update-expected makes a check pass whatever it finds"
    if selection.without_gpu:
        yield "without-gpu", "--without-gpu may skip tests"
    if local := [name for name in job.sources if plan.targets[job.target].sources[name].local]:
        yield "uncommitted", f"--source takes {first_few(local)} from a folder on disk"
    if project.rebased_onto:
        yield "uncommitted", "--rebase-onto builds a commit that no repository has"
    pointers = [path for path in project.lfs_pointers if step.inputs is None or matches(path, step.inputs)]
    if not (step.RUNS_TESTS or step.CHECKS_FILES) and (lacking := [*pointers, *project.empty_submodules]):
        yield "incomplete", f"the build gets only a Git LFS pointer or an empty submodule for {first_few(lacking)}"


def receipt_for_inputs(plan: Plan, job: Job, inputs: StepInputs) -> Receipt:
    """The part of a job's receipt that its inputs decide."""
    definition = replace(inputs, files=define(plan, job).files) if job.step.sdist_step() else inputs
    planned = planned_receipt(plan, job, definition)
    shared = {f"commit of {name}": repositories[0].commit for name, repositories in inputs.commits.items()}
    shared |= {f"patched tree of {name} for {job.target or 'the project'}": t for name, t in inputs.patched.items()}
    comparable = _comparable(plan, job, inputs)
    if plan.runtime_type(job.image).builds_images:  # Otherwise the image is the machine, and jobs have different ones.
        name = without_runtime(job.image) or "of the project"
        shared[f"image {name}"] = digest_of([inputs.image, comparable["packages"]])
    saw = {part_name(field): digest_of(value)[:32] for field, value in comparable.items()}
    return replace(planned, shared=shared, saw=saw | {RECIPE: inputs.image["recipe"]})


def _comparable(plan: Plan, job: Job, inputs: StepInputs) -> Mapping[str, object]:
    """Every field, less what rightly differs between two machines that run the same step."""
    drifting = plan.images[job.image].locked_packages
    return asdict(inputs) | {
        "env": {name: value for name, value in inputs.env.items() if not job.step.passes(name)},
        "selection": replace(inputs.selection, shard=(1, inputs.selection.shard[1]), workers=None),
        "image": inputs.image if plan.runtime_type(job.image).builds_images else inputs.image | {"base": ""},
        # A lock cannot pin the distribution's packages. The image stage reports those that have drifted.
        "packages": {name: version for name, version in inputs.packages.items() if name not in drifting},
        # A tag may be pushed while the jobs run.
        "commits": {name: [each.commit for each in found] for name, found in inputs.commits.items()},
        "history": inputs.history and (plan.project.rebased_onto or inputs.history.commit),
        # Where it is never cached, a mount is known only by its files' times.
        "mounts": inputs.mounts if job.cache else sorted(inputs.mounts),
        # A wheel that pip built from an sdist has other bytes each time.
        "dependencies": sorted(inputs.dependencies),
    }
