"""Carrying all of a source's series to the new commit, in a copy of its patch folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import WorkFailed
from pipeline.model.plan import Patch, SourcePlan
from pipeline.model.trees import digest_of
from pipeline.sources import editing
from pipeline.sources.carrying import Carried, carry
from pipeline.sources.conflicts import Unresolved
from pipeline.sources.series import is_patch, read_series, write_series
from pipeline.storage.files import walk
from pipeline.storage.ownership import remove_file, write_file
from pipeline.storage.store import Store
from pipeline.update.changes import Changes, read
from pipeline.update.checkout import Checkout


@dataclass
class Conflict(Exception):
    """The edit checkout has stopped at a patch."""

    patch: str
    folders: list[str]
    """Those of the series that the checkout has."""
    advice: str


class PatchFolders:
    def __init__(self, root: Path, series: Sequence[list[str]], scratch: Path, store: Store) -> None:
        """`series` are the distinct lists of folders. The copy is made below `scratch`."""
        self._series, self._scratch, self._store = series, scratch, store
        self._copy = scratch / root.relative_to(root.anchor)  # A `series` file may name a patch outside the project.
        self._folders = list(dict.fromkeys(folder for folders in series for folder in folders))
        self._originals = {name: (root / name).read_bytes() for name in _files_in(root, self._folders, store)}
        self.notes: list[str] = []
        """What happened to each patch that did more than move."""

    def patches(self, folders: Sequence[str]) -> tuple[Patch, ...]:
        return tuple(patch for folder in folders for patch in read_series(self._copy, folder, self._store))

    def carry(self, new: SourcePlan, changed: Sequence[str] | None, checkout: Checkout) -> None:
        """`changed` are the paths in which the upstream differs from the old pin, if that is known."""
        originals = digest_of(self._originals)
        for folder in ("", *self._folders):
            (self._copy / folder).mkdir(parents=True, exist_ok=True)
        for name, content in (checkout.earlier_files(new.commit, originals) or self._originals).items():
            write_file(self._copy / name, content)
        if checkout.has_work:
            self._take(checkout)
        outdated: dict[str, Carried] = {}
        for folders in self._series:
            source = replace(new, patches=self.patches(folders))
            carried = carry(source, self._store)
            if any(each.outcome == "conflict" for each in carried):
                checkout.open(source, folders, originals, self._files())
                self._take(checkout)  # git's own merge may succeed where ours did not.
                carried = carry(replace(new, patches=self.patches(folders)), self._store)
            for each in carried:
                if each.outcome == "merged" or (each.outcome == "applied" and _touches(each, changed)):
                    outdated.setdefault(each.patch.name, each)
        # Only now, so that the checkout is made from the same files whenever the command runs.
        for name, each in outdated.items():
            if read(self._copy / name) == (old := self._store.read(each.patch.digest)):
                write_file(self._copy / name, each.rewritten(self._store), replaces=old)
                if each.outcome == "merged":
                    self.notes.append(f"merged {name}")
        for folder in self._folders:  # A rewritten patch loses its -p option.
            write_series(self._copy / folder, [os.path.relpath(p.name, folder) for p in self.patches([folder])])

    def _take(self, checkout: Checkout) -> None:
        try:
            self.notes += checkout.take(self._copy)
        except Unresolved as error:
            folders = editing.read_state(editing.open_checkout(checkout.folder)).folders
            raise Conflict(error.patch, folders, str(error)) from None

    def drop_what_the_upstream_has(self, new: SourcePlan) -> None:
        """Also checks that each series applies as it is now: a folder may have been rewritten for another one."""
        needed, evidence = set(), {}
        for folders in self._series:
            for each in carry(replace(new, patches=self.patches(folders)), self._store):
                if each.outcome == "contained":
                    evidence[each.patch] = each.detail
                elif each.outcome == "applied":
                    needed.add(each.patch.name)
                else:
                    raise WorkFailed(
                        f"{each.patch.name} does not apply in the series {', '.join(folders)} after it was carried: "
                        f"{each.detail}. If several series need it in different forms, give each a copy."
                    )
        order = {folder: self.patches([folder]) for folder in self._folders}
        for patch in (patch for patch in evidence if patch.name not in needed):
            remove_file(self._copy / patch.name, replaces=self._store.read(patch.digest))
            self.notes.append(f"dropped {patch.name}, which the upstream has: {evidence[patch]}")
        for folder, patches in order.items():
            write_series(self._copy / folder, [os.path.relpath(p.name, folder) for p in patches if p.name in needed])

    def _files(self) -> dict[str, bytes]:
        files = (self._scratch / name for name, _ in walk(self._scratch))
        return {os.path.relpath(file, self._copy): file.read_bytes() for file in files if file.is_file()}

    def changes(self, root: Path) -> Changes:
        changes, files = Changes(), self._files()
        for name in sorted(self._originals.keys() | files.keys()):
            changes.put(name, self._originals.get(name), files.get(name))
        gone = {root / name for name in self._originals.keys() - files.keys()}
        for folder in self._folders:
            if (own := set((root / folder).iterdir())) and own <= gone and not any((self._copy / folder).iterdir()):
                changes.put(f"{folder}/.gitkeep", None, b"")  # git does not keep an empty folder.
        return changes


def _files_in(root: Path, folders: Sequence[str], store: Store) -> Iterator[str]:
    for folder in folders:
        yield from (patch.name for patch in read_series(root, folder, store))
        own = (file.name for file in (root / folder).iterdir() if is_patch(file) or file.name == "series")
        yield from (os.path.normpath(f"{folder}/{name}") for name in own)


def _touches(carried: Carried, changed: Sequence[str] | None) -> bool:
    """Such a patch is rewritten even if it applies, so that it names the lines and the version that it is for."""
    if not carried.diff or changed is None:
        return bool(carried.diff)
    paths = {str(each) for path in map(Path, carried.paths) for each in (path, *path.parents)}
    return not paths.isdisjoint(changed)
