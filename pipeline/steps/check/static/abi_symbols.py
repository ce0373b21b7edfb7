"""Telling from a package's symbols which libstdc++ ABI it uses."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pipeline.steps.check.formats import elf
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.settings import Abi

_HINTS = (rb"xx11", rb"S(?:[sb]|t4list)")
"""Every mangled name that shows an ABI matches one of these. Only such names are demangled.

Here and below, a pattern starts with plain text, and a rare letter if it can: `re` finds that several times faster.
"""
_TYPES = {
    "cxx11": re.compile(r"std::__cxx11::(?:basic_string|list)"),
    "pre-cxx11": re.compile(r"std::(?<!\wstd::)(?:basic_string<|string\b|list<)"),
    "tagged": re.compile(r"\[abi:cxx11\]"),
}
_IMPORTS = {
    "cxx11": re.compile(r"_ZNK?St7__cxx11(?:12basic_string|4list)"),
    "pre-cxx11": re.compile(r"_ZNK?(?:Ss|Sb|St4list)"),
}
_OUTER_NAME = re.compile(rb"_Z(?:T[VTIS]|GV|Z)*(?:N[rVKRO]*)?L?(\d{1,3})")
_EXTENSION = re.compile(r"(?!lib).*\.so|.*\.(cpython-.*|abi3)\.so")


@dataclass
class Evidence:
    """The symbols of each ABI, as mangled name -> (library, demangled name)."""

    namespaces: Sequence[str] = ()
    """The namespaces that were searched. Empty means all except the standard library's."""
    symbols: dict[str, dict[bytes, tuple[str, str]]] = field(default_factory=lambda: {kind: {} for kind in _TYPES})
    by_library: dict[str, dict[str, int]] = field(default_factory=dict)
    foreign: dict[str, set[str]] = field(default_factory=dict)
    """For each ABI, the namespaces that use it but are not considered the package's own."""

    def add(self, kind: str, library: Library, mangled: bytes, readable: str) -> None:
        self.symbols[kind].setdefault(mangled, (library.path, readable))
        counts = self.by_library.setdefault(library.path, dict.fromkeys(_TYPES, 0))
        counts[kind] += 1

    def of(self, abi: Abi) -> list[tuple[str, str]]:
        """A function that only returns a string has an ABI tag in the new ABI, and no sign of the old one."""
        tagged = self.symbols["tagged"] if abi == "cxx11" else {}
        return list((self.symbols[abi] | tagged).values())

    @property
    def abi(self) -> Abi | None:
        """The one that most symbols show."""
        new, old = len(self.of("cxx11")), len(self.of("pre-cxx11"))
        return None if not new + old else "cxx11" if new >= old else "pre-cxx11"


def find_evidence(package: Package, namespaces: Sequence[str] = ()) -> Evidence:
    """Search `namespaces`. The default is those named like the package or its libraries, or else all but `std`."""
    libraries = [lib for lib in (package.libraries if namespaces else package.own_libraries()) if lib.system == "linux"]
    candidates = {library: _candidates(library, namespaces) for library in libraries}
    mangled = sorted(set().union(*candidates.values()))
    readable = dict(zip(mangled, demangle(mangled), strict=True))
    if namespaces:
        return _classify(candidates, readable, namespaces)
    everything = _classify(candidates, readable, ())
    shown = {abi: {outer_name(name) for name in names} for abi, names in everything.symbols.items()}
    likely = sorted(_likely_names(package) & set().union(*shown.values()))
    evidence = _classify(candidates, readable, likely) if likely else everything
    if evidence.abi is None:
        evidence = everything
    elif likely:
        evidence.foreign = {abi: names - set(likely) for abi, names in shown.items()}
    _add_imports(evidence, [lib for lib in libraries if not evidence.abi or _EXTENSION.fullmatch(lib.name)])
    return evidence


def imported_namespaces(package: Package) -> list[str]:
    """The namespaces of the C++ functions that the package imports, except the standard library's."""
    libraries = (library for library in package.own_libraries() if library.system == "linux")
    names = (symbol.name for library in libraries for symbol in elf.imports(library) if symbol.name.startswith("_ZN"))
    return sorted({outer_name(name.encode()) for name in names} - {""})


def is_cxx(library: Library) -> bool:
    return any(name.startswith("libstdc++") for name in library.needed) or bool(library.symbols_with(b"_ZN", b"_ZSt"))


def _candidates(library: Library, namespaces: Sequence[str]) -> set[bytes]:
    names = {name for name in library.symbols_with(*_HINTS) if name.startswith(b"_Z")}
    if not namespaces:
        return names
    outer = (namespace.strip(":").partition("::")[0].encode() for namespace in namespaces)
    mention = re.compile(b"|".join(b"%d%b" % (len(name), re.escape(name)) for name in outer))
    return set(filter(mention.search, names))


def _classify(candidates: dict[Library, set[bytes]], readable: dict[bytes, str], namespaces: Sequence[str]) -> Evidence:
    """A symbol counts where one of the namespaces starts a word and the ABI's string or list comes after it."""
    evidence = Evidence(namespaces)
    own = re.compile(rf" (?:{'|'.join(re.escape(namespace.strip(':')) for namespace in namespaces)})::")
    for library, names in candidates.items():
        for name in sorted(names):
            if namespaces:
                start = match.end() - 1 if (match := own.search(f" {readable[name]}")) else None
            else:
                start = 0 if outer_name(name) else None
            if start is None:
                continue
            kinds = [kind for kind, pattern in _TYPES.items() if pattern.search(readable[name], start)]
            for kind in kinds:
                if kind != "tagged" or "cxx11" not in kinds:
                    evidence.add(kind, library, name, readable[name])
    return evidence


def outer_name(mangled: bytes) -> str:
    """A symbol's outermost namespace, class or function. Empty for the C++ library's, which holds both ABIs."""
    match = _OUTER_NAME.match(mangled)
    name = mangled[match.end() : match.end() + int(match[1])].decode(errors="replace") if match else ""
    return "" if name.startswith(("__", "_GLOBAL_")) else name


def _likely_names(package: Package) -> set[str]:
    stems = [library.name.partition(".")[0].removeprefix("lib") for library in package.own_libraries()]
    folders = [library.path.partition("/")[0] for library in package.own_libraries()]
    names = {name.strip("_").replace("-", "_") for name in (package.metadata.name, *stems, *folders)}
    return names | {name.partition("_")[0] for name in names}


def _add_imports(evidence: Evidence, libraries: Iterable[Library]) -> None:
    """A stripped module with hidden symbols still names the string functions that it takes from libstdc++."""
    for library in libraries:
        if library.path in evidence.by_library:
            continue
        imported = [symbol.name for symbol in elf.imports(library)]
        found = {abi: names for abi, pattern in _IMPORTS.items() if (names := list(filter(pattern.match, imported)))}
        if len(found) == 1:  # With both, one may belong to a static library of someone else.
            ((abi, names),) = found.items()
            mangled = [name.encode() for name in names]
            for name, readable in zip(mangled, demangle(mangled), strict=True):
                evidence.add(abi, library, name, readable)
