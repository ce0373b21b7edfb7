"""The results of a job's needs, as the job sees them."""

from pipeline.execution.state import Run
from pipeline.model.plan import Job
from pipeline.model.trees import Tree


def needed_files(run: Run, job: Job, step: str) -> Tree:
    """A job that runs once gets a folder for each target on which the needed step ran."""
    return {
        f"{need.target}/{path}" if job.once and need.target else path: entry
        for need in job.ids_of(step)
        for path, entry in run.made.results[need].files.items()
    }
