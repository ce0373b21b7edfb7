"""What the analysis knows about PyTorch's names."""

from __future__ import annotations

import re
from pathlib import Path

LIBRARY_CONSTRUCTOR = "torch::Library::Library"
"""Its arguments are this, the kind and the namespace."""
LIBRARY_INITIALISER = "torch::detail::TorchLibraryInit::TorchLibraryInit"
"""What the TORCH_LIBRARY macros call, with this, the kind, the block's function and the namespace."""
REGISTRY_METHOD = re.compile(r"(torch::Library|c10::RegisterOperators)::~?\w+$")

TABLE = Path(__file__).with_name("aten_operators.txt")

_OPERATOR = re.compile(r"\s*(?:([A-Za-z_]\w*)::)?([A-Za-z_]\w*)(?:\.\w*)?\s*(\(.*)?", re.ASCII | re.DOTALL)
_ATEN_CALL = re.compile(r"at::_ops::(\w+)::(?:call|redispatch)")
_ATEN_STRUCT = re.compile(r'\bname\W+"aten::(\w+)".*\n.*\boverload_name\W+?"(\w*)"')
_USUAL_OVERLOAD = re.compile(r"(?<=.)_([A-Z].*|out)$")

# libtorch holds the bodies of these methods, so an extension's bitcode does not show the operator that each calls.
_OUT_OF_LINE = {
    "at::Tensor::item": "aten::item",
    "at::TensorBase::__dispatch_contiguous": "aten::contiguous",
    "at::TensorBase::fill_": "aten::fill_",
    "at::TensorBase::to": "aten::to",
    "at::TensorBase::zero_": "aten::zero_",
}


def split_name(text: str) -> tuple[str | None, str] | None:
    """The namespace and the operator that a name or schema spells, or None for any other text."""
    match = _OPERATOR.fullmatch(text)
    return (match[1], match[2]) if match else None


def qualified_operator(text: str) -> str | None:
    """`ns::op` for `ns::op.overload(...)`, and None for a text without a namespace."""
    parts = split_name(text)
    return f"{parts[0]}::{parts[1]}" if parts and parts[0] else None


def read_overloads(include: Path) -> dict[str, list[str]]:
    """Each built-in operator's overload names, from a PyTorch's include folder."""
    overloads: dict[str, set[str]] = {}
    for header in (include / "ATen" / "ops").glob("*_ops.h"):
        for name, overload in _ATEN_STRUCT.findall(header.read_text(encoding="utf-8")):
            overloads.setdefault(name, set()).add(overload)
    return {name: sorted(overloads[name]) for name in sorted(overloads)}


def shipped_overloads() -> dict[str, list[str]]:
    rows = (line.split() for line in TABLE.read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    return {name: ["" if word == "-" else word for word in words] or [""] for name, *words in rows}


class AtenOperators:
    """Names the operator behind a C++ function.

    `at::_ops::sum_dim_IntList` is `aten::sum` and `at::_ops::sum_to_size` is not: only a table can tell.
    """

    def __init__(self, overloads: dict[str, list[str]]) -> None:
        self._by_struct = {f"{name}_{o}" if o else name: name for name in overloads for o in overloads[name]}
        self.guessed: dict[str, str] = {}
        """The structs that the table lacks, with the name taken for each."""

    def called_by(self, function: str) -> str | None:
        match = _ATEN_CALL.fullmatch(function)
        if not match:
            return _OUT_OF_LINE.get(function)
        struct = match[1]
        if struct in self._by_struct:
            return f"aten::{self._by_struct[struct]}"
        return self.guessed.setdefault(struct, f"aten::{_USUAL_OVERLOAD.sub('', struct)}")
