"""Passing one checkout of a source from step to step, so that steps which only read it do not each keep a copy.

A step always has a private, writable copy. If it passes, has changed nothing there and has left no build folder that
depends on the files' times, that copy becomes the spare. The next step that has no copy takes it, and git then updates
it like the step's own.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.execution.preparing import source_changes
from pipeline.execution.workspaces.workspace import Workspace
from pipeline.storage.files import real_folder, remove

_IGNORED = (".git", "__pycache__", ".pytest_cache")
"""What reading a source with git or Python leaves there. Each checkout removes these, or makes them anew."""


class Checkout:
    """One source in one workspace."""

    def __init__(self, workspace: Workspace, name: str, src: str) -> None:
        """`src` is the step's copy of the project, which may lie in the source."""
        self._workspace, self._name = workspace, name
        self._folder, self._index = workspace.root / "sources" / name, workspace.root / "stage" / f"{name}.index"
        self._spare = workspace.run.state / "work/.spare" / name
        self._moving = workspace.private / "moving"
        self._project = src.removeprefix(prefix) if src.startswith(prefix := f"sources/{name}/") else None

    def take_spare(self) -> None:
        """If there is one, and the step has no copy. A rename decides between steps that ask at the same time."""
        if os.path.lexists(self._index):
            return
        remove(self._moving)
        try:
            self._spare.rename(self._moving)
        except FileNotFoundError:
            return
        root, files = self._workspace.root, self._moving / "files"
        if self._project:
            parent, name = os.path.split(self._project)
            remove(place := real_folder(files, parent) / name)
            real_folder(root, f"sources/{self._name}/{self._project}").rename(place)
        remove(real_folder(root, f"sources/{self._name}"))
        files.rename(self._folder)
        (self._moving / "index").rename(real_folder(root, "stage") / self._index.name)
        remove(self._moving)

    def give_up_if_unchanged(self, since: int, generated: Iterable[str]) -> None:
        """`since` is a ctime from before the step began. `generated` are the files that its needs added."""
        for path in (self._folder, self._index):
            if path.resolve() != self._workspace.root.resolve() / path.relative_to(self._workspace.root):
                return  # The step put a link on the way there.
        if not (self._folder.is_dir() and self._index.is_file()) or self._changed(since):
            return
        source_changes.delete(self._folder, generated)
        if self._project:
            remove(real_folder(self._folder, self._project))
        remove(self._moving)
        self._moving.mkdir()
        self._index.rename(self._moving / "index")
        self._folder.rename(self._moving / "files")
        self._spare.parent.mkdir(exist_ok=True)
        with suppress(OSError):  # There is a spare already.
            self._moving.rename(self._spare)
        remove(self._moving)

    def _changed(self, since: int) -> bool:
        """No program can set a ctime. git's own check is too coarse: it misses most changes of a file's mode."""
        project = str(self._folder / self._project) if self._project else None
        pending: list[str | Path] = [self._index, self._folder]
        while pending:
            status = os.lstat(path := pending.pop())
            is_folder = stat.S_ISDIR(status.st_mode)
            if status.st_ctime_ns >= since and not (is_folder and status.st_mode & 0o777 == 0o755):
                return True
            if is_folder:
                children = (f"{path}/{name}" for name in os.listdir(path) if name not in _IGNORED)
                pending += (child for child in children if child != project)
        return False
