"""The model of a shared library or program, and bounds-checked reading of binary data."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from pipeline.agent.compile_description import code_digest

Data = bytes | mmap.mmap
System = Literal["linux", "macos"]

_LONGEST_NAME = 1 << 16
_CHUNK = 4 << 20


class Malformed(Exception):
    """The file is truncated or corrupt. The message is printed after the file's name."""


class Span(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Import(NamedTuple):
    name: str
    is_weak: bool
    version: str | None = None
    source: str | None = None
    """The needed library that had it at link time, where the file records that."""


class Symbols(NamedTuple):
    """What the dynamic loader sees, with names as C spells them."""

    imports: list[Import]
    exports: set[bytes]


@dataclass(eq=False)
class Library:
    """A shared library or a program."""

    path: str
    """Within its package."""
    file: Path
    system: System
    machines: list[str] = field(default_factory=list)
    loadable: bool = True
    is_program: bool = False
    interpreter: str | None = None
    """The dynamic loader that a program names."""
    refusals: list[str] = field(default_factory=list)
    """Why a loader would refuse it, as far as its headers tell."""
    executable_stack: bool = False
    cpu_level: int = 1
    """The x86-64 level that it says it needs, from 1 to 4."""
    has_versions: bool = False
    """Whether it defines symbol versions."""
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    optional: set[str] = field(default_factory=set)
    """Those of `needed` that may be absent."""
    rpaths: list[str] = field(default_factory=list)
    shares_rpaths: bool = True
    """Whether it inherits rpaths from the library that loads it, and passes its own on. False with DT_RUNPATH."""
    versions: dict[str, list[str]] = field(default_factory=dict)
    """The symbol versions that it asks of each needed library."""
    minimum_os: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By machine."""
    string_tables: list[Span] = field(default_factory=list)
    """Where its symbols' names are."""
    sections: dict[str, Span] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def digest(self) -> str:
        """Its name in a build record. Of an ELF file only the code and constants are read."""
        with mapped(self.file) as data:
            return code_digest(cast(bytes, data))

    def holds_name(self, name: str) -> bool:
        """Whether some name that the dynamic loader can see ends in this one."""
        with mapped(self.file) as data:
            return any(data.find(f"{name}\0".encode(), t.start, t.end) >= 0 for t in self.string_tables[:1])

    def symbols(self) -> Iterator[list[bytes]]:
        """All names, defined or not, in batches: a large library has 80 MB of them."""
        with mapped(self.file) as data:
            for table in self.string_tables:
                start = table.start
                while start < table.end:
                    end = data.find(b"\0", min(start + _CHUNK, table.end), table.end)
                    end = table.end if end < 0 else end
                    yield [name.partition(b"@")[0] for name in data[start:end].split(b"\0") if name]
                    start = end + 1

    def symbols_with(self, *patterns: bytes) -> set[bytes]:
        """The names in which any of the regular expressions is found, without looking at the others one by one."""
        found = set()
        with mapped(self.file) as data:
            for table in self.string_tables:
                for pattern in patterns:
                    end = table.start
                    to_the_end = re.compile(pattern + rb"[^\0]*")
                    for hit, stop in [match.span() for match in to_the_end.finditer(data, table.start, table.end)]:
                        start, end = max(data.rfind(b"\0", end, hit) + 1, end), stop
                        found.add(data[start : min(end, start + _LONGEST_NAME)].partition(b"@")[0])
        return found


@contextmanager
def mapped(file: Path) -> Iterator[mmap.mmap]:
    if not file.stat().st_size:
        raise Malformed("it is empty")
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def within(data: Data, start: int, size: int, what: str) -> Span:
    if start + size > len(data):
        raise Malformed(f"it is truncated or corrupt: {what} would end at byte {start + size:,} of {len(data):,}")
    return Span(start, size)


def unpack(data: Data, layout: str, start: int, what: str) -> tuple[Any, ...]:
    within(data, start, struct.calcsize(layout), what)
    return struct.unpack_from(layout, data, start)


def records(data: Data, layout: str, start: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
    span = within(data, start, count * struct.calcsize(layout), what)
    return struct.iter_unpack(layout, data[span.start : span.end])


def text(data: Data, table: Span, offset: int) -> str:
    start = table.start + offset
    end = data.find(b"\0", start, min(table.end, start + _LONGEST_NAME)) if offset < table.size else -1
    if end < 0:
        raise Malformed("it is corrupt: a name lies outside its string table")
    return data[start:end].decode(errors="replace")
