"""--export-cache: a new cache folder with only those parts of a run that are shown to be public."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import CACHE_MARKER
from pipeline.execution.preparing import wheelhouse
from pipeline.execution.recording.privacy import Privacy
from pipeline.execution.state import Run
from pipeline.model.record import StepRecord
from pipeline.sources.mirrors import mirror_name
from pipeline.storage.files import walk
from pipeline.storage.results import Results, read_result
from pipeline.storage.store import Store

_PUBLIC_COMPILES = "public-ccache.json"
"""The list of an exported cache's ccache files. They stay public when a later run uses that cache as its own."""


def check_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"--export-cache: {folder} is not empty. Name a new or an empty folder.")


def export(run: Run, steps: Sequence[StepRecord], began: tuple[float, float], log: Callable[[str], None]) -> None:
    """`began` is the earliest and the latest time of day from which the steps' `started` may count."""
    assert run.flags.export_cache
    privacy, target = Privacy(run), Store(run.flags.export_cache)
    target.write(target.folder / CACHE_MARKER, b"")

    def is_public(what: object, why_not: str | None) -> bool:
        if why_not:
            log(f"not in the exported cache: {what}, because {why_not}")
        return not why_not

    sources = run.resolved_sources.values()
    for url in dict.fromkeys(repository.url for source in sources for repository in source.repositories):
        if is_public(mirror := f"mirrors/{mirror_name(url)}", privacy.of_repository(url)):
            _add((f"{mirror}/{path}" for path, _ in walk(run.store.folder / mirror)), run.store, target)
    for name in run.outputs.downloads:
        if is_public(f"the download {name}", privacy.of_download(name)):
            _add([f"downloads/{run.plan.downloads[name].sha256.lower()}/file"], run.store, target)

    jobs = {job.id for job in run.plan.jobs if job.id not in run.imported}
    reached = [step for step in steps if step.id in jobs and step.key]
    public = [step for step in reached if is_public(step.id, privacy.of_step(step.id))]
    for key in filter(None, [*(step.key for step in public), *_wheelhouse_keys(run, public)]):
        if (result := run.cache.get(key)) and not run.outgoing.why_not_shared(result):
            _add(
                (os.path.relpath(run.store.path(blob), run.store.folder) for blob in result.blobs()), run.store, target
            )
            Results(target).put(key, run.outgoing.masked(result))

    # A step that is given a secret has a compiler cache of its own.
    apart = {job.id for job in run.plan.jobs if any(map(os.environ.get, (*job.step.secrets, *job.step.secret_files)))}
    private = [step for step in reached if step not in public and step.id not in apart]
    compiles = _public_compiles(run, _periods(public, began), _periods(private, began))
    _add((f"ccache/{path}" for path in compiles), run.store, target)
    target.write(target.folder / _PUBLIC_COMPILES, msgspec.json.encode(compiles))


def _wheelhouse_keys(run: Run, steps: Sequence[StepRecord]) -> list[str]:
    """Those of the cached dependencies and build requirements that hold only what these steps installed."""
    pins = {pin for step in steps for pin in run.outputs.used[step.id].wheel_pins}
    used = [files for files in run.wheelhouses.values() if steps and {*wheelhouse.pins_of(run, files)} <= pins]
    return [path.name for path in run.cache.folder.glob("*") if (found := read_result(path)) and found.files in used]


def _periods(steps: Sequence[StepRecord], began: tuple[float, float]) -> list[tuple[float, float]]:
    return [(began[0] + s.started, began[1] + s.started + s.seconds) for s in steps if s.status != "cached"]


def _public_compiles(run: Run, public: list[tuple[float, float]], private: list[tuple[float, float]]) -> list[str]:
    """Steps share the compiler cache. ccache sets a file's time as it writes or uses it, which tells whose it is."""
    known: set[str] = set()
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode((run.store.folder / _PUBLIC_COMPILES).read_bytes(), type=set[str])

    def is_public(path: str, time: float) -> bool:
        if any(start <= time <= end for start, end in private):
            return False
        is_new = path not in known and any(start <= time <= end for start, end in public)
        return path in known or (is_new and not run.outgoing.holds_secret(folder / path))

    files = walk(folder) if (folder := run.store.folder / "ccache").is_dir() else ()
    return sorted(path for path, status in files if stat.S_ISREG(status.st_mode) and is_public(path, status.st_mtime))


def _add(paths: Iterable[str], source: Store, target: Store) -> None:
    """As hard links, which take no room: nothing in a cache is changed in place. Each keeps its time of last use."""
    for old, new in ((source.folder / path, target.folder / path) for path in paths):
        (new if old.is_dir() else new.parent).mkdir(parents=True, exist_ok=True)
        if not new.exists():
            try:
                os.link(old, new)
            except OSError:  # It is on another file system.
                with old.open("rb") as content, new.open("xb") as copy:
                    shutil.copyfileobj(content, copy)
                shutil.copystat(old, new)
