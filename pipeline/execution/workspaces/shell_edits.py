"""A shell on a step's copy of the files. The next run resets that copy, so the user's edits go to the backups."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.execution.workspaces.workspace import Workspace
from pipeline.model.inputs import StepInputs
from pipeline.storage.ownership import edits_set_aside


@contextmanager
def backed_up(workspace: Workspace, inputs: StepInputs) -> Iterator[None]:
    kept = tuple(f"{folder}/" for folder in inputs.kept)

    def would_be_lost(path: str) -> bool:
        if path.startswith(f"{inputs.src}/") and path.removeprefix(f"{inputs.src}/") in inputs.files:
            return True
        in_copy = path.startswith((f"{inputs.src}/", "sources/")) and not path.startswith(kept)
        return in_copy and not {".git", "__pycache__", ".pytest_cache"} & {*path.split("/")}

    with edits_set_aside(workspace.root, workspace.run.state, would_be_lost):
        yield
