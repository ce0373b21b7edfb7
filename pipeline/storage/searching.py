"""Searching a file for given bytes, also inside whatever is compressed in it, to any depth.

No archive is parsed. Each kind of compressed stream is unpacked wherever its first bytes occur. That covers zip and tar
files, wheels, conda and Debian packages, git's objects, ccache's entries, and data that is embedded in a binary.
"""

import bz2
import heapq
import lzma
import mmap
import os
import string
import struct
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Protocol

from pipeline.common.compression import zstd

_Data = bytes | mmap.mmap
_CHUNK = 1 << 13
_IN_MEMORY = 32 << 20
_DEEPEST = 16
_MOST_BYTES = 64 << 30
_ZIP_MEMBER = b"PK\x03\x04"


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


_STREAMS: dict[bytes, Callable[[], _Decompressor]] = {
    b"\x1f\x8b\x08": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    **dict.fromkeys((b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"), zlib.decompressobj),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\x00": lzma.LZMADecompressor,
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
}
_NO_STREAM = (zlib.error, lzma.LZMAError, zstd.ZstdError, struct.error, ValueError)


def holds_any(path: str | Path, terms: Collection[bytes], keys: Collection[bytes] = ()) -> bool:
    """`keys` count in pieces too. A file that unpacks without end counts, since nothing can show that it is clean."""
    with open(path, "rb") as file:
        return bool(terms) and _Search(terms, keys).in_file(file, 0)


class _Search:
    def __init__(self, terms: Collection[bytes], keys: Collection[bytes]) -> None:
        self._terms, self._keys, self._unpacked = terms, keys, 0

    def in_file(self, file: IO[bytes], depth: int) -> bool:
        if (size := file.seek(0, os.SEEK_END)) <= _IN_MEMORY:
            file.seek(0)
            return size > 0 and self._in_data(file.read(), depth)
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return self._in_data(data, depth)

    def _in_data(self, data: _Data, depth: int) -> bool:
        if depth > _DEEPEST or any(data.find(term) >= 0 for term in self._terms):
            return True
        if any(_holds_pieces(data, key) for key in self._keys):
            return True
        searched = 0
        for start, magic in heapq.merge(*(_occurrences(data, magic) for magic in (*_STREAMS, _ZIP_MEMBER))):
            if start >= searched:
                with tempfile.SpooledTemporaryFile(_IN_MEMORY) as unpacked:
                    searched = self._unpack(data, start, magic, unpacked)
                    if self._unpacked > _MOST_BYTES or self.in_file(unpacked, depth + 1):
                        return True
        return False

    def _unpack(self, data: _Data, start: int, magic: bytes, target: IO[bytes]) -> int:
        """Returns where the stream ends, or `start` if it is cut off or is none. What came out counts either way."""
        try:
            stream, at = _zip_member(data, start) if magic == _ZIP_MEMBER else (_STREAMS[magic](), start)
        except _NO_STREAM:
            return start
        while not stream.eof and self._unpacked <= _MOST_BYTES and (chunk := data[at : at + _CHUNK]):
            try:
                unpacked = stream.decompress(chunk)
            except (*_NO_STREAM, OSError):  # bz2 raises the last.
                return start
            self._unpacked += target.write(unpacked)
            at += len(chunk)
        return at - len(stream.unused_data) if stream.eof else start


def _holds_pieces(data: _Data, key: bytes) -> bool:
    """A compiler cuts a constant into pieces of 8 or 16 bytes. Wherever it cuts, one of the two anchors stays whole.

    Near it must be 8 of the key's runs of 4 bytes, which takes 11 characters in a row, or two pieces.
    """
    for anchor in (key[-24:][3:8], key[-24:][7:12]):
        for at, _ in _occurrences(data, anchor):
            near, runs = data[max(at - 64, 0) : at + 64], {key[start : start + 4] for start in range(len(key) - 3)}
            if sum(run in near and run not in string.printable.encode() for run in runs) >= 8:  # Not as in 0123abcd.
                return True
    return False


def _occurrences(data: _Data, magic: bytes) -> Iterator[tuple[int, bytes]]:
    at = -1
    while (at := data.find(magic, at + 1)) >= 0:
        yield at, magic


def _zip_member(data: _Data, start: int) -> tuple[_Decompressor, int]:
    """A zip file leaves out the first bytes of deflate and LZMA streams. Its other members are found without this."""
    method, name, extra = struct.unpack("<8xH16xHH", data[start : start + 30])
    at = start + 30 + name + extra
    if method == 8:
        return zlib.decompressobj(-zlib.MAX_WBITS), at
    if method == 14:
        (stream := lzma.LZMADecompressor(lzma.FORMAT_ALONE)).decompress(data[at + 4 : at + 9] + b"\xff" * 8)
        return stream, at + 9
    raise ValueError(method)
