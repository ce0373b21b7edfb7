"""A package of any kind, as the checks see it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pipeline.steps.check.formats.base import Library

MAX_BYTES = 32 << 30
MAX_MEMBERS = 500_000
HEAD = 1 << 16
"""How many bytes are read to identify a file. The first slice of a universal Mach-O file starts within them."""

LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dylib)$")
_VENDORED = re.compile(r"(^|/)[^/]*\.(libs|dylibs)/")
_CONDA_BASICS = re.compile(r"python(-abi)?|lib(gcc|stdcxx)(-ng)?|-.*")
"""Normalised. The last are the virtual packages, such as __glibc."""
_MOST_LINKS = 40
_MODULE_FILE = re.compile(r"(\w+)(\.cpython-[^.]+|\.abi3t?)?\.so")
_LONGEST_TEXT = 16 << 20

Kind = Literal["wheel", "archive", "folder", "library"]


class Member(NamedTuple):
    size: int = 0
    file: Path | None = None
    """Where it can be read. Most members of an archive are not unpacked."""
    link: str | None = None


@dataclass
class Metadata:
    """What a package says about itself."""

    name: str = ""
    platforms: tuple[str, ...] = ()
    """Wheel platform tags. A conda package's subdir is spelt as one."""
    pythons: tuple[str, ...] = ()
    """The CPython builds that it is for, such as `311` or `313t`. Empty if it is for many."""
    any_python: bool = False
    """It claims to work on many versions, as abi3 and py3 wheels do."""
    minimum_python: str | None = None
    requires: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Its declared dependencies by normalised name, each with the extras that it asks for."""
    requires_dist: tuple[str, ...] = ()
    """A wheel's requirements as it spells them."""
    conda: bool = False

    def conda_only(self) -> list[str]:
        """The dependencies that no ordinary image has."""
        return [name for name in self.requires if self.conda and not _CONDA_BASICS.fullmatch(name)]


@dataclass(eq=False)
class Package:
    path: Path
    kind: Kind
    root: Path
    """The folder that members' names are relative to."""
    members: dict[str, Member]
    metadata: Metadata = field(default_factory=Metadata)
    libraries: list[Library] = field(default_factory=list)
    programs: list[Library] = field(default_factory=list)
    in_purelib: set[str] = field(default_factory=set)
    """The members that a wheel keeps in its .data/purelib folder."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The error for each member that should be a library or a program but cannot be read."""
    installed: bool = False
    """Whether it is checked where it is installed, so that the loader would find the files around it."""
    prefix: str | None = None
    """The conda environment that it belongs in, relative to the root."""

    @property
    def binaries(self) -> list[Library]:
        return [*self.libraries, *self.programs]

    @cached_property
    def binary_names(self) -> set[str]:
        """Their file names and sonames."""
        return {name for binary in self.binaries for name in (binary.name, binary.soname) if name}

    @cached_property
    def extensions(self) -> list[Library]:
        """The libraries that Python can import, because they have the entry point that their name calls for."""
        return [library for library in self.libraries if _is_extension(library)]

    @cached_property
    def python_sources(self) -> dict[str, str]:
        """Slow: a wheel is opened again, since few checks ever ask."""
        names = [name for name in self.members if name.endswith(".py")]
        if self.kind != "wheel":
            return {name: self.text(name) for name in names}
        import zipfile

        with zipfile.ZipFile(self.path) as wheel:
            entries = (e for e in wheel.infolist() if e.filename.endswith(".py") and e.file_size < _LONGEST_TEXT)
            return {entry.filename: wheel.read(entry).decode(errors="replace") for entry in entries}

    @property
    def system(self) -> str | None:
        systems = [library.system for library in self.libraries or self.programs]
        return max(sorted(set(systems)), key=systems.count, default=None)

    @property
    def machine(self) -> str | None:
        """The machine that most of its libraries are for."""
        machines = [machine for library in self.libraries or self.programs for machine in library.machines]
        return max(dict.fromkeys(machines), key=machines.count, default=None)

    @cached_property
    def folders(self) -> set[str]:
        parts = {tuple(name.split("/")[:-1]) for name in self.members}
        return {"/".join(path[: end + 1]) for path in parts for end in range(len(path))}

    def own_libraries(self) -> list[Library]:
        """Without those that auditwheel or delocate copied in."""
        return [library for library in self.libraries if not _VENDORED.search(library.path)]

    def text(self, name: str) -> str:
        file = self.members[name].file
        if file is None:
            return ""
        with open(file, encoding="utf-8-sig", errors="replace") as opened:
            return opened.read(_LONGEST_TEXT)


def _is_extension(library: Library) -> bool:
    if not (match := _MODULE_FILE.fullmatch(library.name)):
        return False
    name = library.path.split("/")[-2:][0] if match[1] == "__init__" else match[1]
    return library.holds_name(f"PyInit_{name}") or library.holds_name(f"PyModExport_{name}")


def is_cmake_config(name: str) -> bool:
    return name.endswith(".cmake") and bool(re.search(r"(config|targets)[^/]*$", name, re.IGNORECASE))


def follow(members: Mapping[str, Member], path: str) -> str | None:
    """The name that a path leads to, which need not exist. None if it leaves the package or loops."""
    done: list[str] = []
    pending, links = path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            if not done:
                return None
            done.pop()
        elif part not in ("", "."):
            member = members.get("/".join((*done, part)))
            if member is None or member.link is None:
                done.append(part)
            elif member.link.startswith("/") or (links := links + 1) > _MOST_LINKS:
                return None
            else:
                pending += member.link.split("/")[::-1]
    return "/".join(done)
