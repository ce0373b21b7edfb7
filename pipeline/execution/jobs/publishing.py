"""A publish job: the guards before and after the steps that it needs, and the `Release` that its kind gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pipeline.common.errors import ConfigError
from pipeline.common.wording import counted, first_few
from pipeline.execution.jobs import provenance
from pipeline.execution.jobs.agreement import require_agreement
from pipeline.execution.state import Outputs, Run, RunningTask
from pipeline.execution.workspaces.workspace import exclusive
from pipeline.model.plan import Job, Objections
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.model.verdicts import Suite
from pipeline.planning.definitions import evaluated_settings
from pipeline.planning.release import is_verifier, needed_by, shipping
from pipeline.steps.context import Release, ReleasedFile
from pipeline.storage import ownership
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result


def refuse_if_objections(run: Run, job: Job) -> Objections:
    """Called before any step starts, and again when all have passed. Returns the objections that were overruled."""
    found = dict(job.objections)
    for each in needed_by(job, run.plan):
        if imported := run.imported.get(each.id):
            found |= {
                name: f"{each.id} is imported from a run where {why}" for name, why in imported.objections.items()
            }
        if (result := run.outputs.results.get(each.id)) and result.findings.tests and result.findings.tests.filter:
            found["filtered"] = f"{each.id} was filtered by {result.findings.tests.filter}"
    found |= _without_a_passing_test(run, job)
    allowed = {*run.flags.publish_despite, *([] if job.step.uploads() else ["uncommitted"])}
    if standing := {name: why for name, why in found.items() if name not in allowed}:
        flags = " ".join(f"--publish-despite {name}" for name in standing)
        raise ConfigError(f"{job.id} is refused: {'; '.join(standing.values())}. To publish anyway, add {flags}.")
    return found


def _without_a_passing_test(run: Run, job: Job) -> Objections:
    """A test step also passes if its tests all fail in quarantine, or fail as expected."""
    needed, results = needed_by(job, run.plan), run.outputs.results
    ran = [(each, suite) for each in needed if each.id in results and (suite := results[each.id].findings.tests)]
    for maker in shipping(job, run.plan):
        suites = {each.id: suite for each, suite in ran if maker.id in each.needed_ids}
        if suites and not any(map(_has_a_pass, suites.values())) and any(_files(maker, results[maker.id].files)):
            verdicts = first_few([f"{name}: {suite.summary()}" for name, suite in suites.items()])
            return {"untested": f"no test of {maker.id} passed ({verdicts})"}
    return {}


def _has_a_pass(suite: Suite) -> bool:
    """For a script that reported test cases, those count instead of the script."""
    scripts = {test.script for test in suite.tests}
    return any(test.verdict in ("passed", "xpassed", "flaky") for test in suite.tests if test.id not in scripts)


def perform(run: Run, job: Job, task: RunningTask) -> Outputs | None:
    if run.mode != "run":
        task.record.status, task.record.reason = "skipped", "it would run"
        task.record.why = ["a publish step always runs"]
        return None
    objections = refuse_if_objections(run, job)
    for why in objections.values():
        task.log(f"warning: {why}")
    files, findings = _released_files(run, job, objections), task.record.findings
    require_agreement(run, job)
    remarks = [counted(len(files), "file")]
    if untested := [each.name for each in files if each.name.endswith(".whl") and not each.tested_by]:
        task.log(f"warning: no test or check step that {job.id} needs has read {first_few(untested)}")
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
        job.step.module().run(release)
        task.progress.check()
        ownership.write_results(run.state, job.id.folder, results, run.store, first=dist)  # Before links to them.
    overruled = [f"despite {name}" for name in objections if job.step.uploads()]
    findings.summary = ", ".join(filter(None, [*remarks, findings.summary, *overruled]))
    task.record.result, task.record.build = digest_of(results), "clean"
    return Outputs(results={job.id: Result(files=results, findings=findings, had_secret=run.had_secret(job))})


def _released_files(run: Run, job: Job, objections: Objections) -> list[ReleasedFile]:
    results, needed = run.outputs.results, needed_by(job, run.plan)
    if incremental := [each.id for each in needed if each.id in results and results[each.id].incremental]:
        raise ConfigError(f"{job.id} is refused: {first_few(incremental)} did not start from empty build folders")
    found: dict[str, tuple[Job, ReleasedFile]] = {}
    for maker in shipping(job, run.plan):
        if maker.id not in results:
            if maker.step.BUILDS:
                raise ConfigError(f"{job.id} is refused: --without-gpu skipped {maker.id}, whose files it would ship")
            continue
        files = sorted(set(_files(maker, results[maker.id].files)))
        marked = [path for path in results[maker.id].files_with_secrets if PurePosixPath(path).name in dict(files)]
        run.outgoing.refuse(marked, f"{job.id} is refused")
        readers = [each for each in needed if is_verifier(each) and maker.id in each.needed_ids and each.id in results]
        readers = [each for each in readers if not (suite := results[each.id].findings.tests) or _has_a_pass(suite)]
        if len({name.partition("-")[0] for name, _ in files}) < len(files):  # Tests install one wheel of a project.
            readers = [each for each in readers if each.step.CHECKS_FILES]
        tested_by = {str(each.id): run.outgoing.masked(results[each.id].findings.summary) for each in readers}
        for name, digest in files:
            if name in found and found[name][1].sha256 != digest:
                raise ConfigError(
                    f"{found[name][0].id} and {maker.id} give different files with the name {name}. Give them a "
                    '`local-version` each. For one wheel that serves every Python, set `shared-across = "python"`.'
                )
            if name not in found:
                origin, path = provenance.built_from(run, maker, objections), run.store.path(digest)
                found[name] = maker, ReleasedFile(name=name, sha256=digest, path=path, built_from=origin, tested_by={})
            found[name][1].tested_by.update(tested_by)
    if not found:
        raise ConfigError(f"{job.id} has nothing to publish. Name the steps that build wheels or an sdist in `needs`.")
    return [each for _, (_, each) in sorted(found.items())]


def _files(maker: Job, result: Tree) -> Iterator[tuple[str, str]]:
    """Each distribution's name and hash."""
    for path, entry in sorted(result.items()):
        if entry.is_file and path.endswith(maker.step.BUILDS or ".whl"):
            yield PurePosixPath(path).name, entry.value
