"""The code of nox-pipeline and its plug-ins: its files, and those of them that containers get."""

import hashlib
import os
import stat
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from pipeline.common.locations import DATA, PACKAGE
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import walk
from pipeline.storage.store import Store

CORE = "nox_pipeline_core"
"""The name of pipeline/agent in a container, where `pipeline` may be the project's own package."""


class OwnFile(NamedTuple):
    content: bytes
    digest: str


@cache
def code_digest() -> str:
    """Of our whole package, to say which one built a release."""
    return digest_of([{path: file.digest for path, file in own_files().items()}])


@cache
def own_files() -> dict[str, OwnFile]:
    """By their paths in the package."""
    found = {}
    for path in files_in(PACKAGE):
        with open(f"{PACKAGE}/{path}", "rb", buffering=0) as file:
            found[path] = OwnFile(content := file.read(), hashlib.sha256(content).hexdigest())
    return found


def places_of(name: str) -> list[Path]:
    """A package's folders, or a module's file."""
    module = import_module(name)
    return [Path(each) for each in getattr(module, "__path__", None) or [str(module.__file__)]]


@cache
def agent_files(store: Store, package: str = "") -> Tree:
    """The files of a package's `agent` folder, or else those of pipeline/agent."""
    folder = (places_of(package)[0] if package else PACKAGE) / "agent"
    return {(p if package else f"{CORE}/{p}"): Entry("file", store.add_file(folder / p)) for p in files_in(folder)}


def files_in(folder: Path, entered: tuple[Path, ...] = ()) -> list[str]:
    """Links are followed, as an import follows them. `entered` are the linked folders that led here."""
    data, files = os.path.relpath(DATA, folder), []
    found = walk(folder, lambda path: path.endswith("__pycache__") or path == data) if folder.is_dir() else ()
    for path, status in found:
        if stat.S_ISREG(status.st_mode) or os.path.isfile(f"{folder}/{path}"):
            files.append(path)
        elif stat.S_ISLNK(status.st_mode) and (real := Path(os.path.realpath(folder / path))) not in entered:
            files += (f"{path}/{each}" for each in files_in(real, (*entered, real)))
    return files
