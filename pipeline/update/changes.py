"""Changes to the project's files, which are held back until the session has passed."""

import os
from pathlib import Path, PurePath

from pipeline.agent.repository import LocalRepository
from pipeline.common.errors import ConfigError
from pipeline.model.trees import Entry, Tree
from pipeline.sources.carrying import DIFF_OPTIONS
from pipeline.sources.git import git
from pipeline.storage.ownership import remove_file, write_file
from pipeline.storage.store import Store


def read(file: Path) -> bytes | None:
    return file.read_bytes() if file.exists() else None


class Changes:
    def __init__(self) -> None:
        self.files: dict[str, tuple[bytes | None, bytes | None]] = {}
        """By path in the project: the content before and after. None is a file that does not exist."""

    def put(self, path: str, before: bytes | None, after: bytes | None) -> None:
        if before != after:
            path = os.path.normpath(path)
            self.files[path] = self.files.get(path, (before,))[0], after

    def add(self, later: "Changes") -> None:
        for path, (before, after) in later.files.items():
            self.put(path, before, after)

    def applied_to(self, files: Tree, store: Store) -> Tree:
        """The project's files as a run will see them afterwards."""
        changed = {path: after for path, (before, after) in self.files.items() if path in files or before is None}
        written = {path: Entry("file", store.add_bytes(after)) for path, after in changed.items() if after is not None}
        return {path: entry for path, entry in files.items() if path not in changed} | written

    def write(self, root: Path) -> None:
        """All of them, or none."""
        if path := next((path for path, (before, _) in self.files.items() if read(root / path) != before), ""):
            raise ConfigError(f"{path} was changed during the update, so nothing is written. Run the command again.")
        try:
            for path, (before, after) in self.files.items():
                _replace(root / path, before, after)
        except BaseException:
            for path, (before, after) in self.files.items():
                if read(root / path) == after:
                    _replace(root / path, after, before)
            raise

    def as_patch(self, prefix: str, store: Store) -> bytes:
        """For `git apply`. `prefix` is the project's folder in its repository."""
        with store.temporary() as folder:
            git(folder.parent, "init", "--quiet", "--template=", folder.name)
            repository, trees = LocalRepository(folder), []
            for side in (0, 1):
                repository.git("read-tree", "--empty")
                for path, versions in self.files.items():
                    if (content := versions[side]) is not None:
                        blob = repository.git("hash-object", "-w", "--stdin", stdin=content)
                        name = os.path.normpath(PurePath(prefix, path))
                        repository.git("update-index", "--add", "--cacheinfo", "100644", blob, name)
                trees.append(repository.git("write-tree"))
            return repository.git_bytes("diff-tree", *DIFF_OPTIONS, *trees)


def _replace(file: Path, old: bytes | None, new: bytes | None) -> None:
    if new is None:
        remove_file(file, replaces=old)
    else:
        write_file(file, new, replaces=old)
