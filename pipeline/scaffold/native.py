"""The project's compiled sources: their languages, and the libraries whose headers they include."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from pipeline.scaffold import known
from pipeline.scaffold.files import DOC_FOLDERS, NOT_BUILT, TEST_FOLDERS, VENDOR_FOLDERS, Files, is_within

_C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".cu", ".cuh", ".hip", ".pyx", ".pxd")
_FORTRAN = tuple(case(f".f{year}") for year in ("", "or", "77", "90", "95", "03", "08") for case in (str, str.upper))
_INCLUDE = re.compile(rb"""^\s*(?:#\s*include\s*|cdef extern from\s*)["<']+([^">'\s]+)""", re.MULTILINE)
_COMPONENT = re.compile("cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc|nvtx|nvToolsExt")
"""How the headers of a CUDA library begin."""
_RUST = ["rustc-web", "cargo-web"]
"""Debian 12's current toolchain. Its `rustc` is 1.63."""


@dataclass(frozen=True)
class Native:
    has_cuda: bool
    has_hip: bool
    components: list[str]
    packages: dict[str, str]
    """Debian's packages, each with the reason for it."""
    includes: set[str]


def read_native(files: Files) -> Native:
    includes: set[str] = set()
    own: set[str] = set()
    for path in files.named(*_C_FAMILY, outside=(*TEST_FOLDERS, *DOC_FOLDERS)):
        found = {name.decode(errors="replace") for name in _INCLUDE.findall(files.source(path))}
        includes |= found
        own |= set() if is_within(path, (*NOT_BUILT, *VENDOR_FOLDERS)) else found
    shipped = {PurePosixPath(path).name.removesuffix(".in") for path in files.paths}
    packages = {
        package: f"for {header}"
        for header, package in known.DEBIAN_BY_HEADER.items()
        if header in own and PurePosixPath(header).name not in shipped
    }
    if files.named("Cargo.toml", outside=(*NOT_BUILT, *VENDOR_FOLDERS)):
        packages |= dict.fromkeys(_RUST, "for Cargo.toml")
    if files.named(*_FORTRAN, outside=NOT_BUILT):
        packages["gfortran"] = "for the Fortran sources"
    headers = own if files.named(".cu", outside=(*NOT_BUILT, *VENDOR_FOLDERS)) else includes
    components = {match[0].replace("nvToolsExt", "nvtx") for header in headers if (match := _COMPONENT.match(header))}
    has_hip = bool(files.named(".hip", outside=(*NOT_BUILT, *VENDOR_FOLDERS))) or "hip/hip_runtime.h" in own
    return Native(bool(files.named(".cu", outside=NOT_BUILT)), has_hip, sorted(components), packages, includes)
