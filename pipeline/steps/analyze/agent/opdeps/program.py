"""Many bitcode files, linked by name. One file is open at a time, so memory follows the code and not the headers."""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from contextlib import closing

from . import Refused
from .bitcode import Bitcode, Definition, Node
from .cxx import demangle, qualified_name


class Symbol:
    """A function or variable of the linked program."""

    __slots__ = ("body", "exported", "file", "kind", "mangled", "mentions", "name", "text", "users")

    def __init__(self, mangled: str) -> None:
        self.mangled = mangled
        self.name = qualified_name(mangled)
        self.kind = "undefined"
        """Undefined at first, and then the kind of its `Definition`."""
        self.file: File | None = None
        self.mentions: list[Symbol] = []
        self.users: list[Symbol] = []
        """The symbols that mention this one."""
        self.body = b""
        self.text: str | None = None
        self.exported = False

    @property
    def signature(self) -> str:
        return demangle(self.mangled)

    @property
    def target(self) -> Symbol:
        """What an alias stands for."""
        return self.mentions[0] if self.kind == "alias" and self.mentions else self

    def nodes(self) -> list[Node]:
        return list(map(Node._make, marshal.loads(self.body)))


class File:
    """Maps the names in one bitcode file to the program's symbols."""

    def __init__(self, source: str, local: Iterable[str], shared: dict[str, Symbol]) -> None:
        self.source = source
        self._local = {name: Symbol(name) for name in local}
        self._shared = shared

    def __getitem__(self, name: str) -> Symbol:
        symbol = self._local.get(name) or self._shared.get(name)
        if symbol is None:
            symbol = self._shared[name] = Symbol(name)
        return symbol


def link(paths: Iterable[str]) -> list[Symbol]:
    """The symbols that the files define or mention."""
    shared: dict[str, Symbol] = {}
    inline: set[str] = set()
    defined: list[Symbol] = []
    for path in paths:
        try:
            with closing(Bitcode(path)) as bitcode:
                file = File(bitcode.source, bitcode.local_names(), shared)
                defined.extend(_define(definition, file) for definition in bitcode.definitions(inline))
        except UnicodeDecodeError:
            raise Refused(f"{path} is damaged: the name of a symbol is not UTF-8") from None
    symbols = [symbol for symbol in defined if symbol.kind != "alias"]
    for symbol in symbols:
        symbol.mentions = [mentioned.target for mentioned in symbol.mentions]
        for mentioned in symbol.mentions:
            mentioned.users.append(symbol)
    return symbols + [symbol for symbol in shared.values() if symbol.kind == "undefined"]


def _define(definition: Definition, file: File) -> Symbol:
    symbol = file[definition.name]
    if symbol.kind != "undefined":
        # A weak and a strong definition, or two programs' main: whichever a linker takes, its calls are counted.
        first, symbol = symbol, Symbol(definition.name)
        first.mentions.append(symbol)
    symbol.kind, symbol.text, symbol.exported, symbol.file = definition.kind, definition.text, definition.exported, file
    symbol.mentions = [file[name] for name in sorted(definition.mentions)]
    if definition.body is not None:
        symbol.body = marshal.dumps(definition.body)
    return symbol
