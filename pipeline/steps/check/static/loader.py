"""Where the dynamic loader would find each needed library, worked out without running it."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package, follow

_OUTSIDE_SITE = re.compile(r"[^/]+\.data/(scripts|data)/")
_PYTHON_FOLDER = re.compile(r"^/prefix/lib(?:64)?/python3\.(\d+t?)(?=/)")
_SITE = "/prefix/lib/python/site-packages"
ORIGIN = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path)(?=/|$)")


@dataclass(frozen=True)
class Lookup:
    found: str | None
    """Relative to the package's root."""
    tried: tuple[str, ...] = ()


def resolve(package: Package) -> dict[Library, dict[str, Lookup]]:
    """Simulate importing each library that no other one needs. A dependency is found only if every import finds it."""
    loader = _Loader(package)
    needed = {posixpath.basename(name) for library in package.binaries for name in library.needed}
    for library in sorted(package.binaries, key=lambda lib: not needed.isdisjoint(_names(lib))):
        if library not in loader.lookups:
            loader.load(library)
    return {library: loader.lookups[library] for library in package.binaries}


def loaded_by(first: Library, lookups: Mapping[Library, Mapping[str, Lookup]]) -> list[Library]:
    """A binary, and the libraries of its package that are loaded with it."""
    by_path = {library.path: library for library in lookups}
    loaded = [first]
    for library in loaded:
        for lookup in lookups[library].values():
            if (child := by_path.get(lookup.found or "")) and child not in loaded:
                loaded.append(child)
    return loaded


def _installed(name: str, package: Package) -> str:
    """Where pip puts a member, relative to site-packages."""
    if package.kind != "wheel" or not (match := _OUTSIDE_SITE.match(name)):
        return name
    return f"../../../{'bin/' if match[1] == 'scripts' else ''}{name[match.end() :]}"


def _names(library: Library) -> tuple[str, str]:
    return library.name, posixpath.basename(library.soname or library.name)


def _expand(entry: str, library: Library, package: Package) -> str | None:
    """An entry as a path from the package's root. None if it does not depend on where the library is."""
    match = ORIGIN.match(entry.replace("@executable_path", "@loader_path") if library.is_program else entry)
    return (
        (posixpath.dirname(_installed(library.path, package)) or ".") + match.string[match.end() :] if match else None
    )


class _Loader:
    def __init__(self, package: Package) -> None:
        self.package = package
        self.by_path = {library.path: library for library in package.libraries}
        outside = filter(_OUTSIDE_SITE.match, package.members) if package.kind == "wheel" else ()
        self.moved = {self._normalised(_installed(name, package)): name for name in outside}
        self.lookups: dict[Library, dict[str, Lookup]] = {}

    def load(self, first: Library) -> None:
        """Breadth first, as ld.so does: a name that is already loaded is not searched for again."""
        loaded = {first.soname: first.path} if first.soname else {}
        seen = {first}
        # Conda's programs, its Python among them, search the environment's lib folder.
        queue = deque([(first, [f"{self.package.prefix}/lib"] if self.package.prefix else [])])
        while queue:
            library, inherited = queue.popleft()
            own = [folder for entry in library.rpaths if (folder := _expand(entry, library, self.package))]
            searched = list(dict.fromkeys(own + inherited)) if library.shares_rpaths else own
            lookups = self.lookups.setdefault(library, {})
            for name in library.needed:
                lookup = Lookup(loaded[name]) if name in loaded else self._search(name, library, searched)
                if name not in lookups or not lookup.found:
                    lookups[name] = lookup
                if lookup.found and not ORIGIN.match(name):
                    loaded[name] = lookup.found
                if (child := self.by_path.get(lookup.found or "")) and child not in seen:
                    seen.add(child)
                    queue.append((child, searched if library.shares_rpaths else inherited))

    def _search(self, name: str, library: Library, folders: Sequence[str]) -> Lookup:
        candidates = filter(self._can_be_walked, _candidates(name, library, folders, self.package))
        tried = tuple(map(self._normalised, candidates))
        for path in tried:
            if path in self.moved:
                return Lookup(self.moved[path])
            if (member := follow(self.package.members, path)) in self.package.members:
                return Lookup(member)
            if self.package.installed and posixpath.isfile(self.package.root / path):
                return Lookup(posixpath.normpath(path))
        return Lookup(None, tuple(map(posixpath.normpath, tried)))

    def _can_be_walked(self, path: str) -> bool:
        """`a/missing/../lib` leads nowhere. Only the folders inside the wheel's own top-level ones are known."""
        parts = path.split("/")
        for at in (at for at, part in enumerate(parts) if at and part == ".."):
            folder = posixpath.normpath("/".join(parts[:at]))
            is_own = self.package.kind == "wheel" and folder.partition("/")[0] in self.package.folders
            if is_own and folder not in self.package.folders:
                return False
        return True

    def _normalised(self, path: str) -> str:
        """An installed wheel's path may leave site-packages for the environment's bin or lib, and may come back."""
        if self.package.kind != "wheel" or ".." not in path:
            return path
        full, pythons = posixpath.normpath(f"{_SITE}/{path}"), self.package.metadata.pythons
        if (match := _PYTHON_FOLDER.match(full)) and (not pythons or f"3{match[1]}" in pythons):
            full = posixpath.dirname(_SITE) + full[match.end() :]
        return posixpath.relpath(full, _SITE)


def _candidates(name: str, library: Library, folders: Sequence[str], package: Package) -> Iterator[str]:
    if direct := _expand(name, library, package):
        yield direct
    elif name.startswith("@rpath/") or (library.system == "linux" and "/" not in name):
        yield from (f"{folder}/{name.removeprefix('@rpath/')}" for folder in folders)
