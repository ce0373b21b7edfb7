"""What a step wrote into its copy of a source or deleted there, and passing that on to the steps that need it."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.ordering import needs_first
from pipeline.execution.state import Run
from pipeline.model.ids import StepId
from pipeline.model.plan import Job
from pipeline.model.trees import Tree
from pipeline.storage.files import remove, walk
from pipeline.storage.folders import stamp


def inherited(run: Run, job: Job, source: str) -> tuple[Tree, tuple[str, ...]]:
    """The files that the job's needs wrote and the paths that they deleted. A step's change wins over its needs'."""
    written: Tree = {}
    deleted: set[str] = set()
    for step in _earlier_steps(run, job, source):
        result = run.outputs.results[step]
        for path in result.deleted.get(source, ()):
            written.pop(path, None)
            deleted.add(path)
        for path, entry in result.generated.get(source, {}).items():
            for parent in _parents(path):
                written.pop(parent, None)
            written[path] = entry
    return written, tuple(sorted(deleted - written.keys()))


def refuse_conflicts(run: Run, job: Job, source: str) -> None:
    """If two needed steps changed the same file, neither knowing of the other, one change would be lost."""
    last: dict[str, tuple[StepId, object]] = {}
    for step in _earlier_steps(run, job, source):
        result = run.outputs.results[step]
        changes = {**dict.fromkeys(result.deleted.get(source, ())), **result.generated.get(source, {})}
        changes = {p: entry for p, entry in changes.items() if not {"__pycache__", ".pytest_cache"} & {*p.split("/")}}
        lost = {last[p][0]: p for p, entry in changes.items() if p in last and last[p][1] != entry}
        if lost and (unaware := lost.keys() - set(_earlier_steps(run, run.jobs[step], source))):
            other = min(unaware, key=str)
            advice = f"Make one need the other, or leave {source} out of the `sources` of {job.name}."
            raise ConfigError(f"{other} and {step} both changed {source}/{lost[other]}. {advice}")
        last |= {path: (step, entry) for path, entry in changes.items()}


def _earlier_steps(run: Run, job: Job, source: str) -> list[StepId]:
    """Those through which the source reaches the job, each after its own needs."""
    jobs = run.jobs

    def needs_of(reader: Job) -> Iterator[StepId]:
        for need in reader.needed_ids:
            # Each target has its own copy, so a job that runs once could take the changes of only one.
            if source in jobs[need].sources and (jobs[need].once or not reader.once):
                yield need

    return needs_first(needs_of(job), lambda step: needs_of(jobs[step]))


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def delete(root: Path, paths: Iterable[str]) -> None:
    """Delete the paths, and the folders that this leaves empty. No link is followed.

    A folder with files in it stays: it has taken the place of a deleted file or of an empty folder.
    """
    real_root = root.resolve()
    for path in paths:
        folder = (real_root / path).parent
        if folder.is_dir() and folder.resolve() == folder:
            if posixpath.basename(path) == ".git" or not _holds_files(real_root / path):
                remove(real_root / path)
            with suppress(OSError):
                for parent in _parents(path):
                    os.rmdir(real_root / parent)


def _holds_files(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir() and any(path.iterdir())


class Watch:
    """Notes a source's files before a step starts, to compare them with those that it leaves."""

    def __init__(self, root: Path, repositories: Iterable[str], skip: Callable[[str], bool]) -> None:
        """`repositories` are the folders with a `.git`. Of that, only its deletion counts."""
        self._root, self._skip = root, skip
        self._git_folders = [posixpath.join(folder, ".git") for folder in repositories]
        self._before = {path: _mark(status) for path, status in self._walk()}

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        return walk(self._root, lambda path: self._skip(path) or posixpath.basename(path) == ".git")

    def changes(self, is_kept: Callable[[str], bool]) -> tuple[dict[str, os.stat_result], tuple[str, ...]]:
        """What was written or moved, and what was deleted. A kept folder also holds what earlier runs wrote."""
        written, gone = {}, set(self._before)
        for path, status in self._walk():  # One at a time, since the statuses of a large upstream take 100 MB.
            gone.discard(path)
            if is_kept(path) or self._before.get(path) != _mark(status):
                written[path] = status
        gone.update(path for path in self._git_folders if not os.path.lexists(self._root / path))
        return written, tuple(sorted(gone))


def _mark(status: os.stat_result) -> object:
    """A file that came with a moved folder keeps its times, so a file counts as unchanged only at the same path."""
    return "empty folder" if stat.S_ISDIR(status.st_mode) else hash(stamp(status))
