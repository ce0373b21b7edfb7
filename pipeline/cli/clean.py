"""`pipeline clean`: remove results and build folders, and on request the cache."""

import argparse
from contextlib import ExitStack

from pipeline.common.errors import MachineError
from pipeline.common.locations import cache_folder
from pipeline.model.config.decode import parse_size
from pipeline.model.flags import add_project_flag
from pipeline.model.project import Project
from pipeline.planning.choosing import targets_named
from pipeline.planning.loading import find
from pipeline.storage.files import remove
from pipeline.storage.locks import locked_if_free
from pipeline.storage.pruning import prune, size_of
from pipeline.storage.run_folders import state_folder
from pipeline.storage.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all of them, and the run records")
    parser.add_argument("--cache", action="store_true", help="also empty the cache, which all projects share")
    parser.add_argument("--max-size", type=parse_size, metavar="SIZE", help="only shrink the cache to this size")
    add_project_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    freed = 0 if arguments.max_size is not None else _clean_project(find(arguments.config), arguments.targets)
    if arguments.cache or arguments.max_size is not None:
        freed += _clean_cache(Store(cache_folder()), arguments.max_size or 0)
    print(f"Freed {freed / 1e6:.1f} MB")
    return 0


def _clean_project(project: Project, targets: list[str]) -> int:
    """Returns the bytes freed. A checkout made by `patches edit` is kept, since it may have unsaved work."""
    state = state_folder(project.root)
    targets = targets_named("", targets, project.config) if targets else []
    folders = [state / kind / name for kind in ("out", "work") for name in targets]
    folders = folders or [state / kind for kind in ("out", "work", "runs", "memory", "bisect")]
    with ExitStack() as stack:
        patterns = [f"locks/*-{name}" for name in targets] or ["locks/*"]
        for lock in (lock for pattern in patterns for lock in state.glob(pattern)):
            if not stack.enter_context(locked_if_free(lock)):
                raise MachineError(f"{lock.name} is running in this checkout. Try again when it has ended.")
        freed = sum(map(size_of, folders))
        for folder in folders:
            remove(folder)
    return freed


def _clean_cache(store: Store, limit: int) -> int:
    with store.lock_if_idle() as idle:
        if not idle:
            raise MachineError("a run is using the cache. Try again when it has ended.")
        return prune(store, limit)
