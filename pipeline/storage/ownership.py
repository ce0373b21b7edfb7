"""The one place that replaces or removes a file outside a workspace. `./noxw -s lint` keeps other code from doing so.

A file goes only if it is as we wrote it. Any other stays where it is or, if it is in the way, becomes a backup.
What shows that it is ours depends on the place:

- where the user named the place, a note in the cache with the hash of what we wrote there;
- in `.pipeline/out` and `.pipeline/runs`, a list of the folder's files as we left them;
- in the cache, a name that is a hash.
"""

import itertools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.locations import STATE, cache_folder
from pipeline.common.wording import first_few
from pipeline.model.trees import Tree, digest_of, matches
from pipeline.storage.files import (
    file_digest,
    partial_path,
    remove,
    remove_half_written,
    restore_access,
    walk,
    write_atomically,
)
from pipeline.storage.folders import Folder
from pipeline.storage.store import Store

BACKUPS = "backups"
"""The folder in `.pipeline` for the user's files that were in the way. Nothing ever removes them."""
SEAL = ".files"
SCRATCH = ("work", "memory", "bisect", "replay", "slurm")
"""The folders in `.pipeline` that hold workspaces and their notes. All that is in them counts as ours."""
_CACHE_ENTRY = re.compile(
    r"(blobs/H{2}/H{62}|results/H{64}(-H{16}|-failed)?|downloads/H{64}|mirrors/[\w-]*-H{12}|environments/H{20}"
    r"|caches/H{16}/[\w.-]+-H{16}|layers/H{64}"
    r"|remote-ccache/[0-9a-z]{2}/[0-9a-z]{20,80}|ccache/H)(?=/|$)".replace("H", "[0-9a-f]")
)
_CACHE_FOLDERS = (
    "blobs",
    "results",
    "downloads",
    "mirrors",
    "environments",
    "caches",
    "layers",
    "remote-ccache",
    "ccache",
)

_Seal = dict[bytes, tuple[int, int, int]]
"""By path: size, mtime and mode. These survive a move to another disk."""


def write_file(path: Path, data: bytes, *, replaces: bytes | None = None, backups: Path | None = None) -> None:
    """Write a file in a place of the user's, atomically. A link to it stays a link, and its mode is kept.

    `replaces` is old content that needs no backup: the caller has checked it, or has carried it over into `data`.
    `backups` is the folder for a backup, in place of the file's own.
    """
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout.
        path.write_bytes(data)
        return
    with replacing(path, replaces=replaces, backups=backups) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing(path: Path, *, replaces: bytes | None = None, backups: Path | None = None) -> Iterator[Path]:
    """Like `write_file`, for large files. Yields the path to write to."""
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is there already, and is not a file")
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_half_written(path.parent)
    partial = partial_path(path)
    try:
        yield partial
        digest = file_digest(partial)
        if path.exists():
            shutil.copymode(path, partial)
            if path.stat().st_size and file_digest(path) != digest and not _may_go(path, replaces):
                _back_up(path, backups or path.parent)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Without the note, the next write only makes a backup that was not needed.
        write_atomically(_note_of(path), digest.encode() + os.fsencode(path))


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def remove_file(path: Path, *, replaces: bytes | None = None) -> None:
    """Remove a file that `write_file` wrote. If it has changed since, or never was ours, it becomes a backup."""
    if path.is_file() and _may_go(path, replaces):
        path.unlink()
    elif os.path.lexists(path):
        _back_up(path, path.parent)


