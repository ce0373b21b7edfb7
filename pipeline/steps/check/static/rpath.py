"""`rpath`: no library searches the build machine, the current folder or the CUDA stubs."""

import posixpath
import re
from fnmatch import fnmatchcase

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static import loader
from pipeline.steps.check.static.subject import Subject

NAME = "rpath"

_SYSTEM_FOLDER = re.compile(r"(/usr|/usr/local)?/lib(32|64)?(/\w+-linux-\w+)?|/usr/lib/swift|/System/Library/.*")
_VENDOR_FOLDER = re.compile(
    r"(/opt/(rocm(-[\d.]+)?|amdgpu|cuda|nvidia|intel|habanalabs|homebrew|local)"
    r"|/usr/local/(cuda(-[\d.]+)?|musa(-[\d.]+)?|nvidia|Ascend|opt)|(/usr)?/lib(64)?)(/.*)?"
)
"""Where the installers of GPU runtimes, and package managers, put libraries on users' machines too."""
_MANYLINUX_PYTHONS = "/opt/_internal/"
"""auditwheel leaves entries below it in the libraries that it need not repair. Only that image has the folder."""


def check(subject: Subject) -> CheckResult:
    package = subject.package
    if not package.binaries:
        return results.skipped(NAME, subject.why_no_binaries)
    faults, unused = [], []
    for library in package.binaries:
        for entry in dict.fromkeys(library.rpaths):
            fault = _fault(entry, package)
            if not fault or any(fnmatchcase(entry, glob) for glob in subject.settings.allow_rpaths):
                continue
            if _is_harmless(entry, library, package):
                unused.append(f"{entry} in {library.path}")
            else:
                faults.append(f"{library.path}: {fault}")
    entries = {library.path: library.rpaths for library in package.binaries if library.rpaths}
    count = counted(sum(map(len, entries.values())), "entry")
    detail = f"{count} in {results.binaries(package)}, none at fault"
    if unused:
        detail += f"\nleft from the build, but harmless: {results.few(unused, 3)}"
    return results.judged(NAME, faults, detail, entries=entries, harmless=unused)


def _fault(entry: str, package: Package) -> str | None:
    if not entry:
        return "an empty entry makes the loader search the current folder"
    if "stubs" in entry.split("/"):
        return f"{entry} holds the CUDA stubs, which would be loaded in place of the driver"
    if loader.ORIGIN.match(entry) or entry.startswith("@executable_path"):
        return None
    if not entry.startswith("/"):
        return f"{entry} is relative to the current folder, not to the library"
    is_replaced_by_conda = package.metadata.conda and "placehold" in entry
    folder = posixpath.normpath(entry)
    if is_replaced_by_conda or _SYSTEM_FOLDER.fullmatch(folder) or _VENDOR_FOLDER.fullmatch(folder):
        return None
    return f"{entry} is a folder of the build machine"


def _is_harmless(entry: str, library: Library, package: Package) -> bool:
    if library.system == "macos":
        return not _uses_rpaths(library, package)
    return entry.startswith(_MANYLINUX_PYTHONS) and "stubs" not in entry


def _uses_rpaths(library: Library, package: Package) -> bool:
    """macOS looks at the entries only for names that start with @rpath, here or in a library that this one loads."""
    by_name = {other.name: other for other in package.binaries}
    loaded = [library]
    for current in loaded:
        if any(name.startswith("@rpath/") for name in current.needed):
            return True
        children = (by_name.get(posixpath.basename(name)) for name in current.needed)
        loaded += [child for child in children if child and child not in loaded]
    return False
