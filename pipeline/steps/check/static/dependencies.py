"""`dependencies`: every needed library resolves, and nothing forbidden is linked."""

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.static import loader, preloading, providers
from pipeline.steps.check.static.subject import Subject, named_by

NAME = "dependencies"
DEPENDENCY, PRELOADED = "dependency ", "preloaded "
_UNRESOLVED, _UNKNOWN = "unresolved", "unknown"
_TEST_PROGRAM = re.compile(r"(^|/)tests?[/_]|(_test|Test)$")
"""Test runners set LD_LIBRARY_PATH, and no user starts these. PyTorch ships one that has no rpath to libtorch."""
_LABELS = {
    "library-path": "found by its test programs only through LD_LIBRARY_PATH",
    "beside": "beside it",
    "preloaded": "assumed to be loaded by the package first",
}


def check(subject: Subject) -> CheckResult:
    package, settings = subject.package, subject.settings
    if not package.binaries:
        return results.skipped(NAME, subject.why_no_binaries)
    needs = listing(subject)
    faults = []
    for library in package.binaries:
        if glob := named_by(library.name, settings.forbid_libraries):
            faults.append(f"{library.path} is forbidden by {glob!r}")
        for name, origin in needs[library.path].items():
            if glob := named_by(name, settings.forbid_libraries):
                faults.append(f"{library.path} needs {name}, which is forbidden by {glob!r}")
            elif origin == _UNRESOLVED:
                faults.append(f"{library.path} needs {name}, {_why_unresolved(name, subject)}")
        faults += _forbidden_symbols(library, settings.forbid_symbols)
    unknown = {name for origins in needs.values() for name, origin in origins.items() if origin == _UNKNOWN}
    if unknown and not faults:
        why = f"cannot tell what supplies {results.few(unknown)}: pass its package, or check the installed folder"
        return results.skipped(NAME, why, needs=needs)
    return results.judged(NAME, faults, _describe(needs, results.binaries(package)), needs=needs)


def listing(subject: Subject) -> dict[str, dict[str, str]]:
    """For each library, where each library that it needs comes from."""
    lookups = loader.resolve(subject.package)
    return {
        library.path: {name: _origin(name, library, subject, lookups) for name in names}
        for library, names in lookups.items()
    }


def _origin(name: str, library: Library, subject: Subject, lookups: preloading.Lookups) -> str:
    lookup = lookups[library][name]
    if lookup.found:
        return f"{'package' if lookup.found in subject.package.members else 'beside'} {lookup.found}"
    if providers.is_on_platform(name, library, subject):
        return "platform"
    if providers.comes_with_gpu(name):
        return "driver"
    if named_by(name, subject.settings.allow_libraries):
        return "allowed"
    if dependency := providers.dependency_with(name, lookup, subject):
        return DEPENDENCY + dependency
    if name in library.optional:
        return "optional"
    if supplier := preloading.loaded_first(name, library, subject.package, lookups):
        return PRELOADED + supplier.path
    is_test = library.is_program and _TEST_PROGRAM.search(library.path) and ".data/scripts/" not in library.path
    if is_test and any(name == other.name for other in subject.package.libraries):
        return "library-path"
    # All of a conda package's dependencies put their libraries into one folder, under any name.
    unseen = set(subject.package.metadata.conda_only()) - {other.metadata.name for other in subject.neighbours}
    return _UNKNOWN if unseen and not name.startswith("/") else _UNRESOLVED


def _why_unresolved(name: str, subject: Subject) -> str:
    for member in subject.package.members:
        if posixpath.basename(member) == posixpath.basename(name):
            return f"which is unresolved: the package has {member}, but no rpath leads the loader there"
    return "which is unresolved: not in the package, a declared dependency, the platform or `allow-libraries`"


def _forbidden_symbols(library: Library, globs: Sequence[str]) -> Iterator[str]:
    if not globs:
        return
    forbidden = re.compile("|".join(map(fnmatch.translate, globs)))
    found: set[str] = set()
    for batch in library.symbols():
        names = [name.removeprefix(b"_") for name in batch] if library.system == "macos" else batch
        for name, readable in zip(names, demangle(names), strict=True):
            spellings = (readable, readable.partition("(")[0], name.decode(errors="replace"))
            if any(map(forbidden.match, spellings)):
                found.add(readable[:200])
    if found:
        yield f"{library.path} has {counted(len(found), 'forbidden symbol')}: {results.few(found, 3)}"


def _describe(needs: dict[str, dict[str, str]], counted: str) -> str:
    origins = {(posixpath.basename(name), origin) for found in needs.values() for name, origin in found.items()}
    inside = Counter(origin.partition(" ")[0] for _, origin in origins)["package"]
    lines = [f"all needs of {counted} resolve, {inside} inside the package"]
    outside: dict[str, set[str]] = {}
    for name, origin in sorted(origins):
        if not origin.startswith("package "):
            outside.setdefault(_LABELS.get(origin.partition(" ")[0], origin), set()).add(name)
    return "\n".join(lines + [f"{origin}: {results.few(names, 20)}" for origin, names in sorted(outside.items())])
