"""`stable-abi`: an abi3 package uses only what the stable ABI of its oldest Python has."""

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import formats, results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static.file_format import dotted
from pipeline.steps.check.static.subject import Subject

NAME = "stable-abi"


def libraries(package: Package) -> list[Library]:
    """Those that promise to keep to the stable ABI, by the wheel's tag or else by their name."""
    if package.metadata.minimum_python:
        return list(package.libraries)
    return [library for library in package.libraries if ".abi3." in library.name and not package.metadata.pythons]


def check(subject: Subject) -> CheckResult:
    package = subject.package
    if not (promising := libraries(package)):
        return results.skipped(NAME, "it has no library for Python's stable ABI (abi3)")
    import abi3info  # type: ignore[import-untyped]

    added = {
        s.name: (it.added.major, it.added.minor) for s, it in (*abi3info.FUNCTIONS.items(), *abi3info.DATAS.items())
    }
    stated = dotted(package.metadata.minimum_python) if package.metadata.minimum_python else subject.python
    oldest = tuple(int(part) for part in stated.rstrip("t").split(".")[:2]) if stated else None
    faults, needed = [], (3, 2)
    for library in promising:
        used = {symbol.name for symbol in formats.imports(library) if symbol.name.startswith(("Py", "_Py"))}
        unstable = used - added.keys()
        for other in (other for each in (package, *subject.neighbours) for other in each.libraries if unstable):
            if not other.name.startswith("libpython"):  # PySide, for one, has libraries with such names of its own.
                unstable -= {name.decode(errors="replace") for name in formats.exports(other)}
        if unstable:
            faults.append(f"{library.path} uses {results.few(unstable)}, which the stable ABI does not have")
        versions = {name: added[name] for name in used & added.keys()}
        needed = max([needed, *versions.values()])
        if newer := [f"{name} ({_spelt(since)})" for name, since in versions.items() if oldest and since > oldest]:
            faults.append(f"{library.path} is for Python {stated} and later, but uses the newer {results.few(newer)}")
    detail = f"{counted(len(promising), 'library')} within the stable ABI of Python {_spelt(needed)}"
    return results.judged(NAME, faults, detail, needs_python=_spelt(needed))


def _spelt(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
