"""Reads one member of a zip file with ISA-L, which inflates and checksums about three times as fast as zlib."""

import os
import struct
import zipfile
from collections.abc import Iterator

from isal import isal_zlib

_CHUNK = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED_OR_PATCHED, _UTF_8 = 0x61, 0x800


def chunks(descriptor: int, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """The content, in pieces of at most 1 MiB. Threads may share the descriptor. Raises BadZipFile."""
    size = checksum = 0
    stored = _stored(descriptor, entry)
    for chunk in stored if entry.compress_type == zipfile.ZIP_STORED else _inflated(stored):
        size, checksum = size + len(chunk), isal_zlib.crc32(chunk, checksum)
        if size > entry.file_size:
            break
        yield chunk
    if (size, checksum) != (entry.file_size, entry.CRC):
        raise zipfile.BadZipFile(f"Bad CRC-32 or size for file {entry.filename!r}")


def _stored(descriptor: int, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.flag_bits & _ENCRYPTED_OR_PATCHED:
        raise zipfile.BadZipFile(f"{entry.filename!r} is encrypted")
    name = entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF_8 else "cp437")
    header = os.pread(descriptor, _LOCAL_HEADER.size + len(name), entry.header_offset).ljust(_LOCAL_HEADER.size)
    magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
    if (magic, name_size, header[_LOCAL_HEADER.size :]) != (b"PK\3\4", len(name), name):
        raise zipfile.BadZipFile(f"the header of {entry.filename!r} does not match the list of members")
    start = entry.header_offset + len(header) + extra_size
    for offset in range(0, entry.compress_size, _CHUNK):
        if not (data := os.pread(descriptor, min(_CHUNK, entry.compress_size - offset), start + offset)):
            raise zipfile.BadZipFile(f"{entry.filename!r} ends too early")
        yield data


def _inflated(stored: Iterator[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    try:
        for data in stored:
            while not inflater.eof and ((chunk := inflater.decompress(data, _CHUNK)) or inflater.unconsumed_tail):
                yield chunk
                data = inflater.unconsumed_tail
    except isal_zlib.error as error:  # type: ignore[misc]  # Its stub does not say that this is an exception.
        raise zipfile.BadZipFile(str(error)) from None
