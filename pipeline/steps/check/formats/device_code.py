"""The GPU code inside a library, from the headers of CUDA fat binaries, and of HIP and MUSA offload bundles."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pipeline.steps.check.formats.base import Data, Library, Malformed, Span, mapped, unpack

_FATBIN_MAGIC = 0xBA55ED50
_PTX, _SASS = 1, 2
_VARIANTS = {0x100000: "a", 0x200000: "f"}
_LARGEST_STUB = 4096
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_MAGIC = b"CCOB"
_COMPRESSED_HEADERS = {2: "<8xII8x", 3: "<8xQQ8x"}
"""By version: the size in the file, and the size once it is decompressed."""
_LARGEST_TABLE = 1 << 16
_TARGET = re.compile(rb"mp_(\d{1,4})\b|-(gfx[\w:+-]+)$")
_NOT_PADDING = re.compile(rb"[^\0]")


@dataclass
class CompilationUnit:
    """The kernels of one source file, in each form in which they were compiled."""

    library: str
    sass: set[str] = field(default_factory=set)
    ptx: set[str] = field(default_factory=set)
    offload: set[str] = field(default_factory=set)
    """The architectures in an offload bundle, such as gfx90a for HIP or 22 for MUSA."""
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
        if data[position : position + 4] == _COMPRESSED_MAGIC:
            start, size, position = _decompressed_start(data, position, section.end)
            archs = _bundle(start, 0, size)[0]
        else:
            archs, position = _bundle(data, position, section.end)
        yield CompilationUnit(path, offload=archs, has_kernels=True)


def _bundle(data: Data, position: int, limit: int) -> tuple[set[str], int]:
    """The architectures for which it has code, and its end."""
    magic, count = unpack(data, "<24sQ", position, "an offload bundle")
    if magic != _BUNDLE_MAGIC:
        raise Malformed(f"its GPU code at byte {position:,} is not a clang offload bundle")
    archs, entry, end = set(), position + 32, position + 32
    for _ in range(count):
        offset, size, length = unpack(data, "<QQQ", entry, "an offload bundle's entry")
        entry += 24 + length
        end = max(end, entry, position + offset + size)
        if end > limit or not length:
            raise Malformed(f"its GPU code is corrupt at byte {position:,}")
        if size and (target := _TARGET.search(data[entry - length : entry])):
            archs.add((target[1] or target[2]).decode())
    return archs, end


def _decompressed_start(data: Data, position: int, limit: int) -> tuple[bytes, int, int]:
    """For `--offload-compress`: enough of the bundle to hold its table, its whole size, and where it ends in `data`."""
    from pipeline.common.compression import zstd

    version, method = unpack(data, "<4xHH", position, "a compressed offload bundle")
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise Malformed(f"its GPU code at byte {position:,} is compressed in a way that is not supported")
    stored, size = unpack(data, layout := _COMPRESSED_HEADERS[version], position, "a compressed offload bundle")
    start, end = position + struct.calcsize(layout), position + stored
    if start < end <= limit:
        stream = zstd.ZstdDecompressor() if method else zlib.decompressobj()
        with suppress(zlib.error, zstd.ZstdError):
            return stream.decompress(data[start:end], _LARGEST_TABLE), size, end
    raise Malformed(f"its GPU code is corrupt at byte {position:,}")


def _after_padding(data: Data, position: int, end: int) -> int:
    found = _NOT_PADDING.search(data, position, end)
    return found.start() if found else end


_DEVICES = {".nv_fatbin": "cuda", ".mt_fatbin": "musa", ".hip_fatbin": "rocm"}
_READERS = {".nv_fatbin": fat_binaries, ".mt_fatbin": offload_bundles, ".hip_fatbin": offload_bundles}
