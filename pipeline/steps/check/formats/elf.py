"""ELF, read as the dynamic loader reads it, so that a file without section headers works too."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.steps.check.formats.base import (
    Data,
    Import,
    Library,
    Malformed,
    Span,
    mapped,
    records,
    text,
    unpack,
    within,
)

MAGIC = b"\x7fELF"

_MACHINES = {
    3: "i686",
    21: "ppc64",
    22: "s390x",
    40: "armv7l",
    62: "x86_64",
    183: "aarch64",
    243: "riscv64",
    258: "loongarch64",
}
_LARGEST_PAGES = {"aarch64": 64 << 10, "ppc64": 64 << 10, "ppc64le": 64 << 10, "loongarch64": 16 << 10}
_SMALLEST_PAGE = 4 << 10
_STACK_EXECUTABLE_BY_DEFAULT = ("x86_64", "i686")
_LINUX_ABIS = (0, 3)
ET_EXEC, ET_DYN = 2, 3
STB_LOCAL, STB_WEAK = 0, 2
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_STACK = 1, 2, 3, 4, 0x6474E551
PF_X = 1
DT_FLAGS_1, DT_VERDEF, DF_1_NOOPEN, DF_1_PIE = 0x6FFFFFFB, 0x6FFFFFFC, 0x40, 0x8000000
NT_GNU_PROPERTY_TYPE_0, GNU_PROPERTY_X86_ISA_1_NEEDED = 5, 0xC0008002
SHT_NULL, SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 0, 2, 8, 11
DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME, DT_RPATH = 0, 1, 4, 5, 6, 10, 14, 15
DT_RUNPATH, DT_GNU_HASH, DT_VERSYM, DT_VERNEED, DT_VERNEEDNUM = 29, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFE, 0x6FFFFFFF
_MOST_ENTRIES = 4096
"""Of the dynamic section, and of version needs. Real files have dozens."""


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int
    flags: int
    alignment: int


class Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int


def is_shared_object(head: bytes) -> bool:
    header = Header(head)
    return header.type == ET_DYN and header.machine_number in _MACHINES and not header.find(PT_INTERP)


def is_program(head: bytes) -> bool:
    header = Header(head)
    has_loader = header.type == ET_DYN and header.find(PT_INTERP) is not None
    return header.machine_number in _MACHINES and (header.type == ET_EXEC or has_loader)


def exports(library: Library) -> set[bytes]:
    with mapped(library.file) as data:
        return Elf(data).exports()


def imports(library: Library) -> list[Import]:
    """A library's undefined symbols."""
    with mapped(library.file) as data:
        return Elf(data).imports()


