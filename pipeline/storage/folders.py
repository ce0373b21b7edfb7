"""Reads a folder into the store as a Tree, and updates a folder to match a Tree."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import file_digest, real_folder, remove, walk, write_atomically
from pipeline.storage.store import VERIFIED_MTIME, DamagedBlob, Store

Stamp = tuple[int, int, int, int]
_SETTLED_NS = 2 * 10**9
"""A newer file could change again without changing its timestamps, so its stamp is not trusted yet."""


def stamp(status: os.stat_result) -> Stamp:
    """A value that changes whenever the file does. It includes ctime, which no program can set."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def fingerprint(path: Path, skip: Callable[[str], bool] = lambda path: False) -> str:
    """Changes whenever anything at or below the path does. Reads no content."""
    if not path.is_dir():
        return digest_of(stamp(path.stat()) if path.exists() else None)
    files = (item for item in walk(path, skip) if not stat.S_ISDIR(item[1].st_mode))
    return digest_of(sorted((os.fsencode(name), stamp(status)) for name, status in files))


def content_digest(path: Path, memory: Path) -> str:
    """A hash of a file's or folder's names and content. `memory` spares reading the files that did not change."""
    known: dict[Stamp, str] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(memory.read_bytes(), type=dict[Stamp, str])
    listing, now, settled = [], {}, time.time_ns() - _SETTLED_NS
    for name, status in walk(path) if path.is_dir() else [("", path.stat())]:
        content = os.readlink(path / name) if stat.S_ISLNK(status.st_mode) else ""
        if stat.S_ISREG(status.st_mode) and os.access(path / name, os.R_OK):
            content = known.get(stamp(status)) or file_digest(path / name)
            if status.st_ctime_ns < settled:
                now[stamp(status)] = content
        listing.append((os.fsencode(name), stat.S_IFMT(status.st_mode) | status.st_mode & 0o100, os.fsencode(content)))
    if now != known:
        write_atomically(memory, msgspec.msgpack.encode(now))
    return digest_of(sorted(listing))


def _is_linked(status: os.stat_result) -> bool:
    return status.st_nlink > 1 and status.st_mtime_ns == VERIFIED_MTIME


def _is_unchanged(known: tuple[Entry, Stamp], entry: Entry, status: os.stat_result) -> bool:
    """A file that is linked to the store gets a new ctime whenever another link to it comes or goes."""
    was, (size, mtime, ctime, inode) = known
    return was == entry and stamp(status) == (size, mtime, status.st_ctime_ns if _is_linked(status) else ctime, inode)


