"""C++ symbol names."""

from __future__ import annotations

import re

import pydemumble  # type: ignore[import-untyped]


def _bracketed(opening: str, closing: str, depth: int = 24) -> str:
    other = f"[^{opening}{closing}]*"
    inner = f"(?:{_bracketed(opening, closing, depth - 1)}{other})*" if depth else ""
    return f"[{opening}]{other}{inner}[{closing}]"


_PARENTHESES = re.compile(_bracketed("(", ")"))
_TEMPLATE_ARGUMENTS = re.compile(_bracketed("<", ">"))
_ANGLED_OPERATOR = re.compile(r"operator(?:<=>|<<?=?|>>?=?|->)|->")
_HIDE, _SHOW = str.maketrans("<>", "\1\2"), str.maketrans("\1\2", "<>")
_NOISE = re.compile(r"\[abi:\w+\]|\(\)(?: const)?(?=::)")
_NAME = re.compile(r"(?:^| )([^ ]*\boperator [^(]*|[^ ]+) ?$")


def demangle(symbol: str) -> str:
    """The whole signature. A C name stays as it is."""
    return (pydemumble.demangle(symbol) or symbol) if symbol.startswith("_Z") else symbol


def qualified_name(symbol: str) -> str:
    """A name such as `torch::Library::impl`: no return type, template arguments or parameters."""
    if not symbol.startswith("_Z"):
        return symbol
    text = _PARENTHESES.sub("()", demangle(symbol).replace("(anonymous namespace)", "{anonymous}"))
    text = _ANGLED_OPERATOR.sub(lambda operator: operator[0].translate(_HIDE), text)
    text = _NOISE.sub("", _TEMPLATE_ARGUMENTS.sub("", text))
    name = _NAME.search(text.rpartition("()")[0] or text)
    return name[1].translate(_SHOW) if name else text
