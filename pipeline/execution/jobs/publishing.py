"""A publish job: the guards before and after the steps that it needs, and the `Release` that its kind gets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.errors import ConfigError
from pipeline.common.wording import counted, first_few
from pipeline.execution.jobs import provenance
from pipeline.execution.jobs.agreement import require_agreement
from pipeline.execution.jobs.optimisation import require_optimised
from pipeline.execution.jobs.upstream_refs import moved_refs
from pipeline.execution.state import Outputs, Run, RunningTask
from pipeline.execution.workspaces.workspace import exclusive
from pipeline.model.plan import Job, Objections
from pipeline.model.receipts import ShippedFile, compare
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.planning.definitions import evaluated_settings
from pipeline.planning.receipts import planned_receipt
from pipeline.planning.release import installs_for_tests, needed_by, publishing, shipping
from pipeline.steps.context import Release
from pipeline.storage import ownership
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result


def refuse_if_objections(run: Run, job: Job, wheels: Sequence[ShippedFile] = ()) -> Objections:
    """Called before any step starts, and with the wheels when all have passed. Returns what was overruled."""
    results = {**{step: each.result for step, each in run.imported.items()}, **run.outputs.results}
    needed = [each for each in needed_by(job, run.plan) if each.id in results and not publishing([each])]
    planned = {
        str(each.id): replace(
            planned_receipt(run.plan, each), objections={}, results={str(each.id): digest_of(results[each.id].files)}
        )
        for each in needed
    }
    found = dict(job.objections)
    for difference in compare(planned, [receipt for each in needed for receipt in results[each.id].receipts], wheels):
        if difference.despite is None:
            raise ConfigError(f"{job.id} is refused: {difference.text}")
        found.setdefault(difference.despite, difference.text)
    allowed = {*run.flags.publish_despite, *([] if job.step.uploads() else ["uncommitted"])}
    if standing := {name: why for name, why in found.items() if name not in allowed}:
        flags = " ".join(f"--publish-despite {name}" for name in standing)
        raise ConfigError(f"{job.id} is refused: {'; '.join(standing.values())}. To publish anyway, add {flags}.")
    return found


def _lacked_only_a_gpu(run: Run, job: Job, maker: Job, wheel: ShippedFile) -> bool:
    """Whether it is untested because of --without-gpu, which is an objection of its own."""
    results = run.outputs.results
    for test in (each for each in needed_by(job, run.plan) if installs_for_tests(each, maker.id)):
        if test.id not in results:
            return True
        if any(
            "without-gpu" in each.objections and each.passed_with(wheel.sha256) for each in results[test.id].receipts
        ):
            return True
    return False


def perform(run: Run, job: Job, task: RunningTask) -> Outputs | None:
    if run.mode != "run":
        task.record.status, task.record.reason = "skipped", "it would run"
        task.record.why = ["a publish step always runs"]
        return None
    shipped, findings = _shipped(run, job), task.record.findings
    wheels = [
        file for maker, file in shipped if file.name.endswith(".whl") and not _lacked_only_a_gpu(run, job, maker, file)
    ]
    objections = refuse_if_objections(run, job, wheels)
    for why in (*objections.values(), *moved_refs(run, task.progress)):
        task.log(f"warning: {why}")
    files = [provenance.released_file(run, job, maker, file, objections) for maker, file in shipped]
    require_agreement(run, job)
    require_optimised(run, job, files)
    remarks = [counted(len(files), "file")]
    if untested := [each.name for each in files if each.name.endswith(".whl") and not each.tested_by]:
        remarks.append(f"{len(untested)} untested")
    dist = {f"dist/{each.name}": Entry("file", each.sha256) for each in files}
    results: Tree = {}

    def add_results(added: Tree) -> None:
        run.outgoing.refuse(run.outgoing.files_with_secrets(added), f"{job.id} is refused")
        results.update(added)

    @contextmanager
    def checked_copy() -> Iterator[Path]:
        with run.store.temporary() as copy, run.store.temporary() as stamps:
            Folder(copy, stamps, run.store).sync(dist)
            yield copy / "dist"

    release = Release(
        name=job.name,
        settings=evaluated_settings(run.plan, job),
        env=job.env,
        files=files,
        despite=run.flags.publish_despite,
        checkout=run.checkout,
        progress=task.progress,
        findings=findings,
        add_results=lambda added: add_results({p: Entry("file", run.store.add_bytes(b)) for p, b in added.items()}),
        checked_copy=checked_copy,
    )
    with exclusive(run, task, job.name):
        add_results(dist)
        job.step.call_run(release)
        task.progress.check()
        ownership.write_results(run.state, job.id.folder, results, run.store, first=dist)  # Before links to them.
    overruled = [f"despite {name}" for name in objections if job.step.uploads()]
    findings.summary = ", ".join(filter(None, [*remarks, findings.summary, *overruled]))
    task.record.result, task.record.build = digest_of(results), "clean"
    return Outputs(results={job.id: Result(files=results, findings=findings, had_secret=run.had_secret(job))})


def _shipped(run: Run, job: Job) -> list[tuple[Job, ShippedFile]]:
    """Each file of the release, with the job that made it."""
    results, needed = run.outputs.results, needed_by(job, run.plan)
    if incremental := [each.id for each in needed if each.id in results and results[each.id].incremental]:
        raise ConfigError(f"{job.id} is refused: {first_few(incremental)} did not start from empty build folders")
    found: dict[str, tuple[Job, ShippedFile]] = {}
    for maker in shipping(job, run.plan):
        if maker.id not in results:
            if maker.step.BUILDS:
                raise ConfigError(f"{job.id} is refused: --without-gpu skipped {maker.id}, whose files it would ship")
            continue
        files = sorted(set(_files(maker, results[maker.id].files)))
        marked = [path for path in results[maker.id].files_with_secrets if PurePosixPath(path).name in dict(files)]
        run.outgoing.refuse(marked, f"{job.id} is refused")
        for_gpu = devices.get(run.plan.targets[maker.target].device).HAS_GPUS
        for name, digest in files:
            if name in found and found[name][1].sha256 != digest:
                raise ConfigError(
                    f"{found[name][0].id} and {maker.id} give different files with the name {name}. Give them a "
                    '`local-version` each. For one wheel that serves every Python, set `shared-across = "python"`.'
                )
            if name not in found or (found[name][1].for_gpu and not for_gpu):
                # A file that a CPU target builds too has no GPU code.
                found[name] = maker, ShippedFile(name, digest, for_gpu and name.endswith(".whl"))
    if not found:
        raise ConfigError(f"{job.id} has nothing to publish. Name the steps that build wheels or an sdist in `needs`.")
    return [found[name] for name in sorted(found)]


def _files(maker: Job, result: Tree) -> Iterator[tuple[str, str]]:
    """Each distribution's name and hash."""
    for path, entry in sorted(result.items()):
        if entry.is_file and path.endswith(maker.step.BUILDS or ".whl"):
            yield PurePosixPath(path).name, entry.value
