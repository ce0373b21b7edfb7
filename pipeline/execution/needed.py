"""The results of a job's needs, as the job sees them."""

from pipeline.common.errors import WorkFailed
from pipeline.execution.own_code import code_digest
from pipeline.execution.state import Run
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, digest_of
from pipeline.storage.results import Result


def needed_files(run: Run, job: Job, step: str) -> Tree:
    """A job that runs once gets a folder for each target on which the needed step ran."""
    return {
        f"{need.target}/{path}" if job.once and need.target else path: entry
        for need in job.ids_of(step)
        for path, entry in run.made.results[need].files.items()
    }


def files_of_sdist(run: Run, job: Job, step: str) -> Tree:
    """What a job that builds from the sdist of `step` sees in place of the project."""
    from pipeline.steps.sdist import tarball

    sdists = {name: e.value for name, e in needed_files(run, job, step).items() if name.endswith(".tar.gz")}
    if len(sdists) != 1:
        raise WorkFailed(f"it builds from the sdist of {step}, whose results hold {len(sdists)} .tar.gz files")
    ((name, digest),) = sdists.items()
    if (unpacked := run.cache.get(key := digest_of(["sdist", name, digest, code_digest()]))) is None:
        run.cache.put(key, unpacked := Result(files=tarball.files(run.store, name, digest)))
    return unpacked.files
