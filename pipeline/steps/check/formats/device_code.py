"""The GPU code inside a library, from the headers of CUDA fat binaries and MUSA offload bundles."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline.steps.check.formats.base import Data, Library, Malformed, Span, mapped, unpack

_FATBIN_MAGIC = 0xBA55ED50
_PTX, _SASS = 1, 2
_VARIANTS = {0x100000: "a", 0x200000: "f"}
_LARGEST_STUB = 4096
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_NOT_PADDING = re.compile(rb"[^\0]")


@dataclass
class CompilationUnit:
    """The kernels of one source file, in each form in which they were compiled."""

    library: str
    sass: set[str] = field(default_factory=set)
    ptx: set[str] = field(default_factory=set)
    musa: set[str] = field(default_factory=set)
    has_kernels: bool = False
    """False for the empty image that nvcc adds when it links, often for an architecture that nobody asked for."""


def device_of(library: Library) -> str | None:
    """The device that it holds code for."""
    return next((device for section, device in _DEVICES.items() if section in library.sections), None)


def units(library: Library) -> list[CompilationUnit]:
    """Raises Malformed."""
    with mapped(library.file) as data:
        return [
            unit
            for section, reader in _READERS.items()
            if section in library.sections
            for unit in reader(data, library.sections[section], library.path)
        ]


def fat_binaries(data: Data, section: Span, path: str) -> Iterator[CompilationUnit]:
    position = section.start
    while (position := _after_padding(data, position, section.end)) < section.end:
        magic, header, size = unpack(data, "<I2xHQ", position, "a fat binary")
        if magic != _FATBIN_MAGIC or header < 16 or position + header + size > section.end:
            raise Malformed(f"its CUDA code is corrupt at byte {position:,}")
        yield _fat_binary(data, Span(position + header, size), path)
        position += header + size


def _fat_binary(data: Data, entries: Span, path: str) -> CompilationUnit:
    unit, position = CompilationUnit(path), entries.start
    while position < entries.end:
        kind, header, size, number, flags = unpack(data, "<H2xIQ12xI8xQ", position, "a fat binary's entry")
        payload = Span(position + header, size)
        if header < 48 or payload.end > entries.end:
            raise Malformed(f"its CUDA code is corrupt at byte {position:,}")
        arch = f"{number}{next((letter for flag, letter in _VARIANTS.items() if flags & flag), '')}"
        if kind == _SASS:
            unit.sass.add(arch)
            unit.has_kernels = unit.has_kernels or not _is_stub(data, payload)
        elif kind == _PTX:
            unit.ptx.add(arch)
        position = payload.end
    unit.has_kernels |= bool(unit.ptx and not unit.sass)
    return unit


def _is_stub(data: Data, payload: Span) -> bool:
    if payload.size > _LARGEST_STUB:
        return False
    image = data[payload.start : payload.end]
    return image.startswith(b"\x7fELF") and b".text." not in image


def offload_bundles(data: Data, section: Span, path: str) -> Iterator[CompilationUnit]:
    position = section.start
    while (position := _after_padding(data, position, section.end)) < section.end:
        magic, count = unpack(data, "<24sQ", position, "an offload bundle")
        if magic != _BUNDLE_MAGIC:
            raise Malformed(f"its MUSA code at byte {position:,} is not an uncompressed clang offload bundle")
        unit, entry, end = CompilationUnit(path, has_kernels=True), position + 32, position + 32
        for _ in range(count):
            offset, size, length = unpack(data, "<QQQ", entry, "an offload bundle's entry")
            entry += 24 + length
            end = max(end, entry, position + offset + size)
            if end > section.end or not length:
                raise Malformed(f"its MUSA code is corrupt at byte {position:,}")
            if size and (target := re.search(rb"mp_(\d{1,4})\b", data[entry - length : entry])):
                unit.musa.add(target[1].decode())
        yield unit
        position = end


def _after_padding(data: Data, position: int, end: int) -> int:
    found = _NOT_PADDING.search(data, position, end)
    return found.start() if found else end


_DEVICES = {".nv_fatbin": "cuda", ".mt_fatbin": "musa"}
_READERS = {".nv_fatbin": fat_binaries, ".mt_fatbin": offload_bundles}
