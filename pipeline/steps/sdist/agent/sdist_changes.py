"""The uncommitted changes below the current folder, in the step's own copy of its repository.

`sdist_changes.py list FILE` writes each path's SHA-256 as JSON, or null if it is deleted. `commit FILE` commits those.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.agent.repository import LocalRepository
else:  # This file runs as a script.
    from nox_pipeline_core.repository import LocalRepository


def repositories_of(path: Path) -> list[Path]:
    """Those that hold the path, the innermost first. None is outside the workspace."""
    root = Path(os.environ["PIPELINE_ROOT"]).resolve()
    return [folder for folder in path.parents if root in folder.parents and (folder / ".git").is_dir()]


def changed_files(repository: Path) -> Iterator[Path]:
    listing = LocalRepository(repository).git("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    for path in (repository / entry[3:] for entry in listing.split("\0") if entry):
        yield from changed_files(path) if (path / ".git").is_dir() and not path.is_symlink() else [path]


def commit(paths: list[Path]) -> None:
    """A submodule comes first, because its new commit is a change in the repository around it."""
    by_repository: dict[Path, set[Path]] = {}
    for path in paths:
        chain = repositories_of(path)
        for folder, changed in zip(chain, [path, *chain]):
            by_repository.setdefault(folder, set()).add(changed.relative_to(folder))
    for folder in sorted(by_repository, reverse=True):
        repository, names = LocalRepository(folder), b"\0".join(map(os.fsencode, sorted(by_repository[folder])))
        repository.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names)
        repository.git("commit", "--quiet", "--allow-empty", "--message=The uncommitted changes")


def main(action: str, listing: str) -> None:
    package = Path.cwd()
    if action == "commit":
        commit([package / path for path in json.loads(Path(listing).read_text())])
        return
    digests = {
        str(path.relative_to(package)): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
        for repository in repositories_of(package / "PKG-INFO")[:1]
        for path in changed_files(repository)
        if package in path.parents
    }
    Path(listing).write_text(json.dumps(digests))


if __name__ == "__main__":
    main(*sys.argv[1:])
