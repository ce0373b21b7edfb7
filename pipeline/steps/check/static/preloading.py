"""Libraries that no rpath leads to, but that the loader knows by their soname because they are loaded already."""

import posixpath
import re
from collections.abc import Mapping

from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static.loader import Lookup, loaded_by

Lookups = Mapping[Library, Mapping[str, Lookup]]


def loaded_first(name: str, needer: Library, package: Package, lookups: Lookups) -> Library | None:
    """The library with this soname, if the package loads it before `needer`."""
    supplier = next((library for library in package.libraries if library.soname == name), None)
    if supplier is None or needer in package.programs:
        return None
    loads = {library: loaded_by(library, lookups) for library in package.libraries}
    bringers = [library for library, loaded in loads.items() if supplier in loaded and needer not in loaded]
    if any(_is_loaded_by_python(bringer, needer, package) for bringer in bringers):
        return supplier
    if needer in package.extensions or any(needer in loaded[1:] for loaded in loads.values()):
        return None
    # What is left is opened with dlopen. Unless Python does that, it is a plug-in of another library of the package.
    hosts = package.extensions if _is_loaded_by_python(needer, needer, package) else package.own_libraries()
    return supplier if any(bringer in hosts for bringer in bringers) else None


def _is_loaded_by_python(library: Library, needer: Library, package: Package) -> bool:
    """Whether Python code names the library's file, or an __init__.py above `needer` imports it as a module."""
    stem = re.escape(library.name.partition(".")[0])
    if library not in package.extensions:
        named = re.compile(rf"""^[^#\n]*["'/]{stem}["'.]""", re.MULTILINE)
        return any(
            named.search(text) for text in package.python_sources.values() if library.name.partition(".")[0] in text
        )
    imported = re.compile(rf"^\s*(from|import)\b[^#\n]*\b{stem}\b", re.MULTILINE)
    return any(
        imported.search(text)
        for path, text in package.python_sources.items()
        if posixpath.basename(path) == "__init__.py" and needer.path.startswith(path.removesuffix("__init__.py"))
    )
