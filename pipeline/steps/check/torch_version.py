"""Whether a wheel works only with the version of PyTorch that it was built against, and whether it says so."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.steps.check import formats
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package

LIBRARY = re.compile(r"lib(torch|c10)(_\w+)?(-[0-9a-f]+)?\.(so|dylib)")
_CXX_SYMBOL = re.compile(r"_Z[A-Z]*(2at|3c10|5torch|6caffe2)\d")
_STABLE_SYMBOLS = ("aoti_torch_", "torch_")
"""PyTorch's stable ABI is these C functions."""


def tied_library(package: Package) -> Library | None:
    """A library of the wheel that uses more of libtorch than its stable ABI, unless the wheel has its own libtorch."""
    if any(map(LIBRARY.fullmatch, package.binary_names)):
        return None
    return next(filter(_is_tied, package.binaries), None)


def _is_tied(library: Library) -> bool:
    names = [symbol.name for symbol in formats.imports(library)]
    links = any(LIBRARY.fullmatch(needed.rpartition("/")[2]) for needed in library.needed)
    return any(map(_CXX_SYMBOL.match, names)) or (links and not any(name.startswith(_STABLE_SYMBOLS) for name in names))


def requirements(package: Package) -> list[Requirement]:
    """The wheel's requirements on torch that hold where the wheel is installed, without extras."""
    python = next((f"{tag[0]}.{tag[1:].rstrip('t')}" for tag in package.metadata.pythons), None)
    where = {"extra": ""} | ({"python_version": python, "python_full_version": f"{python}.0"} if python else {})
    found = (
        line for line in map(Requirement, package.metadata.requires_dist) if canonicalize_name(line.name) == "torch"
    )
    return [line for line in found if not line.marker or line.marker.evaluate(where)]


def is_bound(package: Package) -> bool:
    """Whether its requirements allow the versions of only one minor release."""
    asked = [each.specifier for each in requirements(package)]
    named = {tuple(map(int, re.findall(r"\d+", f"{clause.version}.0")[:2])) for each in asked for clause in each}
    near = {(major + up, max(minor + step, 0)) for major, minor in named for up in (0, 1) for step in (-1, 0, 1)}
    near |= {(0, 1), (0, 2)}
    allowed = {v for v in near for patch in (0, 99) if all(each.contains(f"{v[0]}.{v[1]}.{patch}") for each in asked)}
    return len(allowed) <= 1
