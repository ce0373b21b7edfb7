"""`driver`, `openmp` and `copies`: a wheel holds no library that its user's process must get from one place only."""

import filecmp
import re
from collections.abc import Iterator, Sequence

from pipeline.model.record import CheckResult
from pipeline.steps.check import formats, results, torch_version
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static import loader, providers
from pipeline.steps.check.static.subject import Subject

DRIVER, OPENMP, COPIES = "driver", "openmp", "copies"

_STARTS_A_DRIVER = ("cuInit", "nvmlInit_v2", "muInit", "mtmlLibraryInit")
_STARTS_THREADS = ("GOMP_parallel", "GOMP_parallel_start", "__kmpc_fork_call")
"""What a compiler calls for `#pragma omp parallel`. Only an OpenMP runtime defines one."""
_MOST_WASTED = 0.1
"""Of a wheel's unpacked size. Sound wheels, such as pyarrow's, keep a small `libx.so` for others to link to."""
_REPAIR_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.)")


def original_name(name: str) -> str:
    """A library's name before auditwheel made it unique."""
    return _REPAIR_HASH.sub("", name)


def drivers(package: Package) -> list[Library]:
    """Its libraries that would stand in for a GPU's driver. Nothing loads a stub that is only there for the linker."""
    found = [library for library in package.libraries if package.kind == "wheel" and _is_driver(library)]
    lookups = loader.resolve(package) if found else {}
    loaded = {lookup.found for needs in lookups.values() for lookup in needs.values()}
    return [library for library in found if library.path in loaded or "/stubs/" not in library.path]


def _is_driver(library: Library) -> bool:
    """Under another name, a library with the driver's functions may only pass the calls on, which takes `dlsym`."""
    names = [original_name(name) for name in (library.name, library.soname) if name]
    if any(providers.is_driver(re.sub(r"\.so(\.\d+)*$", ".so.1", name)) for name in names):
        return True
    return _defines(library, _STARTS_A_DRIVER) and not library.holds_name("dlsym")


def check_driver(subject: Subject) -> CheckResult:
    if subject.package.kind != "wheel" or not subject.package.libraries:
        return results.skipped(DRIVER, "it is not a wheel with libraries")
    faults = [
        f"{library.path} is a GPU driver's library, which must be the one that came with the machine's kernel module"
        for library in drivers(subject.package)
    ]
    return results.judged(DRIVER, faults, "it holds no library of a GPU's driver")


def openmp_runtimes(package: Package) -> list[Library]:
    return [library for library in package.libraries if _defines(library, _STARTS_THREADS)]


def check_openmp(subject: Subject) -> CheckResult:
    if not (ours := openmp_runtimes(subject.package)):
        return results.skipped(OPENMP, "it holds no OpenMP runtime")
    faults = [
        f"{library.path} is a second OpenMP runtime beside that of {dependency}, and each starts its own threads"
        for dependency, sonames in _runtimes_of_dependencies(subject)
        for library in ours
        if library.soname not in sonames  # Or else the loader takes the first for both.
    ]
    detail = f"no dependency is known to load another runtime beside {results.few(each.path for each in ours)}"
    return results.judged(OPENMP, faults, detail)


def _runtimes_of_dependencies(subject: Subject) -> Iterator[tuple[str, set[str | None]]]:
    """The sonames in torch, and in each dependency that is at hand and whose libraries the package links to."""
    package = subject.package
    needed = {name.rpartition("/")[2] for binary in package.binaries for name in binary.needed} - package.binary_names
    uses_torch = "torch" in package.metadata.requires or any(map(torch_version.LIBRARY.fullmatch, needed))
    for other in subject.neighbours:
        is_loaded = needed & other.binary_names or (uses_torch and other.metadata.name == "torch")
        if is_loaded and (theirs := openmp_runtimes(other)):
            yield other.metadata.name or other.path.name, {library.soname for library in theirs}
    if uses_torch and package.kind == "wheel" and all(other.metadata.name != "torch" for other in subject.neighbours):
        yield "torch", {"libgomp.so.1"}


def copies(package: Package) -> list[list[Library]]:
    """The groups of a wheel's libraries that have the same bytes, and one soname by which the loader takes only one."""
    groups: dict[tuple[str, int], list[list[Library]]] = {}
    for library in package.libraries:
        if package.kind == "wheel" and library.soname and library not in package.extensions:
            alike = groups.setdefault((library.soname, package.members[library.path].size), [])
            if group := next((each for each in alike if filecmp.cmp(each[0].file, library.file, False)), None):
                group.append(library)
            else:
                alike.append([library])
    return [group for alike in groups.values() for group in alike if len({each.name for each in group}) > 1]


def check_copies(subject: Subject) -> CheckResult:
    if subject.package.kind != "wheel" or not subject.package.libraries:
        return results.skipped(COPIES, "it is not a wheel with libraries")
    faults = [
        f"{results.few(each.path for each in group)} are copies of one library of "
        f"{subject.package.members[group[0].path].size:,} bytes, as a wheel has no links. Keep only {group[0].soname}"
        for group in copies(subject.package)
    ]
    members = subject.package.members
    wasted = sum(members[each.path].size for group in copies(subject.package) for each in group[1:])
    if wasted > _MOST_WASTED * sum(member.size for member in members.values()):
        return results.failed(COPIES, faults)
    return results.passed(COPIES, "\n".join([f"copies take {wasted:,} bytes, at most a tenth of the wheel", *faults]))


def _defines(library: Library, symbols: Sequence[str]) -> bool:
    return any(map(library.holds_name, symbols)) and not formats.exports(library).isdisjoint(map(str.encode, symbols))
