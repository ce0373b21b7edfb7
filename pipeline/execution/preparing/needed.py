"""The results of a job's needs, as the job sees them."""

import posixpath

from pipeline import devices
from pipeline.common.errors import WorkFailed
from pipeline.execution.state import Run
from pipeline.execution.workspaces.own_code import code_digest
from pipeline.model.plan import Job
from pipeline.model.trees import Tree, digest_of
from pipeline.planning.definitions import define
from pipeline.storage.results import Result


def needed_files(run: Run, job: Job, step: str) -> Tree:
    """A job that runs once gets a folder for each target on which the needed step ran."""
    return {
        f"{need.target}/{path}" if job.once and need.target else path: entry
        for need in job.ids_of(step)
        for path, entry in run.outputs.results[need].files.items()
    }


def files_of_sdist(run: Run, job: Job, step: str) -> Tree:
    """What a job that builds from the sdist of `step` sees in place of the project."""
    from pipeline.storage import tarball

    sdists = {name: e.value for name, e in needed_files(run, job, step).items() if name.endswith(".tar.gz")}
    if len(sdists) != 1:
        raise WorkFailed(f"it builds from the sdist of {step}, whose results hold {len(sdists)} .tar.gz files")
    ((name, digest),) = sdists.items()
    if (unpacked := run.cache.get(key := digest_of(["unpacked sdist", name, digest, code_digest()]))) is None:
        run.cache.put(key, unpacked := Result(files=tarball.files(run.store, name, digest)))
    return unpacked.files


def left_out_of_sdist(run: Run, job: Job, step: str, included: Tree) -> Tree:
    """See `StepInputs.left_out_of_sdist`. Only the package's own folder counts, and paths are relative to that."""
    maker = next(each for each in run.plan.jobs if each.id in job.ids_of(step))
    build, package = devices.get(run.plan.targets[job.target].device).BUILD, maker.step.package_folder()
    if build is None or package is None:
        return {}
    folder = posixpath.normpath(f"{maker.workdir}/{package}") + "/"
    seen = {f"{maker.src}/{path}": entry for path, entry in define(run.plan, maker).files.items() if entry.is_file}
    own = {path.removeprefix(folder): entry for path, entry in seen.items() if path.startswith(folder)}
    wanted = (*build.source_suffixes, "/setup.py", "/pyproject.toml")
    return {path: entry for path, entry in own.items() if path.endswith(wanted) and path not in included}
