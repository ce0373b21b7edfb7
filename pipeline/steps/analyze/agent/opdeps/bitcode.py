"""One bitcode file, read by LLVM and reduced to what the analysis needs."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Tuple

from llvmlite import binding as llvm  # type: ignore[import-untyped]

from . import Refused


class Node(NamedTuple):
    """A value of a function: an instruction, a "parameter", a "global", the "chars" of an integer, or "nothing"."""

    opcode: str
    operands: tuple[int, ...] = ()
    """Positions in the function's list of nodes, which starts with the parameters. A call's last is its callee."""
    label: str = ""
    """A global's name, an integer's characters, or what a call returns: "void", "number" or "pointer"."""


Row = Tuple[str, Tuple[int, ...], str]
"""A Node as a plain tuple, which is quicker to make and to store."""


class Definition(NamedTuple):
    """A function, variable or alias that a file defines."""

    name: str
    kind: str
    """One of "function", "variable", "constant" and "alias"."""
    mentions: frozenset[str]
    body: list[Row] | None = None
    text: str | None = None
    """The characters of a string."""
    exported: bool = False


_NOTHING: Row = ("nothing", (), "")
_MENTION_NOTHING = {"alloca", "br", "unreachable", "landingpad", "resume"}

_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_LOCAL = (llvm.Linkage.internal, llvm.Linkage.private, llvm.Linkage.appending)
_SAME_EVERYWHERE = (llvm.Linkage.linkonce_odr, llvm.Linkage.weak_odr, llvm.Linkage.available_externally)
_RETURNS = {llvm.TypeKind.void: "void", llvm.TypeKind.pointer: "pointer"}
_RETURNS.update(dict.fromkeys((llvm.TypeKind.struct, llvm.TypeKind.array), "pointer"))
_GLOBALS = {llvm.ValueKind[kind] for kind in ("function", "global_alias", "global_ifunc", "global_variable")}
_PRINTED = {llvm.ValueKind[f"constant_{kind}"] for kind in ("expr", "array", "struct", "vector", "data_vector", "int")}

# llvmlite has no call that opens a constant or lists aliases, so these are taken from the text that LLVM prints.
_NAME = re.compile(r'@("[^"]*"|[-\w$.]+)|"[^"]*"')
_GLOBAL = re.compile(r'^@("[^"]*"|[-\w$.]+) = (.*?)\b(global|constant|alias|ifunc) (.*)', re.MULTILINE)
_SOURCE = re.compile(r'^source_filename = "([^"]*)"', re.MULTILINE)
_STRING = re.compile(r'(?:<?\{[^{}]*\}>? <?\{ )?\[\d+ x i8\] c"([^"]*)"')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_INTEGER = re.compile(r"\bi(8|16|32|64) (\d+)")
_CHARS = re.compile(rb"[A-Za-z]|[\w:.]{2,}|[\w:.]{3,}\0+")

# llvmlite's wrappers take a lock and build an object for each operand, which costs ten times the call itself.
_library = ctypes.PyDLL(llvm.ffi.lib._name)


class _Owned(ctypes.c_char_p):
    """A string that we must free. ctypes would turn a plain c_char_p into bytes, and lose the pointer."""


def _bind(name: str, result: Any = ctypes.c_void_p) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.c_void_p)((f"LLVMPY_{name}", _library))


def _lister(start: str, items: str) -> Callable[[int], list[int]]:
    begin, advance, dispose = _bind(start), _bind(f"{items}IterNext"), _bind(f"Dispose{items}Iter", None)

    def children(value: int) -> list[int]:
        iterator = begin(value)
        found = []
        while child := advance(iterator):
            found.append(child)
        dispose(iterator)
        return found

    return children


_functions = _lister("ModuleFunctionsIter", "Functions")
_parameters = _lister("FunctionArgumentsIter", "Arguments")
_blocks = _lister("FunctionBlocksIter", "Blocks")
_instructions = _lister("BlockInstructionsIter", "Instructions")
_operands = _lister("InstructionOperandsIter", "Operands")
_opcode_name, _free = _bind("GetOpcodeName", _Owned), _bind("DisposeString", None)
_name = _bind("GetValueName", ctypes.c_char_p)
_type_of, _type_kind = _bind("TypeOf"), _bind("GetTypeKind", ctypes.c_int)
_value_kind, _is_declaration = _bind("GetValueKind", ctypes.c_int), _bind("IsDeclaration", ctypes.c_int)
_linkage, _visibility = _bind("GetLinkage", ctypes.c_int), _bind("GetVisibility", ctypes.c_int)


class _Function(NamedTuple):
    name: str
    linkage: int
    value: int


class Bitcode:
    """An open file. Close it to give LLVM's memory back."""

    def __init__(self, path: str) -> None:
        data = _read(path)
        self._context = llvm.create_context()
        try:
            self._module = llvm.parse_bitcode(data, self._context)
        except RuntimeError as error:
            version = llvm.llvm_version_info[0]
            reason = " ".join(str(error).split())[:300]
            raise Refused(f"{path} is damaged, or from a clang newer than {version}: {reason}") from None
        printed = str(self._module).partition("\ndefine ")[0]
        self.source = next((_unquote(match[1]) for match in _SOURCE.finditer(printed)), path)
        self._globals = _GLOBAL.findall(printed)
        functions = _functions(ctypes.addressof(self._module._ptr.contents))
        self._functions = [_Function(_name(f).decode(), _linkage(f), f) for f in functions if not _is_declaration(f)]
        self._constants: dict[int, tuple[Row, ...]] = {}

    def close(self) -> None:
        self._module.close()
        self._context.close()

    def local_names(self) -> set[str]:
        """The names that are local to this file."""
        names = {function.name for function in self._functions if function.linkage in _LOCAL}
        local = ("private", "internal", "appending")
        return names | {_unquote(name) for name, linkage, _, _ in self._globals if linkage.startswith(local)}

    def definitions(self, known: set[str]) -> Iterator[Definition]:
        """All definitions, without the inline functions and templates in `known`, to which the new ones are added."""
        for name, linkage, function in self._functions:
            if _is_new(name, linkage in _SAME_EVERYWHERE, known):
                body = self._body(function)
                mentions = frozenset(label for opcode, _, label in body if opcode == "global")
                exported = linkage not in _LOCAL and _visibility(function) != llvm.Visibility.hidden
                yield Definition(name, "function", mentions, body, exported=exported)
        for quoted, qualifiers, kind, value in self._globals:
            name = _unquote(quoted)
            if not qualifiers.startswith("extern") and _is_new(name, "_odr" in qualifiers, known):
                string = _STRING.match(value)
                text = _unquote(string[1]).partition("\0")[0] if string else None
                kind = {"global": "variable", "ifunc": "constant"}.get(kind, kind)
                yield Definition(name, kind, frozenset(_names_in(value)), text=text)

    def _body(self, function: int) -> list[Row]:
        parameters, blocks = _parameters(function), _blocks(function)
        instructions = [instruction for block in blocks for instruction in _instructions(block)]
        rows: list[Row] = [("parameter", (), "")] * len(parameters) + [_NOTHING] * (len(instructions) + 1)
        nothing = len(rows) - 1
        positions = dict(zip(parameters + instructions, range(nothing)))
        positions.update(dict.fromkeys(blocks, nothing))
        for position, instruction in enumerate(instructions, len(parameters)):
            name = _opcode_name(instruction)
            opcode, label = _opcode(name.value), ""
            _free(name)
            if opcode in _MENTION_NOTHING:
                rows[position] = (opcode, (), "")
                continue
            operands = _operands(instruction)
            for operand in operands:
                if operand not in positions:
                    positions[operand] = self._add_constant(operand, rows) or nothing
            if opcode in ("call", "invoke"):
                if opcode == "invoke":
                    del operands[-3:-1]  # The blocks that follow a return and an exception.
                opcode, label = "call", _RETURNS.get(_type_kind(_type_of(instruction)), "number")
            rows[position] = (opcode, tuple(map(positions.__getitem__, operands)), label)
        return rows

    def _add_constant(self, value: int, rows: list[Row]) -> int | None:
        if value not in self._constants:
            self._constants[value] = _constant_parts(value)
        parts = self._constants[value]
        rows.extend(parts)
        if len(parts) > 1:
            rows.append(("constant", tuple(range(len(rows) - len(parts), len(rows))), ""))
        return len(rows) - 1 if parts else None


