"""Which checkouts have used this cache, and when each last used which image."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from pipeline.model.trees import digest_of
from pipeline.storage.files import remove
from pipeline.storage.store import Store


class KnownProject(NamedTuple):
    root: Path
    """It may have been deleted since."""
    images: dict[str, float]
    """By tag: the time of its last use."""


class Projects:
    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder / "projects"

    def note(self, root: Path, images: Iterable[str]) -> bool:
        """Returns whether one of the images is new to the checkout."""
        folder = self._folder / digest_of(os.fsencode(root))[:16]
        if not (folder / "path").exists():
            self._store.write(folder / "path", os.fsencode(root))
        files = [folder / _use_of(tag) for tag in images]
        is_new = not all(file.exists() for file in files)
        for file in files:
            file.touch()
        return is_new

    def all(self) -> list[KnownProject]:
        found = []
        for file in self._folder.glob("*/path"):
            uses = {unquote(f.name.removeprefix("image-")): f.stat().st_mtime for f in file.parent.glob("image-*")}
            found.append(KnownProject(Path(os.fsdecode(file.read_bytes())), uses))
        return sorted(found, key=lambda project: project.root)

    def images_by_last_use(self) -> list[str]:
        """The oldest first."""
        uses = sorted((time, tag) for project in self.all() for tag, time in project.images.items())
        return list(dict.fromkeys(tag for _, tag in reversed(uses)))[::-1]

    def forget_image(self, tag: str) -> None:
        for file in self._folder.glob(f"*/{_use_of(tag)}"):
            remove(file)


def _use_of(tag: str) -> str:
    return f"image-{quote(tag, safe='')}"
