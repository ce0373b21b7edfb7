"""The code of nox-pipeline and its plug-ins: as a part of every cache key, and as the files that containers get."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path

from pipeline.common.locations import DATA, PACKAGE
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import file_digest, walk
from pipeline.storage.store import Store

CORE = "nox_pipeline_core"
"""The name of pipeline/agent in a container, where `pipeline` may be the project's own package."""


@cache
def code_digest(*plugins: str) -> str:
    """Of our whole package and of these, so that no release reuses another's result. Recipes cover the templates."""
    places = [PACKAGE, *(place for plugin in plugins for place in _places(plugin))]
    return digest_of([_digests(place) for place in places])


def _digests(place: Path) -> object:
    return file_digest(place) if place.is_file() else {path: file_digest(f"{place}/{path}") for path in _files(place)}


def _places(name: str) -> list[Path]:
    """A package's folders, or a module's file."""
    module = import_module(name)
    return [Path(each) for each in getattr(module, "__path__", None) or [str(module.__file__)]]


@cache
def agent_files(store: Store, package: str = "") -> Tree:
    """The files of a package's `agent` folder, or else those of pipeline/agent."""
    folder = (_places(package)[0] if package else PACKAGE) / "agent"
    return {(p if package else f"{CORE}/{p}"): Entry("file", store.add_file(folder / p)) for p in _files(folder)}


def _files(folder: Path) -> list[str]:
    data = os.path.relpath(DATA, folder)
    found = walk(folder, lambda path: path.endswith("__pycache__") or path == data) if folder.is_dir() else ()
    return [path for path, _ in found if os.path.isfile(f"{folder}/{path}")]