class Header:
    """What the first page of a file tells."""

    def __init__(self, data: Data) -> None:
        self.data = data
        bits, order = unpack(data, "4xBB", 0, "the ELF header")
        if bits not in (1, 2) or order not in (1, 2):
            raise Malformed("it is corrupt: its ELF header states no word size or byte order")
        self.wide = bits == 2
        self.order = "<" if order == 1 else ">"
        fields = unpack(data, self.layout("16xHH12xQQ8xH2xHH", "16xHH8xII8xH2xHH"), 0, "the ELF header")
        self.type, self.machine_number, segments_at, self.sections_at, segments, self.section_count = fields[:6]
        self.names_index: int = fields[6]
        rows = records(data, self.layout("IIQQ8xQ8xQ", "III4xI4xII"), segments_at, segments, "the program headers")
        self.segments = [Segment._make((r[0], *r[2:5], r[1], r[5]) if self.wide else r) for r in rows]

    def find(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def layout(self, wide: str, narrow: str | None = None) -> str:
        return self.order + (wide if self.wide else narrow or wide)

    @property
    def machine(self) -> str:
        name = _MACHINES.get(self.machine_number, f"machine {self.machine_number}")
        return "ppc64le" if name == "ppc64" and self.order == "<" else name


class Elf(Header):
    def __init__(self, data: Data) -> None:
        super().__init__(data)
        for segment in self.segments:
            if segment.size:
                within(data, segment.offset, segment.size, "a segment")
        self.sections = self._sections()
        self.dynamic = self._dynamic()
        self.tags = dict(self.dynamic)
        self.strings = Span(0, 0)
        if DT_STRTAB in self.tags:
            self.strings = within(data, self._offset(DT_STRTAB), self.tags.get(DT_STRSZ, 0), "the dynamic strings")

    def library(self, path: str, file: Path) -> Library:
        library = Library(path, file, "linux", [self.machine])
        is_pie = bool(self.tags.get(DT_FLAGS_1, 0) & DF_1_PIE)
        library.loadable = self.type == ET_DYN and bool(self.dynamic) and not is_pie
        if (loader := self.find(PT_INTERP)) and loader.size:
            library.interpreter = text(self.data, Span(loader.offset, loader.size), 0)
        library.is_program = self.type == ET_EXEC or is_pie or bool(loader and DT_SONAME not in self.tags)
        library.refusals = list(self._refusals(library.is_program))
        stack = self.find(PT_GNU_STACK)
        library.executable_stack = bool(stack.flags & PF_X) if stack else self.machine in _STACK_EXECUTABLE_BY_DEFAULT
        library.cpu_level = self._cpu_level() if self.machine == "x86_64" else 1
        library.has_versions = DT_VERDEF in self.tags
        library.soname = next(iter(self._texts(DT_SONAME)), None)
        library.needed = self._texts(DT_NEEDED)
        library.shares_rpaths = DT_RUNPATH not in self.tags
        lists = self._texts(DT_RPATH if library.shares_rpaths else DT_RUNPATH)
        library.rpaths = [entry for entries in lists for entry in entries.split(":")]
        for needed, version, _ in self._version_needs():
            library.versions.setdefault(needed, []).append(version)
        symbol_tables = [section for section in self.sections if section.type == SHT_SYMTAB]
        library.string_tables = [self.strings, *(self._span(table.link) for table in symbol_tables[:1])]
        if self.sections and self.names_index:
            names = self._span(self.names_index)
            library.sections = {
                text(self.data, names, section.name): Span(section.offset, section.size)
                for section in self.sections
                if section.type not in (SHT_NULL, SHT_NOBITS)
            }
        return library

    def imports(self) -> list[Import]:
        count = self._symbol_count()
        symbols = self._symbols(count)
        numbers = [0] * count
        if DT_VERSYM in self.tags:
            rows = records(self.data, self.layout("H"), self._offset(DT_VERSYM), count, "the symbol versions")
            numbers = [number & 0x7FFF for (number,) in rows]
        versions = {number: (version, source) for source, version, number in self._version_needs()}
        return [
            Import(text(self.data, self.strings, name), info >> 4 == STB_WEAK, *versions.get(number, (None, None)))
            for (name, info, section), number in zip(symbols, numbers, strict=True)
            if name and not section
        ]

    def exports(self) -> set[bytes]:
        names = self.data[self.strings.start : self.strings.end] + b"\0"
        return {
            names[name : names.find(b"\0", name)]
            for name, info, section in self._symbols(self._symbol_count())
            if section and info >> 4 != STB_LOCAL
        }

    def _symbols(self, count: int) -> Iterator[tuple[int, ...]]:
        if not count:
            return iter(())
        return records(self.data, self.layout("IBxH16x", "I8xBxH"), self._offset(DT_SYMTAB), count, "the symbols")

    def _refusals(self, is_program: bool) -> Iterator[str]:
        loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        page = _LARGEST_PAGES.get(self.machine, _SMALLEST_PAGE)
        if skewed := [load for load in loads if (load.address - load.offset) % _SMALLEST_PAGE]:
            place = f"address {skewed[0].address:#x} and file offset {skewed[0].offset:#x}"
            yield f"a LOAD segment is misaligned: its {place} are at different places in a page"
        elif page > _SMALLEST_PAGE and any(
            (load.address - load.offset) % page or (load.alignment % page and not is_program) for load in loads
        ):
            yield (
                f"its segments are not aligned to {page >> 10} KiB, so it cannot load on {self.machine} systems "
                f"with pages of that size. Link it with -Wl,-z,max-page-size={page}"
            )
        if not is_program and self.tags.get(DT_FLAGS_1, 0) & DF_1_NOOPEN:
            yield "it was linked with -z nodlopen, so Python cannot load it"
        if not is_program and self.data[7] not in _LINUX_ABIS:
            yield f"it is for another system than Linux: its ELF header states OS ABI {self.data[7]}"

    def _cpu_level(self) -> int:
        for segment in (segment for segment in self.segments if segment.type == PT_NOTE and segment.alignment == 8):
            size, kind, owner = unpack(self.data, self.layout("4xII4s"), segment.offset, "a note")
            if (kind, owner) != (NT_GNU_PROPERTY_TYPE_0, b"GNU\0"):
                continue
            position = segment.offset + 16
            while position + 12 <= segment.offset + min(16 + size, segment.size, _MOST_ENTRIES):
                name, length, value = unpack(self.data, self.layout("III"), position, "a note")
                if name == GNU_PROPERTY_X86_ISA_1_NEEDED:
                    return max(1, int(value & 0xF).bit_length())
                position += 8 + (length + 7) // 8 * 8
        return 1

    def _sections(self) -> list[Section]:
        layout = self.layout("II16xQQI20x", "II8xIII12x")
        count = self.section_count if self.sections_at else 0
        sections = [Section(*row) for row in records(self.data, layout, self.sections_at, count, "the section headers")]
        for section in sections:
            if section.type not in (SHT_NULL, SHT_NOBITS):
                within(self.data, section.offset, section.size, "a section")
        return sections

    def _span(self, index: int) -> Span:
        if index >= len(self.sections):
            raise Malformed(f"it is corrupt: it refers to section {index} of {len(self.sections)}")
        return within(self.data, self.sections[index].offset, self.sections[index].size, "a string table")

    def _dynamic(self) -> list[tuple[int, int]]:
        segment = next((segment for segment in self.segments if segment.type == PT_DYNAMIC and segment.size), None)
        if segment is None:
            return []
        layout = self.layout("QQ", "II")
        count = min(segment.size // struct.calcsize(layout), _MOST_ENTRIES)
        entries: list[tuple[int, int]] = []
        for tag, value in records(self.data, layout, segment.offset, count, "the dynamic section"):
            if tag == DT_NULL:
                return entries
            entries.append((tag, value))
        raise Malformed("it is corrupt: its dynamic section has no end")

    def _texts(self, wanted: int) -> list[str]:
        return [text(self.data, self.strings, value) for tag, value in self.dynamic if tag == wanted]

    def _offset(self, tag: int) -> int:
        """Where in the file the table is whose address a dynamic entry gives."""
        address = self.tags[tag]
        for segment in self.segments:
            if segment.type == PT_LOAD and segment.address <= address < segment.address + segment.size:
                return address - segment.address + segment.offset
        raise Malformed(f"it is corrupt: address {address:#x} is in no segment")

    def _version_needs(self) -> Iterator[tuple[str, str, int]]:
        """Each needed version as (library, version, the number by which symbols refer to it)."""
        if DT_VERNEED not in self.tags:
            return
        position, seen = self._offset(DT_VERNEED), 0
        for _ in range(self.tags.get(DT_VERNEEDNUM, 0)):
            count, file, first, following = unpack(self.data, self.layout("2xHIII"), position, "the version needs")
            if (seen := seen + count + 1) > _MOST_ENTRIES:
                raise Malformed("it is corrupt: its version needs have no end")
            entry = position + first
            for _ in range(count):
                number, name, step = unpack(self.data, self.layout("6xHII"), entry, "the version needs")
                yield text(self.data, self.strings, file), text(self.data, self.strings, name), number
                entry += step
            position += following

    def _symbol_count(self) -> int:
        if DT_SYMTAB not in self.tags:
            return 0
        for section in self.sections:
            if section.type == SHT_DYNSYM:
                return section.size // (24 if self.wide else 16)
        if DT_HASH in self.tags:
            return int(unpack(self.data, self.layout("4xI"), self._offset(DT_HASH), "the hash table")[0])
        return self._count_by_gnu_hash() if DT_GNU_HASH in self.tags else 0

    def _count_by_gnu_hash(self) -> int:
        """The last symbol ends the chain of the bucket that starts last."""
        start, word, what = self._offset(DT_GNU_HASH), self.layout("I"), "the hash table"
        buckets, first, filters = unpack(self.data, self.layout("III"), start, what)
        start += 16 + filters * (8 if self.wide else 4)
        (last,) = max(records(self.data, word, start, buckets, what), default=(0,))
        if last < first:
            return int(first)
        while not unpack(self.data, word, start + 4 * (buckets + last - first), what)[0] & 1:
            last += 1
        return int(last + 1)
