"""A git repository that reads its objects from mirrors through git's "alternates", so creating one copies nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .git import IDENTITY, run_git

_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **IDENTITY}


class LocalRepository:
    def __init__(self, folder: Path, index: Path | None = None) -> None:
        self.folder = folder.absolute()
        self.git_dir = self.folder / ".git"
        self.index = index.absolute() if index else self.git_dir / "index"

    def create(self, stores: Sequence[str], commit: str, tags: Mapping[str, str], shallow: Sequence[str] = ()) -> None:
        """`stores` are the folders whose `objects` are shared. The first must contain the commit's history."""
        if self.git_dir.is_dir() and not self.git_dir.is_symlink():
            shutil.rmtree(self.git_dir)
        elif os.path.lexists(self.git_dir):
            self.git_dir.unlink()
        files = {
            "HEAD": f"{commit}\n",
            "config": "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n[gc]\n\tauto = 0\n",
            "objects/info/alternates": "".join(f"{os.path.abspath(store)}/objects\n" for store in stores),
            "packed-refs": "".join(f"{tags[name]} refs/tags/{name}\n" for name in sorted(tags)),
        }
        if Path(stores[0], "shallow").exists():
            shallow = [*shallow, *Path(stores[0], "shallow").read_text().split()]
        if shallow:
            files["shallow"] = "".join(f"{each}\n" for each in sorted(set(shallow)))
        for folder in ("objects/info", "refs/heads"):
            (self.git_dir / folder).mkdir(parents=True)
        for name, text in files.items():
            (self.git_dir / name).write_bytes(os.fsencode(text))

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.git_bytes(*arguments, stdin=stdin)).rstrip("\n")

    def git_bytes(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return run_git(self.folder, arguments, self.environment(), stdin)

    def environment(self) -> dict[str, str]:
        """GIT_DIR is explicit: in a folder nested in another repository, `git apply` would skip patches silently."""
        where = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.folder), "GIT_INDEX_FILE": str(self.index)}
        return {**_ENVIRONMENT, **where}
