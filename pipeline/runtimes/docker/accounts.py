"""Gives the user an account in a container, because `getpwuid`, ssh and `whoami` fail for a uid that has none."""

import os
from collections.abc import Callable
from pathlib import Path

from pipeline.common.locations import ROOT
from pipeline.storage.store import Store


def account_files(image: str, read: Callable[[str], bytes], store: Store) -> dict[str, Path]:
    """The files to mount, by their paths in the container: the image's own, with an entry added where it has none.

    `read` returns a file of the image.
    """
    uid, gid = os.getuid(), os.getgid()
    entries = {"passwd": (uid, f"pipeline:x:{uid}:{gid}::{ROOT}/home:/bin/bash"), "group": (gid, f"pipeline:x:{gid}:")}
    files = {}
    for name, (number, entry) in entries.items():
        files[f"/etc/{name}"] = file = store.folder / "images" / f"{image.removeprefix('sha256:')}-{uid}-{gid}.{name}"
        if not (file.exists() and _lists(file.read_bytes(), number)):
            own = read(f"/etc/{name}")
            store.write(file, own if _lists(own, number) else b"\n".join([*own.splitlines(), entry.encode(), b""]))
    return files


def _lists(content: bytes, number: int) -> bool:
    return any(line.split(b":")[2:3] == [b"%d" % number] for line in content.splitlines())
