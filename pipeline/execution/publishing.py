"""A publish job: the guards before and after the steps that it needs, and then its work, which is done on the host."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.network import is_remote
from pipeline.execution import provenance
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspace import exclusive
from pipeline.model.plan import Job, Objections
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.model.verdicts import Suite
from pipeline.planning.release import is_verifier, listing, needed_by, shipping
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.publish import distributions, static_index
from pipeline.steps.publish.distributions import Distribution
from pipeline.steps.publish.remote_index import Client
from pipeline.steps.publish.settings import PublishStep
from pipeline.steps.publish.upload import upload
from pipeline.steps.sdist.settings import SdistStep
from pipeline.storage import ownership
from pipeline.storage.folders import Folder
from pipeline.storage.results import Result


def refuse_if_objections(run: Run, job: Job) -> Objections:
    """Called before any step starts, and again when all have passed. Returns the objections that were overruled."""
    step, found = _settings(job), dict(job.objections)
    for each in needed_by(job, run.plan):
        if imported := run.imported.get(each.id):
            found |= {
                name: f"{each.id} is imported from a run where {why}" for name, why in imported.objections.items()
            }
        if (result := run.made.results.get(each.id)) and result.findings.tests and result.findings.tests.filter:
            found["filtered"] = f"{each.id} was filtered by {result.findings.tests.filter}"
    found |= _without_a_passing_test(run, job)
    allowed = {*run.flags.publish_despite, *([] if step.url else ["uncommitted"])}
    if standing := {name: why for name, why in found.items() if name not in allowed}:
        flags = " ".join(f"--publish-despite {name}" for name in standing)
        raise ConfigError(f"{job.id} is refused: {'; '.join(standing.values())}. To publish anyway, add {flags}.")
    return found


def _without_a_passing_test(run: Run, job: Job) -> Objections:
    """A test step also passes if its tests all fail in quarantine, or fail as expected."""
    needed, results = needed_by(job, run.plan), run.made.results
    ran = [(each, suite) for each in needed if each.id in results and (suite := results[each.id].findings.tests)]
    for maker in shipping(job, run.plan):
        suites = {each.id: suite for each, suite in ran if maker.id in each.needed_ids}
        if suites and not any(map(_has_a_pass, suites.values())) and any(_files(maker, results[maker.id].files)):
            verdicts = listing([f"{name}: {suite.summary()}" for name, suite in suites.items()])
            return {"untested": f"no test of {maker.id} passed ({verdicts})"}
    return {}


def _has_a_pass(suite: Suite) -> bool:
    """For a script that reported test cases, those count instead of the script."""
    scripts = {test.script for test in suite.tests}
    return any(test.verdict in ("passed", "xpassed", "flaky") for test in suite.tests if test.id not in scripts)


def perform(run: Run, job: Job, task: RunningTask) -> None:
    if run.mode != "run":
        task.record.status, task.record.reason = "skipped", "it would run"
        task.record.why = ["a publish step always runs"]
        return
    step, objections = _settings(job), refuse_if_objections(run, job)
    for why in objections.values():
        task.log(f"warning: {why}")
    found = _distributions(run, job, objections)
    distributions.require_one_version(found)
    if untested := [each.file for each in found if each.is_wheel and not each.tested_by]:
        task.log(f"warning: no test or check step that {job.id} needs has read {listing(untested)}")
    dist = {f"dist/{each.file}": Entry("file", each.sha256) for each in found}
    remarks = [f"{len(found)} file{'s' * (len(found) > 1)}", *[f"{len(untested)} untested"] * bool(untested)]
    with exclusive(run, task, job.name):
        listed = static_index.joined(_earlier(run, job, task), found, step.add_to or "")
        pages = {path: Entry("file", run.store.add_bytes(p)) for path, p in static_index.index_files(listed).items()}
        run.outgoing.refuse(run.outgoing.files_with_secrets(dist, pages), f"{job.id} is refused")
        if step.url:
            with run.store.temporary() as copy, run.store.temporary() as stamps:
                Folder(copy, stamps, run.store).sync(dist)  # It checks each file's hash.
                remarks.append(upload(step, job.env, found, copy / "dist", task.progress))
        task.progress.check()
        _write_results(run, job, dist, pages)
    task.record.findings.summary = ", ".join(remarks + [f"despite {name}" for name in objections if step.url])
    run.made.results[job.id] = Result(files=dist | pages, findings=task.record.findings, had_secret=run.had_secret(job))
    task.record.result, task.record.build = digest_of(dist | pages), "clean"


def _settings(job: Job) -> PublishStep:
    assert isinstance(job.step, PublishStep)
    return job.step


def _write_results(run: Run, job: Job, dist: Tree, pages: Tree) -> None:
    """The files come before the pages that link to them."""
    ownership.write_results(run.state, job.id.folder, dist | pages, run.store, first=dist)


def _distributions(run: Run, job: Job, objections: Objections) -> list[Distribution]:
    results, needed = run.made.results, needed_by(job, run.plan)
    if incremental := [each.id for each in needed if each.id in results and results[each.id].incremental]:
        raise ConfigError(f"{job.id} is refused: {listing(incremental)} did not start from empty build folders")
    found: dict[str, tuple[Job, Distribution]] = {}
    for maker in shipping(job, run.plan):
        if maker.id not in results:
            if maker.step.has_build_requirements():
                raise ConfigError(f"{job.id} is refused: --without-gpu skipped {maker.id}, whose files it would ship")
            continue
        files = sorted(set(_files(maker, results[maker.id].files)))
        marked = [path for path in results[maker.id].files_with_secrets if PurePosixPath(path).name in dict(files)]
        run.outgoing.refuse(marked, f"{job.id} is refused")
        readers = [each for each in needed if is_verifier(each) and maker.id in each.needed_ids and each.id in results]
        readers = [each for each in readers if not (suite := results[each.id].findings.tests) or _has_a_pass(suite)]
        if len({name.partition("-")[0] for name, _ in files}) < len(files):  # Tests install one wheel of a project.
            readers = [each for each in readers if isinstance(each.step, CheckStep)]
        tested_by = {str(each.id): run.outgoing.masked(results[each.id].findings.summary) for each in readers}
        for name, digest in files:
            if name in found and found[name][1].sha256 != digest:
                raise ConfigError(
                    f"{found[name][0].id} and {maker.id} give different files with the name {name}. Give them a "
                    '`local-version` each. For one wheel that serves every Python, set `shared-across = "python"`.'
                )
            if name not in found:
                described = distributions.describe(name, run.store.path(digest), digest)
                found[name] = maker, replace(described, built_from=provenance.built_from(run, maker, objections))
            found[name] = found[name][0], replace(found[name][1], tested_by=found[name][1].tested_by | tested_by)
    if not found:
        raise ConfigError(f"{job.id} has nothing to publish. Name the steps that build wheels or an sdist in `needs`.")
    return [each for _, (_, each) in sorted(found.items())]


def _files(maker: Job, result: Tree) -> Iterator[tuple[str, str]]:
    """Each distribution's name and hash."""
    for path, entry in sorted(result.items()):
        if entry.is_file and path.endswith(".tar.gz" if isinstance(maker.step, SdistStep) else ".whl"):
            yield PurePosixPath(path).name, entry.value


def _earlier(run: Run, job: Job, task: RunningTask) -> Sequence[Distribution]:
    if (location := _settings(job).add_to) is None:
        return ()
    if not is_remote(location) and (run.checkout / Path(location)).resolve().is_relative_to(run.state.resolve()):
        raise ConfigError(f"steps.{job.name}.add-to: each run replaces {location}. Keep the index somewhere else.")
    earlier = static_index.read_earlier(location, run.checkout, Client(task.progress))
    if earlier is None and "new-index" not in run.flags.publish_despite:
        raise ConfigError(
            f"{job.id} is refused: {location} has no {static_index.MANIFEST}, so the new index would list nothing "
            "of an earlier release. If this is the first, add --publish-despite new-index."
        )
    return earlier or ()
