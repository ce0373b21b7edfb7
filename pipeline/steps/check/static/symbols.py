"""`symbols`: some library defines each symbol that a binary leaves undefined."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import formats, results
from pipeline.steps.check.formats.base import Import, Library
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.static import c_library, loader, providers
from pipeline.steps.check.static.abi_symbols import outer_name
from pipeline.steps.check.static.subject import Subject

NAME = "symbols"

_PYTHON = re.compile(r"_?Py")
_DEVICE_LINK = "__cudaRegisterLinkedBinary"
"""Only `nvcc -dlink` defines such a name, and in the same binary."""
_LONGEST_NAME = 300


def check(subject: Subject) -> CheckResult:
    package = subject.package
    if not package.binaries:
        return results.skipped(NAME, subject.why_no_binaries)
    resolver = _Resolver(subject)
    faults: list[str] = []
    undefined = {}
    for binary in package.binaries:
        faults += resolver.missing_versions(binary)
        if missing := resolver.missing(binary):
            undefined[binary.path] = names = sorted(demangle([name.encode() for name in missing]))
            listed = results.few((name[:_LONGEST_NAME] for name in names), 3)
            faults.append(f"{binary.path} uses {counted(len(names), 'symbol')} that nothing defines: {listed}")
    detail = f"no symbol is missing from {results.binaries(package)}"
    if resolver.assumed:
        count = counted(len(resolver.assumed), "symbol")
        detail += f"\nnot verified: {count} that may be in {results.few(resolver.trusted)}, which it cannot open"
    return results.judged(NAME, faults, detail, undefined=undefined, unverified=len(resolver.assumed))


class _Resolver:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.package = subject, subject.package
        self.exports = cache(formats.exports)
        self._open = cache(self._find)
        self.lookups = loader.resolve(self.package)
        self.by_path = {library.path: library for library in self.package.libraries}
        self.by_name = {
            posixpath.basename(name): library
            for package in (*subject.neighbours, self.package)
            for library in package.libraries
            for name in (library.name, library.soname or library.name)
        }
        self.scopes = {binary: self._scope(binary) for binary in self.package.binaries}
        self.assumed: set[str] = set()
        self.trusted: set[str] = set()

    def missing_versions(self, binary: Library) -> Iterator[str]:
        for name, versions in binary.versions.items():
            if (library := self._open(name, binary)) and library.has_versions:
                for version in (version for version in versions if not library.holds_name(version)):
                    yield f"{binary.path} needs version {version} of {name}, which {library.path} does not have"

    def missing(self, binary: Library) -> set[str]:
        seen, unseen = self.scopes[binary]
        names = {symbol.name for symbol in formats.imports(binary) if self._is_open_question(symbol, binary)}
        names = self._undefined(names, seen[1:])
        if binary.system == "linux":
            names = {name for name in names if not c_library.may_define(name)}
        if (names := self._not_in(unseen, names, binary)) and self._shares_symbols(binary):
            names = self._undefined(names, [*self.by_name.values(), *self.package.programs])
            users = (scope for scope in self.scopes.values() if binary in scope[0])
            names = self._not_in({name for _, theirs in users for name in theirs}, names, binary)
        return names

    def _not_in(self, unseen: set[str], names: set[str], binary: Library) -> set[str]:
        """The names that cannot be in any of the libraries that are not at hand."""
        if binary.system == "macos":  # Any framework in the process may define a C name.
            names = {name for name in names if outer_name(name.encode())}
            unseen = {name for name in unseen if not providers.is_on_platform(name, binary, self.subject)}
        own = self._own_namespaces(unseen)
        left, names = set(names), {name for name in names if not name.startswith(_DEVICE_LINK)}
        for library in unseen:
            pattern = providers.may_define(library)
            if covered := {n for n in names if (not pattern or pattern.match(n)) and outer_name(n.encode()) not in own}:
                left -= covered
                if not providers.is_on_platform(library, binary, self.subject):
                    self.assumed |= covered
                    self.trusted.add(posixpath.basename(library))
        return left

    def _is_open_question(self, symbol: Import, binary: Library) -> bool:
        """A symbol that the linker saw in a system library is a matter for `platform-tag`."""
        if symbol.is_weak or _PYTHON.match(symbol.name):
            return False
        return not symbol.source or (binary.system == "linux" and self._open(symbol.source, binary) is not None)

    def _shares_symbols(self, binary: Library) -> bool:
        """Whether it may get symbols from libraries that it does not link to, such as the one that loads it."""
        if binary in self.package.programs:
            return False
        if binary.system == "macos" or binary not in self.package.extensions:
            return True
        return any("RTLD_GLOBAL" in text for text in self.package.python_sources.values())

    def _undefined(self, names: set[str], libraries: Sequence[Library]) -> set[str]:
        for library in libraries:
            names = {name for name in names if name.encode() not in self.exports(library)}
        return names

    def _own_namespaces(self, unseen: set[str]) -> set[str]:
        """The C++ namespaces that are named after the package, and after nothing that it depends on."""
        names = {self.package.metadata.name.replace("-", "_"), *(path.partition("/")[0] for path in self.by_path)}
        others = " ".join((*unseen, *self.package.metadata.requires)).replace("-", "_")
        return {name for name in names if name not in others}

    def _scope(self, first: Library) -> tuple[list[Library], set[str]]:
        """The libraries that are loaded with a binary: those at hand, and the names of the others."""
        seen, unseen = [first], set()
        for library in seen:
            for name in library.needed:
                if (found := self._open(name, library)) is None:
                    unseen.add(name)
                elif found not in seen:
                    seen.append(found)
        return seen, unseen

    def _find(self, name: str, needer: Library) -> Library | None:
        if (lookup := self.lookups.get(needer, {}).get(name)) and lookup.found:
            return self.by_path.get(lookup.found)
        if (found := self.by_name.get(posixpath.basename(name))) is None:
            return None
        is_the_machines = providers.is_on_platform(name, needer, self.subject) or providers.comes_with_gpu(name)
        return None if is_the_machines else found
