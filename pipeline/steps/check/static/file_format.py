"""`format`: each binary is a whole ELF or Mach-O file that the loader accepts, for the right machine and Python."""

import re
from collections.abc import Iterator

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.static import platforms
from pipeline.steps.check.static.subject import Subject

NAME = "format"

_FORMATS = {"linux": "ELF", "macos": "Mach-O"}
_EXTENSION = re.compile(r"\.cpython-(\d\d+t?)[dmu]*(?:-(\w+)-linux-\w+|-\w+)?\.so$")
_FREE_THREADED_SYMBOLS = ("_Py_DecRefShared", "_Py_MergeZeroLocalRefcount")
_SPELLINGS = {"i386": "i686", "arm": "armv7l", "powerpc64le": "ppc64le", "powerpc64": "ppc64"}


def check(subject: Subject) -> CheckResult:
    package = subject.package
    faults = [f"{name}: {why}" for name, why in package.unreadable.items()]
    if not package.binaries:
        return results.failed(NAME, faults) if faults else results.skipped(NAME, subject.why_no_binaries)
    faults += _stated_python_faults(subject)
    for library in package.binaries:
        found = (*_machine_faults(library, subject), *_python_faults(library, subject), *_refusals(library, subject))
        faults += [f"{library.path}: {fault}" for fault in dict.fromkeys((*found, *_gil_faults(library, subject)))]
    machines = sorted({machine for library in package.binaries for machine in library.machines})
    kind = _FORMATS[package.binaries[0].system]
    detail = f"{results.binaries(package, f'whole {kind} ')} for {' and '.join(machines)}"
    libraries, programs = ([each.path for each in group] for group in (package.libraries, package.programs))
    return results.judged(NAME, faults, detail, libraries=libraries, programs=programs, machines=machines)


def extension_python(library: Library) -> str | None:
    """The only Python version, such as `311`, that imports a file of this name."""
    match = _EXTENSION.search(library.path)
    return match[1] if match else None


def dotted(python: str) -> str:
    return f"{python[0]}.{python[1:]}"


def _refusals(library: Library, subject: Subject) -> Iterator[str]:
    yield from library.refusals
    if library in subject.package.programs:
        return
    if not library.loadable:
        yield "it is a program or an object file, not a shared library"
    elif library.executable_stack and not any(tag.startswith("musllinux") for tag in subject.platforms):
        yield "it needs an executable stack, so glibc 2.41 and later refuse to load it. Link it with -Wl,-z,noexecstack"


def _machine_faults(library: Library, subject: Subject) -> Iterator[str]:
    package = subject.package
    actual = f"{_FORMATS[library.system]} for {' and '.join(library.machines)}"
    for tag in subject.platforms:
        platform = platforms.parse(tag)
        if not platform or platform.system != library.system or not set(platform.machines) <= set(library.machines):
            yield f"it is {actual}, but the package is tagged {tag}"
            return
    if not subject.platforms and (library.system != package.system or package.machine not in library.machines):
        yield f"it is {actual}, but the other libraries are for {package.machine} {package.system}"
    named = match[2] if (match := _EXTENSION.search(library.path)) else None
    if named and _SPELLINGS.get(named, named) not in library.machines:
        yield f"it is {actual}, but its name says {named}"
    is_for_glibc = bool(subject.platforms) and all(tag.startswith("manylinux") for tag in subject.platforms)
    stem, is_for_musl, _ = library.path.rpartition("-linux-musl.so")
    if named and is_for_glibc and is_for_musl and f"{stem}-linux-gnu.so" not in package.members:
        yield f"only a Python built with musl imports it, but the package is tagged {subject.platforms[0]}"


def _stated_python_faults(subject: Subject) -> list[str]:
    metadata, wanted = subject.package.metadata, _wanted(subject)
    if wanted and metadata.pythons and not any(_fits(python, wanted) for python in metadata.pythons):
        return [f"{subject.package.path.name} is for Python {dotted(metadata.pythons[0])}, not {dotted(wanted)}"]
    if wanted and metadata.minimum_python and int(wanted.rstrip("t")) < int(metadata.minimum_python):
        return [f"{subject.package.path.name} needs Python {dotted(metadata.minimum_python)}, not {dotted(wanted)}"]
    return []


def _python_faults(library: Library, subject: Subject) -> Iterator[str]:
    python, metadata, wanted = extension_python(library), subject.package.metadata, _wanted(subject)
    if not python or _has_other_builds(library, subject):
        return
    if metadata.pythons and python not in metadata.pythons:
        yield f"only Python {dotted(python)} imports it, but the package is for {dotted(metadata.pythons[0])}"
    elif metadata.any_python:
        yield f"only Python {dotted(python)} imports it, but the package is tagged for other versions too"
    elif wanted and not metadata.pythons and not _fits(python, wanted):
        yield f"only Python {dotted(python)} imports it, not {dotted(wanted)}"


def _gil_faults(library: Library, subject: Subject) -> Iterator[str]:
    """A free-threaded Python lays objects out differently, and so counts references with functions of its own."""
    package = subject.package
    pythons = package.metadata.pythons or (_wanted(subject) or "",)
    python = next((python for python in pythons if python.endswith("t")), None)
    if not python or library not in package.extensions or extension_python(library) not in (None, python):
        return
    preferred = f"{library.path.removesuffix('.so').removesuffix('.abi3')}.cpython-{python}-"
    if any(other.path.startswith(preferred) for other in package.libraries):
        return
    counts_with_gil = library.holds_name("_Py_Dealloc") and not any(map(library.holds_name, _FREE_THREADED_SYMBOLS))
    if library.name.endswith(".abi3.so"):
        yield f"it is an abi3 module, which the free-threaded Python {dotted(python)} cannot load"
    elif counts_with_gil and not library.name.endswith(".abi3t.so"):
        yield f"it was compiled for a Python with the GIL, so the free-threaded Python {dotted(python)} cannot load it"


def _has_other_builds(library: Library, subject: Subject) -> bool:
    """A wheel for many Pythons may carry one build of a module for each."""
    stem = library.path.partition(".cpython-")[0] + ".cpython-"
    others = (other for other in subject.package.libraries if other is not library)
    return subject.package.metadata.any_python and any(other.path.startswith(stem) for other in others)


def _wanted(subject: Subject) -> str | None:
    match = re.match(r"(\d)\.(\d+)(?:\.\d+)?(t?)", subject.python or "")
    return "".join(match.groups()) if match else None


def _fits(python: str, wanted: str) -> bool:
    return wanted in (python, python.rstrip("t"))
