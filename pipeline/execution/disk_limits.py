"""What is removed at the end of a run, to keep the cache, the workspaces and the images within their size limits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.common.errors import MachineError
from pipeline.execution.state import Run
from pipeline.storage.projects import Projects
from pipeline.storage.pruning import prune
from pipeline.storage.store import Store
from pipeline.storage.workspaces import Workspaces


@contextmanager
def using_cache(store: Store, limit: int) -> Iterator[None]:
    """Afterwards the cache is cut down to its limit, if it grew and no other run uses it."""
    with store.in_use():
        yield
    if store.grew:
        with store.lock_if_idle() as idle:
            if idle:
                prune(store, limit)


def apply_after(run: Run) -> None:
    """Once the run holds no lock. What it used always stays, and its verdict stands whatever goes wrong here."""
    if run.mode == "replay" or run.cancelled.is_set():
        return
    try:
        if run.mode == "run":
            keep = {folder for used in run.outputs.used.values() for folder in used.workspaces}
            Workspaces(run.state).prune(run.workspace_limit, keep=keep)
        used = {tag for runtime in run.runtimes.values() for tag in runtime.used_images}
        if Projects(run.store).note(run.checkout, used):
            for runtime in run.runtimes.values():
                runtime.used_images |= used
                runtime.remove_old_images(run.image_limit)
    except (OSError, MachineError) as error:
        with suppress(OSError):
            print(f"warning: old workspaces or images could not be removed: {run.masker(str(error))}")