@contextmanager
def writing_into(folder: Path, *, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Yields an empty folder. Afterwards, also after an error, each file in it is written to `folder` by `replacing`.

    `outdated` are globs of the files that an earlier call may have left.
    """
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield Path(scratch)
        finally:
            names = [name for name, status in walk(Path(scratch)) if stat.S_ISREG(status.st_mode)]
            remove_files(folder, outdated, keep=names)
            for name in names:
                copy_file(Path(scratch, name), folder / name)


def remove_files(folder: Path, globs: Sequence[str], keep: Collection[str] = ()) -> None:
    """Call `remove_file` on each match, and remove the folders that this leaves empty."""
    for path in {file for glob in globs for file in folder.glob(glob)} - {folder / name for name in keep}:
        remove_file(path)
        with suppress(OSError):
            while (path := path.parent) != folder:
                path.rmdir()


def _note_of(path: Path) -> Path:
    """The file in the cache that holds the hash of what we last wrote to this path, and then the path."""
    return cache_folder() / "written" / digest_of(os.fsencode(os.path.realpath(path)))


def _may_go(path: Path, replaces: bytes | None) -> bool:
    if replaces is not None and path.read_bytes() == replaces:
        return True
    with suppress(OSError):
        return _note_of(path).read_bytes().startswith(file_digest(path).encode())
    return False


def _back_up(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(path, backup := _unused(folder / path.name))
    print(f"note: {path} was not as nox-pipeline had left it, so it is kept as {backup}", file=sys.stderr)


def _unused(path: Path) -> Path:
    """NAME.~1~ or the next free number, as with `cp --backup=numbered`."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(folder: Path, names: Collection[str], state: Path) -> None:
    """Move these files of a folder in `.pipeline` to a new folder in its backups."""
    if not names:
        return
    # A replay has a state folder of its own, inside one that is removed.
    state = next((up.parent for up in reversed(state.parents) if up.name in SCRATCH and up.parent.name == STATE), state)
    backup = _unused(state / BACKUPS / "-".join(part.lstrip(".") for part in folder.relative_to(state).parts))
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, backup / name)
    what = first_few(sorted(names), 1)
    print(f"note: moved to {backup} what was added or changed in {folder}: {what}", file=sys.stderr)


def write_results(state: Path, step: str, files: Tree, store: Store, *, first: Tree | None = None) -> None:
    """Make `.pipeline/out/<step>` hold these files and no others. Those in `first` appear before the rest."""
    folder = Folder(state / "out" / step, state / "work" / f"{step}.published", store)
    folder.root.mkdir(parents=True, exist_ok=True)
    if folder.holds(files):
        return
    set_aside(folder.root, folder.not_ours(files), state)
    if first:
        folder.add(first)
    folder.sync(files)


def seal(folder: Path, record: Path | None = None) -> None:
    """List the folder's files as they are now, in the file `record` or else in the folder."""
    (record or folder / SEAL).write_bytes(msgspec.msgpack.encode(_listing(folder)))


def changes_since_sealed(folder: Path, record: Path | None = None) -> dict[str, str]:
    """Each file that was "added", "changed" or "deleted". With no readable seal, all were added."""
    before, now = _read_seal(record or folder / SEAL), _listing(folder)
    return {
        os.fsdecode(name): "deleted" if name not in now else "changed" if name in before else "added"
        for name in before.keys() | now.keys()
        if before.get(name) != now.get(name)
    }


def _not_as_sealed(folder: Path, record: Path | None = None) -> list[str]:
    return [name for name, change in changes_since_sealed(folder, record).items() if change != "deleted"]


def _read_seal(record: Path) -> _Seal:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(record.read_bytes(), type=_Seal)
    return {}


def _listing(folder: Path) -> _Seal:
    found = walk(folder, lambda name: name == SEAL) if folder.is_dir() else ()
    return {os.fsencode(n): (s.st_size, s.st_mtime_ns, s.st_mode) for n, s in found if not stat.S_ISDIR(s.st_mode)}


def remove_sealed(folder: Path, state: Path, *, unsealed: Sequence[str] = ()) -> None:
    """Remove a folder in `.pipeline`. `unsealed` are globs of the files that count as ours if it has no seal."""
    changed = _not_as_sealed(folder)
    if unsealed and not _read_seal(folder / SEAL):
        changed = [name for name in changed if not matches(name, unsealed)]
    set_aside(folder, changed, state)
    remove(folder)


