"""The edit checkout in which the user resolves an update's conflicts, and what the next update needs to go on."""

from pathlib import Path

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.plan import SourcePlan
from pipeline.sources import editing, saving
from pipeline.storage.ownership import remove_file, write_file
from pipeline.storage.store import Store
from pipeline.update.changes import read

_RESTART = "Add --restart to discard that work"


class _Stopped(msgspec.Struct):
    """An update that stopped at a conflict."""

    asked: str | None
    """The value of --to."""
    commit: str
    originals: str
    """A hash of the project's patch files."""
    resolved: dict[str, bytes] | None
    """The patch files, if the checkout has moved on from a series in which the user has resolved conflicts."""


class Checkout:
    def __init__(self, state: Path, name: str, asked: str | None, store: Store, *, restart: bool) -> None:
        self.folder, self._file = state / "edit" / name, state / "edit" / f"{name}.update.json"
        self._asked, self._store = asked, store
        if restart:
            editing.discard_unsaved_work(self.folder)
            remove_file(self._file, replaces=read(self._file))
        self.has_work = editing.has_unsaved_work(self.folder)
        self._taken: editing.EditState | None = None
        """Set once the checkout's commits are among the update's patches."""
        self._stopped = None
        try:
            if data := read(self._file):
                self._stopped = msgspec.json.decode(data, type=_Stopped)
        except msgspec.DecodeError as error:
            raise ConfigError(f"{self._file} is damaged ({error}). Add --restart to begin again.") from None
        if self._stopped and not (self.has_work or self._stopped.resolved):
            self._stopped = None
        self.was_edited = self.has_work or self._stopped is not None
        """Whether the update has work of the user's in it."""

    def commit_to_resume(self) -> str | None:
        """A branch may have moved while the user was resolving."""
        return self._stopped.commit if self._stopped and self._stopped.asked == self._asked else None

    def earlier_files(self, commit: str, originals: str) -> dict[str, bytes] | None:
        """The patch files that the checkout was made from, unless those are the project's."""
        if self.has_work and (other := saving.upstream_commit(self.folder)) != commit:
            raise ConfigError(
                f"{self.folder} has unsaved work on another commit. {_RESTART}, save it with `pipeline patches save`, "
                f"or go on from it with --to {other}"
            )
        if not (self._stopped and self._stopped.resolved):
            return None
        if (self._stopped.commit, self._stopped.originals) != (commit, originals):
            raise ConfigError(
                f"an update to {self._stopped.commit} is unfinished, and has conflicts that you resolved. "
                f"It can go on only to that commit, and from the same patch files. {_RESTART}."
            )
        return self._stopped.resolved

    def open(self, source: SourcePlan, folders: list[str], originals: str, files: dict[str, bytes]) -> None:
        """Put a series into the checkout. `files` are the update's patch files so far."""
        stopped = _Stopped(self._asked, source.commit, originals, files if self.was_edited or self._taken else None)
        write_file(self._file, msgspec.json.encode(stopped), replaces=read(self._file))
        self._mark_saved()
        editing.check_out(source, folders, self.folder, self._store)

    def take(self, root: Path) -> list[str]:
        """Write its commits as patches below `root`. Raises Unresolved while it has a conflict."""
        lines, self._taken = saving.write_patches(self.folder, root)
        return lines

    def close(self) -> None:
        """Call it when the project's files have been rewritten."""
        self._mark_saved()
        remove_file(self._file, replaces=read(self._file))

    def _mark_saved(self) -> None:
        if self._taken:
            saving.mark_saved(self.folder, self._taken)
            self._taken = None
