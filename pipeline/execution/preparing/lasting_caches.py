"""A step's `caches`: writable folders that outlive the run. No key covers their content, so no release may see it."""

import os

from pipeline.common.locations import ROOT
from pipeline.execution.state import Run
from pipeline.execution.workspaces import secrets
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.config.base import Step
from pipeline.storage.files import real_folder
from pipeline.storage.ownership import step_caches_of


def are_given(step: Step, run: Run) -> bool:
    """If not, the step gets empty folders for this run. A test step builds nothing that a release takes."""
    from_scratch = run.always_clean or run.flags.no_cache or run.flags.verify_cache or run.mode == "replay"
    return bool(step.caches) and not from_scratch and (step.RUNS_TESTS or not run.builds_clean)


def make_incremental(step: Step, run: Run) -> bool:
    """Whether its files may come from them. That holds for an empty one too, which another step may be filling."""
    return are_given(step, run) and not step.RUNS_TESTS


def hand_over(step: Step, workspace: Workspace) -> None:
    """A checkout's steps share a folder if they give it one name and have the same secrets, which may end up in it."""
    run = workspace.run
    for name, variable in step.caches.items():
        if are_given(step, run):
            shared = step_caches_of(run.store.folder, run.checkout).relative_to(run.store.folder)
            folder = real_folder(run.store.folder, f"{shared}/{name}-{secrets.digest(step, run.network)}")
            os.utime(folder)  # Marks it as recently used, for pruning.
            run.store.grew = True
        else:
            folder = real_folder(workspace.root, f"scratch/caches/{name}")
        workspace.mount(folder, f"caches/{name}", writable=True)
        workspace.set({variable: f"{ROOT}/caches/{name}"})
