"""Which GPU sources belong to a wheel: all that its step can see, except those of other packages."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pipeline.model.build_record import BuildRecord
from pipeline.steps.context import StepContext
from pipeline.storage.files import walk

_DECLARES_A_PACKAGE = re.compile(rb"^\W*\[(build-system|project|tool\.poetry)\]", re.MULTILINE)
"""A pyproject.toml without these holds only the settings of tools."""


class DeviceSources:
    """Make it before the build, which may copy or generate more."""

    def __init__(self, context: StepContext, package: Path, suffixes: tuple[str, ...]) -> None:
        self._context, self._package = context, Path(os.path.normpath(package))
        self._sources, self._packages = set[Path](), set[Path]()
        for path, content in _files(context):
            if path.name.endswith(suffixes):
                self._sources.add(path)
            elif path.name == "setup.py" or (path.name == "pyproject.toml" and _DECLARES_A_PACKAGE.search(content())):
                self._packages.add(path.parent)

    def of_the_wheel(self, record: BuildRecord) -> list[str]:
        """Another package's count if the build compiled any of its files, as with a vendored library."""
        root, src = self._context.root, self._context.src
        compiled = {self._owner(root / source) for each in record.compiles for source in each.sources}
        found = (path for path in self._sources if self._owner(path) in (None, self._package, *compiled))
        return sorted(str(path.relative_to(src if path.is_relative_to(src) else root)) for path in found)

    def _owner(self, path: Path) -> Path | None:
        return next((folder for folder in path.parents if folder in self._packages), None)


def _files(context: StepContext) -> Iterator[tuple[Path, Callable[[], bytes]]]:
    """Each with its path in the workspace, and a way to read it."""
    root = context.root
    trees = {tree: tree for tree in (context.src, *(root / "sources" / name for name in context.inputs.commits))}
    trees |= {root / "downloads" / name: folder for name, folder in context.downloads.items() if folder.is_dir()}
    for tree, folder in trees.items():
        for path, status in walk(folder, partial(_is_skipped, context, tree)):
            if stat.S_ISREG(status.st_mode):
                yield tree / path, (folder / path).read_bytes
    for path, entry in context.inputs.left_out_of_sdist.items():
        yield context.src / path, partial(context.stored, entry.value)


def _is_skipped(context: StepContext, tree: Path, path: str) -> bool:
    return os.path.basename(path) == ".git" or (bool(context.kept) and tree / path in context.kept)
