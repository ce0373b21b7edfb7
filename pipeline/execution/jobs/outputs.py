"""What a job leaves for the user to see, whether it ran or was cached."""

from typing import Literal

from pipeline.execution.state import Run
from pipeline.model.plan import Job
from pipeline.model.trees import Tree
from pipeline.storage import ownership
from pipeline.storage.files import write_atomically
from pipeline.storage.folders import Folder


def write_results(run: Run, job: Job, files: Tree) -> None:
    """Make .pipeline/out/<target>/<step> hold these files and no others."""
    path = job.id.folder
    ownership.write_results(run.state, path, files, run.store)
    if job.step.RUNS_TESTS and job.id not in run.imported:
        # `pipeline report` reads run folders, since the next shard replaces out/. They are meant to be shared.
        shared = run.outgoing.masked_files(files)
        Folder(run.folder / "results" / path, run.state / "work" / f"{path}.reported", run.store).sync(shared)


def show_build_record(run: Run, job: Job, digest: str | None) -> None:
    if digest:
        write_atomically(run.folder / "builds" / f"{job.id}.json", run.store.read(digest))


def kind_of_build(incremental: bool) -> Literal["clean", "incremental"]:
    return "incremental" if incremental else "clean"