class Folder:
    """A folder, and a cache of each file's stamp and digest, so that unchanged files are not read or written again."""

    def __init__(self, root: Path, stamp_file: Path, store: Store) -> None:
        self.root = root
        self._stamp_file = stamp_file
        self._store = store
        try:
            self.known = msgspec.msgpack.decode(stamp_file.read_bytes(), type=dict[str, tuple[Entry, Stamp]])
        except (OSError, msgspec.DecodeError):
            self.known = {}

    def read(self, found: Iterable[tuple[str, os.stat_result]]) -> Tree:
        """Put the given files into the store. Only those with a new stamp are read."""
        tree: Tree = {}
        known: dict[str, tuple[Entry, Stamp]] = {}
        settled = time.time_ns() - _SETTLED_NS
        for path, status in found:
            entry, seen = self.known.get(path, (None, None))
            if entry is None or seen != stamp(status) or (entry.is_file and not self._store.has(entry.value)):
                entry = self._entry(path, status, self._store.add_file)
            if entry is not None:
                tree[path] = entry
                if status.st_ctime_ns < settled:
                    known[path] = entry, stamp(status)
        self._save_stamps(known)
        return tree

    def _entry(self, path: str, status: os.stat_result, digest: Callable[[str], str]) -> Entry | None:
        full = f"{self.root}/{path}"
        if not path.isascii() and path != path.encode(errors="replace").decode():
            raise ConfigError(f"the name of {full!a} is not UTF-8. Rename the file, or let git ignore it.")
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", os.readlink(full))
        if stat.S_ISREG(status.st_mode):
            return Entry("exec" if status.st_mode & stat.S_IXUSR else "file", digest(full))
        return Entry("dir") if stat.S_ISDIR(status.st_mode) else None

    def sync(
        self,
        tree: Tree,
        spare: Callable[[str], bool] = lambda path: False,
        *,
        link: bool = False,
        mtime: int | None = None,
    ) -> None:
        """Make the folder match the tree. Other files are deleted, unless `spare` returns true for their path.

        A file that is already right keeps its timestamp. Any other gets the present time, also when its content goes
        back to an older one, so that make and Ninja rebuild exactly what changed. With `mtime`, all files and
        folders get that time instead.

        With `link`, large files become hard links into the store instead, and have an old time. That is only for a
        folder which is mounted read-only.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        for path, _ in list(walk(self.root, spare)):
            if path not in tree:
                remove(self.root / path)
                self._drop_empty_parents(path)
        self.add(tree, link=link, mtime=mtime)

    def add(self, tree: Tree, *, link: bool = False, mtime: int | None = None) -> None:
        """Write the tree's files, and leave all other files alone."""
        known: dict[str, tuple[Entry, Stamp]] = {}
        folders: set[str] = set()
        for path, entry in sorted(tree.items(), key=lambda item: item[1].kind == "link"):
            full, status = f"{self.root}/{path}", None
            if entry.kind == "link" or (parent := os.path.dirname(path)) not in folders:
                real_folder(self.root, parent := os.path.dirname(path))
                folders.add(parent)
            with suppress(OSError):
                status = os.lstat(full) if path in self.known else None
            if status is None or not _is_unchanged(self.known[path], entry, status):
                self._write(path, entry, link)
                status = os.lstat(full)
            if mtime is not None and status.st_mtime_ns != mtime and not _is_linked(status):
                os.utime(full, ns=(mtime, mtime), follow_symlinks=False)
                status = os.lstat(full)
            known[path] = entry, stamp(status)
        self._save_stamps(known)
        if mtime is not None:
            for folder in {each for parent in map(Path, folders) for each in (parent, *parent.parents)}:
                if not any(str(each) in tree for each in (folder, *folder.parents)):  # That could be a link.
                    os.utime(self.root / folder, ns=(mtime, mtime))

    def _write(self, path: str, entry: Entry, link: bool) -> None:
        target = self.root / path
        if entry.kind == "dir":
            real_folder(self.root, path)
            return
        remove(target)
        if entry.kind == "link":
            target.symlink_to(entry.value)
            return
        mode = 0o755 if entry.kind == "exec" else 0o644
        if link and self._store.link(entry.value, target, mode):
            return
        try:
            with target.open("xb") as file:
                self._store.copy(entry.value, file)
                os.fchmod(file.fileno(), mode)
        except (DamagedBlob, OSError):
            remove(target)
            raise

    def _drop_empty_parents(self, path: str) -> None:
        with suppress(OSError):
            while path := os.path.dirname(path):
                os.rmdir(self.root / path)

    def holds(self, tree: Tree) -> bool:
        """Whether the stamps alone show that the folder matches the tree."""
        found = {path: (tree.get(path), stamp(status)) for path, status in walk(self.root)}
        return found == self.known and len(found) == len(tree)

    def not_ours(self, tree: Tree) -> list[str]:
        """The files that are neither as the last `sync` left them, nor as the tree has them."""
        changed = (path for path, change in self.changes(lambda path: False).items() if change != "deleted")
        return [
            path
            for path in changed
            if path not in tree or tree[path] != self._entry(path, os.lstat(self.root / path), file_digest)
        ]

    def changes(self, spare: Callable[[str], bool]) -> dict[str, str]:
        """Each path that was "added", "changed" or "deleted" since the last `sync` or `add`."""
        changes = {path: "deleted" for path, (entry, _) in self.known.items() if not spare(path) and entry.value}
        for path, status in walk(self.root, spare):
            changes.pop(path, None)
            entry, seen = self.known.get(path, (None, None))
            if entry is None and not stat.S_ISDIR(status.st_mode):
                changes[path] = "added"
            elif entry is not None and seen != stamp(status) and entry != self._entry(path, status, file_digest):
                changes[path] = "changed"
        return changes

    def _save_stamps(self, known: dict[str, tuple[Entry, Stamp]]) -> None:
        if known != self.known:
            write_atomically(self._stamp_file, msgspec.msgpack.encode(known))
        self.known = known