@lru_cache(None)
def _opcode(name: bytes) -> str:
    return name.decode()


def _constant_parts(pointer: int) -> tuple[Row, ...]:
    """The globals that a constant points to or into, or the characters that it spells."""
    kind = _value_kind(pointer)
    if kind in _GLOBALS and (name := _name(pointer)):
        return (("global", (), name.decode()),)
    if kind not in _GLOBALS and kind not in _PRINTED:
        return ()
    printed = str(llvm.ValueRef(ctypes.cast(pointer, llvm.ffi.LLVMValueRef), "operand", {}))
    names = _names_in(printed)[: 1 if kind in _GLOBALS else None]
    return tuple(("global", (), name) for name in names) or tuple(_chars_in(printed))


def _chars_in(printed: str) -> Iterator[Row]:
    """An optimiser copies a short string, such as "aten", as an integer, alone or within a vector."""
    for width, number in _INTEGER.findall(printed):
        data = int(number).to_bytes(int(width) // 8, "little")
        if _CHARS.fullmatch(data):
            yield ("chars", (), data.rstrip(b"\0").decode())


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            start = file.read(8)
            if start.startswith(_MAGICS):
                return start + file.read()
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    advice = "Compile with clang's -c -emit-llvm, or with -flto"
    if path.endswith(".ll") or start.startswith(b"; Module"):
        advice = "Convert textual IR with llvm-as, or compile with -c in place of -S"
    elif start == b"!<arch>\n":
        advice = "Unpack an archive with `ar x`"
    raise Refused(f"{path} is not LLVM bitcode. {advice}.")


def _is_new(name: str, same_everywhere: bool, known: set[str]) -> bool:
    if not same_everywhere:
        return True
    new = name not in known
    known.add(name)
    return new


def _names_in(printed: str) -> list[str]:
    return [_unquote(name) for name in _NAME.findall(printed) if name]


def _unquote(printed: str) -> str:
    raw = _ESCAPE.sub(lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), printed.strip('"').encode())
    return raw.decode(errors="replace")