def replace_sealed(folder: Path, new: Path, state: Path) -> None:
    """Move `new` to the place of a folder in `.pipeline`, and seal it."""
    seal(new)
    remove_sealed(folder, state)
    new.rename(folder)


def remove_results(state: Path, target: str, store: Store) -> None:
    """Remove from `.pipeline/out` what steps left there for one target, or for all if `target` is empty."""
    work, out = state / "work", state / "out"
    for record in [record for level in ("", "*/") for record in (work / target).glob(f"{level}*.published")]:
        if (out / (step := str(record.relative_to(work).with_suffix("")))).is_dir():
            write_results(state, step, {}, store)
    for record in list((out / target).glob(f"*/{SEAL}" if target else f"*/*/{SEAL}")):
        remove_sealed(record.parent, state)
    for folder in [*(out / target).glob("*/*/"), *(out / target).glob("*/"), out / target]:
        with suppress(OSError):
            folder.rmdir()


def remove_scratch(state: Path, folder: Path) -> None:
    """Remove what is at or below one of SCRATCH. If we are killed, no step finds half of its build folder."""
    assert folder.relative_to(state).parts[0] in SCRATCH
    for level in ("", "*/", "*/*/"):
        rescue_source_edits(state, folder, level)
    remove(trash := folder.with_name(".removing"))
    if os.path.lexists(folder):
        remove(folder.rename(trash))


@contextmanager
def edits_set_aside(folder: Path, state: Path, is_wanted: Callable[[str], bool]) -> Iterator[None]:
    """Afterwards, set aside each wanted file of a workspace that is new or has changed."""
    before = _listing(folder)
    try:
        yield
    finally:
        edited = [os.fsdecode(name) for name, mark in _listing(folder).items() if before.get(name) != mark]
        set_aside(folder, [name for name in edited if is_wanted(name)], state)


def sources_seal(workspace: Path) -> Path:
    """This file exists while the user may have edits in the workspace's copies of the sources."""
    return workspace / "sources.files"


def drop_sources_seal(workspace: Path) -> None:
    sources_seal(workspace).unlink()


def rescue_source_edits(state: Path, folder: Path, pattern: str) -> None:
    """Set aside the edits in the workspaces `folder/pattern`, if a killed `pipeline develop` left any."""
    for record in list(folder.glob(str(sources_seal(Path(pattern))))):
        sources = record.parent / "root/sources"
        set_aside(sources, _not_as_sealed(sources, record), state)
        drop_sources_seal(record.parent)


def cache_entries(cache: Path) -> Counter[str]:
    """The size of each entry, by its path in the cache folder. Other files there are not ours to count or remove."""
    sizes = Counter[str]()
    restore_access(cache / "caches")  # Steps write there.
    for kind in (kind for kind in _CACHE_FOLDERS if (cache / kind).is_dir()):
        for name, status in walk(cache / kind):
            if entry := _CACHE_ENTRY.match(f"{kind}/{name}"):
                sizes[entry[0]] += status.st_size
    return sizes


def remove_cache_entry(cache: Path, entry: str) -> None:
    assert _CACHE_ENTRY.fullmatch(entry)
    remove(cache / entry)


def step_caches_of(cache: Path, checkout: Path) -> Path:
    """The folder with the `caches` of that checkout's steps."""
    return cache / "caches" / digest_of(os.fsencode(checkout.resolve()))[:16]


def step_caches(cache: Path, checkout: Path) -> list[str]:
    """The entries in that folder."""
    restore_access(folder := step_caches_of(cache, checkout))
    return list(filter(_CACHE_ENTRY.fullmatch, (str(each.relative_to(cache)) for each in folder.glob("*"))))


def drop_unneeded_notes(cache: Path) -> None:
    """Those about files that no longer exist."""
    for note in cache.glob(f"written/{'[0-9a-f]' * 64}"):
        if not os.path.exists(note.read_bytes()[64:]):
            remove(note)
