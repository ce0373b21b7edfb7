"""Looks for native code among the files that a step was given: its inputs, its requirements and its image.

In `wheel_origins.py FILE BEGAN KEPT...`, FILE has paths by their hashes as JSON. Those that are found are taken out.
"""

from __future__ import annotations

import json
import math
import os
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.agent.compile_description import STATIC_LIBRARY, code_digest, member_digests
else:  # This file runs as a script.
    from nox_pipeline_core.compile_description import STATIC_LIBRARY, code_digest, member_digests

ROOT = os.environ["PIPELINE_ROOT"]
_IMAGE = ("/usr/lib", "/usr/lib64", "/usr/local", "/usr/bin", "/opt")


def files_in(top: str, skipped: list[str]) -> Iterator[str]:
    for folder, folders, names in os.walk(os.path.realpath(top)):
        folders[:] = [name for name in folders if name != ".git" and f"{folder}/{name}" not in skipped]
        yield from (f"{folder}/{name}" for name in names if not name.endswith((".py", ".pyc", ".h", ".hpp")))


def digests_of(file: IO[bytes]) -> list[str]:
    head = file.read(len(STATIC_LIBRARY))
    if head == STATIC_LIBRARY:
        return member_digests(head + file.read())
    return [code_digest(head + file.read())] if head.startswith(b"\x7fELF") else []


def digests_in_archive(path: str) -> Iterator[str]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                yield from digests_of(archive.open(name))
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in (tar.extractfile(each) for each in tar if each.isfile()):
                yield from digests_of(member) if member else ()


def given(began: int, kept: list[str], names: set[str]) -> Iterator[str]:
    """The nearest places first, since the search ends when all is found. Of what is installed, only `names` count."""
    # One by one, because with --runtime host each is a link.
    read_only = [str(top) for name in ("steps", "downloads", "mounts") for top in Path(ROOT, name).glob("*")]
    system = [*sys.path[1:], f"{sys.base_prefix}/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_IMAGE]
    places: list[tuple[str, float, bool]] = [
        *((f"{ROOT}/{name}", began, True) for name in ("src", "sources")),
        *((top, math.inf, True) for top in read_only),
        *((f"{ROOT}/{name}", math.inf, False) for name in ("venv", "requirements")),  # Filled between the commands.
        *((top, began, False) for top in system if top.startswith("/")),
    ]
    for top, before, is_input in places:
        for path in files_in(top, [*map(os.path.realpath, [ROOT, *kept])]):
            # A build cannot set a file's ctime.
            if (is_input or stem(path) in names) and os.path.isfile(path) and os.stat(path).st_ctime_ns <= before:
                with suppress(OSError, EOFError, zipfile.BadZipFile, tarfile.TarError), open(path, "rb") as file:
                    yield from digests_of(file) or digests_in_archive(path)


def stem(path: str) -> str:
    """`libfoo` for libfoo.so.1, and for the copy libfoo-1a2b3c4d.so that a repair makes."""
    return os.path.basename(path).partition(".")[0].partition("-")[0]


def main(listing: str, began: str, *kept: str) -> None:
    unknown = json.loads(Path(listing).read_text())
    for digest in given(int(began), list(kept), set(map(stem, unknown.values()))):
        unknown.pop(digest, None)
        if not unknown:
            break
    Path(listing).write_text(json.dumps(unknown))


if __name__ == "__main__":
    main(*sys.argv[1:])
