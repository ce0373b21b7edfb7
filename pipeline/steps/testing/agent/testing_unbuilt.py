"""Keeps a source's unbuilt tree from hiding the package of the same name in the image."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every process down.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_SOURCES = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..", "sources")) + os.sep
_PROJECT = os.path.realpath(os.environ.get("PIPELINE_SRC", os.devnull)) + os.sep


def _in_a_source(path: str) -> bool:
    """The project may lie inside a source, and is none."""
    try:
        real = os.path.realpath(path) + os.sep
    except FileNotFoundError:  # A relative path, and a test has removed the current folder.
        return False
    return real.startswith(_SOURCES) and not real.startswith(_PROJECT)


def search_working_folder_last() -> None:
    """`python -m` puts it first, and plain `pytest` does not. It stays, since tests may import helpers from it."""
    if sys.path[0] == os.getcwd() and _in_a_source(sys.path[0]):
        sys.path.append(sys.path.pop(0))


def _is_built(package: str) -> bool:
    return any(name.endswith(".so") for _, _, names in os.walk(package) for name in names)


class BuiltFirst:
    """However a source gets onto `sys.path`: if the image's package has compiled code and the source's has none."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        entries = [str(entry) for entry in sys.path if os.path.isfile(os.path.join(str(entry), name, "__init__.py"))]
        others = [entry for entry in entries[1:] if not _in_a_source(entry)]
        if not (others and _in_a_source(entries[0])) or name in ("test", "tests"):
            return None
        if _is_built(os.path.join(entries[0], name)) or not _is_built(os.path.join(others[0], name)):
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, others)


def install() -> None:
    if os.path.isdir(_SOURCES):
        sys.meta_path.insert(1, BuiltFirst())  # After the finder of the installed wheels.
