"""nox-pipeline's own code: as a part of every cache key, and as the files that containers get."""

import os
from functools import cache
from pathlib import Path

from pipeline.common.locations import DATA, PACKAGE
from pipeline.model.trees import Entry, Tree, digest_of
from pipeline.storage.files import file_digest, walk
from pipeline.storage.store import Store

CORE = "nox_pipeline_core"
"""The name of pipeline/agent in a container, where `pipeline` may be the project's own package."""


@cache
def code_digest() -> str:
    """Of the whole package, so that no release reuses a result of another. An image's recipe covers the templates."""
    return digest_of({path: file_digest(f"{PACKAGE}/{path}") for path in _files(PACKAGE)})


@cache
def agent_files(store: Store, package: str = "") -> Tree:
    """The files of a package's `agent` folder, or else those of pipeline/agent."""
    folder = PACKAGE.joinpath(*package.split(".")[1:], "agent")
    return {(p if package else f"{CORE}/{p}"): Entry("file", store.add_file(folder / p)) for p in _files(folder)}


def _files(folder: Path) -> list[str]:
    data = os.path.relpath(DATA, folder)
    found = walk(folder, lambda path: path.endswith("__pycache__") or path == data) if folder.is_dir() else ()
    return [path for path, _ in found if os.path.isfile(f"{folder}/{path}")]
