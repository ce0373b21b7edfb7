"""`pipeline clean`: remove results and build folders, and on request images and the cache."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.cli.du import project_roots
from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.locations import STATE, cache_folder
from pipeline.model.config.decode import parse_size
from pipeline.model.flags import add_project_flag
from pipeline.planning.choosing import targets_named
from pipeline.planning.loading import find
from pipeline.storage import ownership
from pipeline.storage.files import walk
from pipeline.storage.locks import locked_if_free
from pipeline.storage.projects import Projects
from pipeline.storage.pruning import prune
from pipeline.storage.run_folders import remove_all_runs
from pipeline.storage.store import Store
from pipeline.storage.workspaces import Workspaces


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="default: all of them, and the run records")
    add("--cache", action="store_true", help="also empty the cache, which all projects share")
    add("--images", action="store_true", help="also remove the images that no other project has used")
    add("--all-projects", action="store_true", help="clean every project that `pipeline du` lists")
    add("--max-size", type=parse_size, metavar="SIZE", help="only shrink the cache to this size")
    add_project_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    store, freed = Store(cache_folder()), 0
    flag = "--all-projects" if arguments.all_projects else "--images" if arguments.images else None
    if flag and (arguments.targets or arguments.max_size is not None):
        raise ConfigError(f"{flag} cannot be used with {'a TARGET' if arguments.targets else '--max-size'}")
    if arguments.max_size is None:
        project = None if arguments.all_projects else find(arguments.config)
        targets = targets_named("", arguments.targets, project.config) if project and arguments.targets else []
        for root in [project.root] if project else project_roots(store, arguments.config):
            freed += _clean_project(root / STATE, targets, store)
        if arguments.images:
            freed += _clean_images(store, project.root if project else None)
    if arguments.cache or arguments.max_size is not None:
        with _idle(store):
            freed += prune(store, arguments.max_size or 0)
    print(f"Freed {freed / 1e6:.1f} MB")
    return 0


def _clean_project(state: Path, targets: list[str], store: Store) -> int:
    """Returns the bytes freed. A checkout made by `patches edit` stays, and so do the backups."""
    if not state.is_dir():
        return 0
    with ExitStack() as stack:
        # A bisection and a replay have locks of their own.
        own_locks = [] if targets else [lock for lock in state.glob("locks/*") if not lock.name.startswith(".")]
        locks = [Workspaces(state).lock_if_idle(targets), *map(locked_if_free, own_locks)]
        if not all(map(stack.enter_context, locks)):
            where = "this checkout" if Path.cwd().is_relative_to(state.parent) else state.parent
            raise MachineError(f"a run is active in {where}. Try again when it has ended.")
        scratch = [state / "work" / name for name in targets] or [state / name for name in ownership.SCRATCH]
        others = [state / name for name in ("out", "runs", ownership.BACKUPS)]
        caches = [] if targets else ownership.step_caches(store.folder, state.parent)
        before = _size([*others, *scratch, *(store.folder / entry for entry in caches)])
        for entry in caches:
            ownership.remove_cache_entry(store.folder, entry)
        for target in targets or [""]:
            ownership.remove_results(state, target, store)
        if not targets:
            remove_all_runs(state)
        for folder in scratch:
            ownership.remove_scratch(state, folder)
        return before - _size(others)


def _size(folders: list[Path]) -> int:
    """Without the files that are links to the cache."""
    return sum(s.st_size for folder in folders if folder.is_dir() for _, s in walk(folder) if s.st_nlink == 1)


def _clean_images(store: Store, root: Path | None) -> int:
    """Those that only this project has used, or else all of ours. Returns the bytes freed."""
    from pipeline.runtimes.docker.engine import connect
    from pipeline.runtimes.docker.own_images import OwnImages

    images, projects = OwnImages(connect()), Projects(store)
    with _idle(store):
        tags = set(images.tags)
        if root:
            tags &= {tag for each in projects.all() if each.root == root for tag in each.images}
            tags -= {tag for each in projects.all() if each.root != root and each.root.exists() for tag in each.images}
        before = images.size(images.tags)
        for tag in sorted(tags):
            if images.remove(tag):
                projects.forget_image(tag)
            else:
                print(f"Kept {tag}: a container uses it")
    return before - images.size(images.tags)


@contextmanager
def _idle(store: Store) -> Iterator[None]:
    with store.lock_if_idle() as idle:
        if not idle:
            raise MachineError("a run is using the cache. Try again when it has ended.")
        yield
