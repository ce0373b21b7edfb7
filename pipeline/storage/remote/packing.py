"""The format of the remote cache's objects: a JSON header with a checksum, then files from the store, all in zstd.

A step's result is one object, so no writer, crash or expiry rule can leave a part of it behind.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path
from threading import Event
from typing import BinaryIO, Generic, TypeVar, cast

import msgspec

from pipeline.common.compression import zstd
from pipeline.storage.archive import is_digest
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.store import Store

T = TypeVar("T")

_LARGEST_HEADER = 256 << 20


class Damaged(Exception):
    """An object is not what was written under its name."""


class _Header(msgspec.Struct, Generic[T]):
    name: str
    """The object's own, so that one that was copied over another is not taken for it."""
    value: T
    sizes: dict[str, int]
    """By SHA-256: the files that follow."""


def fetch_value(bucket: Bucket, name: str, model: type[T], store: Store, cancelled: Event) -> T | None:
    with store.temporary() as file:
        return unpack(file, name, model, store) if bucket.download({name: file}, cancelled) else None


def push_value(
    bucket: Bucket, name: str, value: object, store: Store, cancelled: Event, blobs: Iterable[str] = ()
) -> None:
    with store.temporary() as file:
        pack(file, name, value, blobs, store)
        bucket.upload({name: file}, cancelled)


def pack(path: Path, name: str, value: object, blobs: Iterable[str], store: Store) -> None:
    sizes = {digest: os.path.getsize(store.path(digest)) for digest in sorted(blobs)}
    header = msgspec.json.encode(_Header(name, value, sizes)) + b"\n"
    with zstd.ZstdFile(path, "w") as file:
        file.write(_checksum(header) + header)
        for digest in sizes:
            store.copy(digest, cast(BinaryIO, file))


def unpack(path: Path, name: str, model: type[T], store: Store) -> T:
    """The object's value. Its files go into the store, and each must have the hash that the header gives."""
    try:
        with zstd.ZstdFile(path) as file:
            checksum, line = file.readline(100), file.readline(_LARGEST_HEADER)
            if checksum != _checksum(line):
                raise Damaged("its checksum is wrong")
            header = msgspec.json.decode(line, type=_Header[model])  # type: ignore[valid-type]
            if header.name != name:
                raise Damaged("it was written under another name")
            for digest, size in header.sizes.items():
                if not is_digest(digest) or store.add_chunks(_read(file, size)) != digest:
                    raise Damaged("one of its files has the wrong hash")
            return header.value
    except (zstd.ZstdError, EOFError, msgspec.DecodeError) as error:
        raise Damaged(str(error)) from None


def _checksum(header: bytes) -> bytes:
    return hashlib.sha256(header).hexdigest().encode() + b"\n"


def _read(file: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := file.read(min(size, 1 << 20))):
        size -= len(chunk)
        yield chunk
