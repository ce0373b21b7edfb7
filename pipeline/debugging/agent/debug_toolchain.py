"""What a compiler uses without being told: its header folders, its target and its language standard."""

from __future__ import annotations

import functools
import os
import re
import shlex
import subprocess
from typing import NamedTuple

_STANDARDS = {
    "c": ("__STDC_VERSION__", "gnu", {199901: "99", 201112: "11", 201710: "17"}, "2x"),
    "c++": ("__cplusplus", "gnu++", {199711: "98", 201103: "11", 201402: "14", 201703: "17", 202002: "20"}, "2b"),
}


class Toolchain(NamedTuple):
    target: str
    standard: str
    library: list[str]
    """The folders of the C++ standard library."""
    builtin: str
    """The compiler's own folder. Its intrinsics work with no other compiler, and clangd brings its own."""
    system: list[str]


def _ask(*argv: str) -> str:
    env = {**os.environ, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
    return subprocess.check_output(argv, stderr=subprocess.STDOUT, text=True, errors="surrogateescape", env=env)


def _folders(printed: str) -> list[str]:
    listing = printed.partition("#include <...> search starts here:\n")[2].partition("End of search list.")[0]
    return [os.path.realpath(line.strip()) for line in listing.splitlines()]


@functools.lru_cache(maxsize=None)
def of(compiler: str, language: str, flags: tuple[str, ...]) -> Toolchain:
    printed = {each: _ask(compiler, *flags, "-x", each, "-E", "-dM", "-v", os.devnull) for each in {"c", language}}
    in_c, folders = _folders(printed["c"]), _folders(printed[language])
    builtin = os.path.realpath(_ask(compiler, "-print-file-name=include").strip())
    macro, dialect, years, newest = _STANDARDS[language]
    year = re.search(rf"#define {macro} (\d+)", printed[language])
    return Toolchain(
        target=_ask(compiler, *flags, "-dumpmachine").strip(),
        standard=dialect + (years.get(int(year[1]), newest) if year else "89"),
        library=[folder for folder in folders if folder not in in_c],
        builtin=builtin,
        system=[folder for folder in folders if folder in in_c and folder not in (builtin, f"{builtin}-fixed")],
    )


@functools.lru_cache(maxsize=None)
def cuda_folders(nvcc: str) -> list[str]:
    printed = _ask(nvcc, "--dryrun", "-x", "cu", "-c", os.devnull)
    words = shlex.split(" ".join(re.findall(r"(?m)^#\$ (?:SYSTEM_)?INCLUDES=(.*)", printed)))
    return [os.path.realpath(word[2:] if word.startswith("-I") else word) for word in words if "/" in word]
