"""Puts the content of a source's Git LFS files in the place of their pointers, from the objects in its mirrors."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from .repository import LocalRepository

MISSING = "scratch/lfs-missing.json"
"""Lists the files whose content no mirror has: each with its source's folder, its path there, and its hash."""
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:.*\n)*?oid sha256:([0-9a-f]{64})"
)
_LARGEST_POINTER = 1024


def object_path(oid: str) -> str:
    """Where Git LFS keeps the content, below a git folder."""
    return f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"


def fill_in(spec: dict[str, Any]) -> None:
    missing = []
    for source in spec["sources"]:
        folder, repositories = Path(source["folder"]), source["repositories"]
        listing = LocalRepository(folder, Path(source["index"])).git("ls-files", "-z", ":(attr:filter=lfs)")
        filled: dict[str, list[str]] = {}
        for path in listing.split("\0")[:-1]:
            if oid := _pointer(folder / path):
                inside = (each for each in repositories if path.startswith(os.path.join(each["path"], "")))
                owner = max(inside, key=lambda each: len(each["path"]))
                if _replace(folder / path, Path(owner["mirror"], object_path(oid)), oid):
                    filled.setdefault(owner["path"], []).append(os.path.relpath(path, owner["path"] or "."))
                else:
                    missing.append({"folder": source["folder"], "repository": owner["path"], "path": path, "oid": oid})
        for place, paths in filled.items():  # The step's git has no filter, and would call them modified.
            own = LocalRepository(folder / place)
            known = "\0".join({*own.git("ls-files", "-z").split("\0")}.intersection(paths))
            own.git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=os.fsencode(known))
    Path(MISSING).write_text(json.dumps(missing))


def _pointer(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_POINTER:
        return None
    found = _POINTER.match(file.read_bytes())
    return found[1].decode() if found else None


def _replace(pointer: Path, content: Path, oid: str) -> bool:
    """Returns whether the mirror has the content, and has it intact. The file keeps its mode and its time."""
    if not content.is_file():
        return False
    status, text, digest = pointer.stat(), pointer.read_bytes(), hashlib.sha256()
    with content.open("rb") as source, pointer.open("wb") as target:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            target.write(chunk)
    if digest.hexdigest() != oid:
        pointer.write_bytes(text)
    os.utime(pointer, ns=(status.st_mtime_ns, status.st_mtime_ns))
    return digest.hexdigest() == oid
