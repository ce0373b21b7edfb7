"""Mach-O, thin or universal, on any host."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.steps.check.formats.base import (
    Data,
    Import,
    Library,
    Malformed,
    Span,
    Symbols,
    mapped,
    records,
    text,
    unpack,
    within,
)

_HEADER_SIZES = {b"\xcf\xfa\xed\xfe": 32, b"\xce\xfa\xed\xfe": 28}
_UNIVERSAL = {b"\xca\xfe\xba\xbe": ">8xII4x", b"\xca\xfe\xba\xbf": ">8xQQ8x"}
MAGICS = (*_HEADER_SIZES, *_UNIVERSAL)

_MACHINES = {7: "i686", 0x01000007: "x86_64", 0x0100000C: "arm64"}
_MOST_SLICES = 20
"""A Java class starts like a universal file, and has 45 or more in the place of this count."""
MH_EXECUTE, MH_DYLIB, MH_BUNDLE = 2, 6, 8
N_EXT, N_TYPE, N_STAB, N_WEAK_REF = 0x01, 0x0E, 0xE0, 0x40
LC_SEGMENT, LC_SYMTAB, LC_ID_DYLIB, LC_SEGMENT_64, LC_VERSION_MIN_MACOSX, LC_BUILD_VERSION = 1, 2, 13, 25, 36, 50
LC_LOAD_WEAK_DYLIB, LC_RPATH = 0x80000018, 0x8000001C
_LOADS = (0xC, 0x20, LC_LOAD_WEAK_DYLIB, 0x8000001F, 0x80000023)  # Plain, lazy, weak, re-exported and upward.


def is_shared_object(head: bytes) -> bool:
    return _kind(head) in (MH_DYLIB, MH_BUNDLE)


def is_program(head: bytes) -> bool:
    return _kind(head) == MH_EXECUTE


def _kind(head: bytes) -> int | None:
    start = next(_slice_places(head), (0, 0))[0] if head[:4] in _UNIVERSAL else 0
    magic, kind = unpack(head, "<4s8xI", start, "the header")
    return kind if magic in _HEADER_SIZES else None


def read(data: Data, path: str, file: Path) -> Library:
    """One library with what any of the file's slices needs."""
    library = Library(path, file, "macos")
    for part in _slices(data):
        _read_slice(data, part, library)
    library.needed = list(dict.fromkeys(library.needed))
    library.rpaths = list(dict.fromkeys(library.rpaths))
    return library


def symbols(library: Library) -> Symbols:
    """Those of all slices of a file that `read` has accepted."""
    found = Symbols([], set())
    with mapped(library.file) as data:
        for part in _slices(data):
            magic, count, size = unpack(data, "<4s12xII", part.start, "the Mach-O header")
            commands = list(_commands(data, Span(part.start + _HEADER_SIZES[magic], size), count))
            sources = dict(enumerate((_name(data, span) for command, span in commands if command in _LOADS), 1))
            for span in [span for command, span in commands if command == LC_SYMTAB][:1]:
                start, count, names_at, length = unpack(data, "<8xIIII", span.start, "a command")
                names = _inside(data, part, names_at, length, "the string table")
                layout = "<IBxH8x" if _HEADER_SIZES[magic] == 32 else "<IBxH4x"
                for offset, kind, flags in records(data, layout, part.start + start, count, "the symbols"):
                    if kind & (N_STAB | N_EXT) != N_EXT:
                        continue
                    name = text(data, names, offset).removeprefix("_")
                    if kind & N_TYPE:
                        found.exports.add(name.encode())
                    else:
                        found.imports.append(Import(name, bool(flags & N_WEAK_REF), source=sources.get(flags >> 8)))
    return found


def _slices(data: Data) -> list[Span]:
    places = _slice_places(data) if data[:4] in _UNIVERSAL else [(0, len(data))]
    return [within(data, start, size, "a slice") for start, size in places]


def _slice_places(data: Data) -> Iterator[tuple[int, ...]]:
    (count,) = unpack(data, ">4xI", 0, "the universal header")
    if not 0 < count <= _MOST_SLICES:
        raise Malformed(f"it is corrupt: its universal header states {count} slices")
    return records(data, _UNIVERSAL[data[:4]], 8, count, "the universal header")


def _read_slice(data: Data, part: Span, library: Library) -> None:
    magic, cpu, kind, count, size = unpack(data, "<4sI4xIII", part.start, "the Mach-O header")
    if magic not in _HEADER_SIZES:
        raise Malformed("it is corrupt: a slice is not little-endian Mach-O")
    machine = _MACHINES.get(cpu, f"machine {cpu}")
    library.machines.append(machine)
    library.loadable &= kind in (MH_DYLIB, MH_BUNDLE)
    library.is_program |= kind == MH_EXECUTE
    for command, span in _commands(data, _inside(data, part, _HEADER_SIZES[magic], size, "the load commands"), count):
        if command in _LOADS:
            library.needed.append(_name(data, span))
            if command == LC_LOAD_WEAK_DYLIB:
                library.optional.add(library.needed[-1])
        elif command == LC_RPATH:
            library.rpaths.append(_name(data, span))
        elif command == LC_ID_DYLIB:
            library.soname = _name(data, span)
        elif command in (LC_SEGMENT, LC_SEGMENT_64):
            offset, length = unpack(data, "<32xII" if command == LC_SEGMENT else "<40xQQ", span.start, "a command")
            _inside(data, part, offset, length, "a segment")
        elif command == LC_SYMTAB:
            offset, length = unpack(data, "<16xII", span.start, "a command")
            library.string_tables.append(_inside(data, part, offset, length, "the string table"))
        elif command in (LC_BUILD_VERSION, LC_VERSION_MIN_MACOSX):
            minor, major = unpack(data, "<13xBH" if command == LC_BUILD_VERSION else "<9xBH", span.start, "a command")
            library.minimum_os[machine] = (major, minor)


def _commands(data: Data, table: Span, count: int) -> Iterator[tuple[int, Span]]:
    position = table.start
    for _ in range(count):
        command, size = unpack(data, "<II", position, "a command")
        if size < 8 or position + size > table.end:
            raise Malformed("it is corrupt: a load command does not fit its table")
        yield command, Span(position, size)
        position += size


def _name(data: Data, command: Span) -> str:
    return text(data, command, unpack(data, "<8xI", command.start, "a command")[0])


def _inside(data: Data, part: Span, offset: int, size: int, what: str) -> Span:
    span = within(data, part.start + offset, size, what)
    if span.end > part.end:
        raise Malformed(f"it is corrupt: {what} would end outside its slice")
    return span
