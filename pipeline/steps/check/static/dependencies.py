"""`dependencies`: every needed library resolves, and nothing forbidden is linked."""

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.static import loader, providers
from pipeline.steps.check.static.subject import NO_LIBRARIES, Subject, named_by

NAME = "dependencies"
DEPENDENCY = "dependency "
_UNRESOLVED, _UNKNOWN = "unresolved", "unknown"


def check(subject: Subject) -> CheckResult:
    package, settings = subject.package, subject.settings
    if not package.libraries:
        return results.skipped(NAME, NO_LIBRARIES)
    needs = listing(subject)
    faults = []
    for library in package.libraries:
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
    return results.judged(NAME, faults, _describe(needs), needs=needs)


def listing(subject: Subject) -> dict[str, dict[str, str]]:
    """For each library, where each library that it needs comes from."""
    return {
        library.path: {name: _origin(name, lookup, library, subject) for name, lookup in lookups.items()}
        for library, lookups in loader.resolve(subject.package).items()
    }


def _origin(name: str, lookup: loader.Lookup, library: Library, subject: Subject) -> str:
    if lookup.found:
        return f"{'package' if lookup.found in subject.package.members else 'beside'} {lookup.found}"
    if providers.is_on_platform(name, library, subject):
        return "platform"
    if providers.is_driver(name):
        return "driver"
    if named_by(name, subject.settings.allow_libraries):
        return "allowed"
    if dependency := providers.dependency_with(name, lookup, subject):
        return DEPENDENCY + dependency
    if name in library.optional:
        return "optional"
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
        yield f"{library.path} has {results.counted(len(found), 'forbidden symbol')}: {results.few(found, 3)}"


def _describe(needs: dict[str, dict[str, str]]) -> str:
    origins = {(posixpath.basename(name), origin) for found in needs.values() for name, origin in found.items()}
    inside = Counter(origin.partition(" ")[0] for _, origin in origins)["package"]
    lines = [f"all needs of {results.counted(len(needs), 'library')} resolve, {inside} inside the package"]
    outside: dict[str, set[str]] = {}
    for name, origin in sorted(origins):
        if not origin.startswith("package "):
            outside.setdefault("beside it" if origin.startswith("beside ") else origin, set()).add(name)
    return "\n".join(lines + [f"{origin}: {results.few(names, 20)}" for origin, names in sorted(outside.items())])
