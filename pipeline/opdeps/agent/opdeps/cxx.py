"""C++ symbol names."""

from __future__ import annotations

import re

import pydemumble  # type: ignore[import-untyped]

_ANONYMOUS = "(anonymous namespace)"
_TOKEN = re.compile(r"\boperator(?:\(\)| ?\w+(?:\[\])?|<=>|<<=?|>>=?|->\*?|[<>]=?)?|->|[<>() ]")
_ABI_TAG = re.compile(r"\[abi:\w+\]")


def demangle(symbol: str) -> str:
    """The whole signature. A C name stays as it is."""
    return (pydemumble.demangle(symbol) or symbol) if symbol.startswith("_Z") else symbol


def qualified_name(symbol: str) -> str:
    """A name such as `torch::Library::impl`: no return type, template arguments or parameters."""
    if not symbol.startswith("_Z"):
        return symbol
    signature = _ABI_TAG.sub("", demangle(symbol)).replace(_ANONYMOUS, "{anonymous}")
    name, start, depth = "", 0, 0
    for token in _TOKEN.finditer(signature):
        mark = token[0]
        if mark in ("<", "("):
            if not depth:
                name += signature[start : token.start()]
            depth += 1
        elif mark in (">", ")") and depth:
            depth -= 1
            start = token.end()
            if not depth and mark == ")" and name and not signature.startswith(("::", " const::"), start):
                return name
        elif mark == " " and not depth:
            if signature.startswith("const::", token.end()):  # A lambda inside a const method.
                start = token.end() + len("const")
            else:  # What came before is the return type.
                name, start = "", token.end()
    return name + signature[start:]
