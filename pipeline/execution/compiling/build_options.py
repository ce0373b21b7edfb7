"""The project's own options in the folders where CMake or Meson configured its build."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pipeline.common.errors import WorkFailed
from pipeline.common.locations import ROOT
from pipeline.model.build_record import Switch
from pipeline.model.expressions import text
from pipeline.storage.files import open_inside

_CMAKE_OPTION = re.compile(
    r"^((?://.*\n)*)(?!CMAKE_|SKBUILD|FETCHCONTENT_|Python)(\w+):(BOOL|STRING)=(.*)", re.MULTILINE
)


class _MesonOption(msgspec.Struct):
    name: str
    section: str
    value: Any
    description: str = ""
    choices: list[Any] = []


def read(root: Path, compile_folders: Iterable[str]) -> Iterator[Switch]:
    """Both tools try the compiler below their build folder, so that is a parent of a folder where one ran."""
    inside = (Path(folder) for folder in compile_folders if not folder.startswith("/"))
    for folder in sorted({root / parent for each in inside for parent in (each, *each.parents)}):
        if cache := _text(root, folder / "CMakeCache.txt"):
            yield from _cmake_options(cache)
            yield from _cmake_variables(root, folder)
        with suppress(msgspec.DecodeError):
            listed = _text(root, folder / "meson-info/intro-buildoptions.json")
            for option in msgspec.json.decode(listed, type=list[_MesonOption]):
                if option.section == "user":
                    value, choices = text(option.value), tuple(map(text, option.choices))
                    yield Switch(kind="meson", name=option.name, value=value, help=option.description, choices=choices)


def _text(root: Path, path: Path) -> str:
    with suppress(OSError, WorkFailed), open_inside(root, path) as file:
        return file.read().decode(errors="replace")
    return ""


def _cmake_options(cache: str) -> Iterator[Switch]:
    """Without those marked as advanced, which is how CMake's own modules keep what they found."""
    internal = dict(re.findall(r"^([\w-]+):INTERNAL=(.*)", cache, re.MULTILINE))
    for comment, name, kind, value in _CMAKE_OPTION.findall(cache):
        if f"{name}-ADVANCED" not in internal:
            choices = ["ON", "OFF"] if kind == "BOOL" else internal.get(f"{name}-STRINGS", "").split(";")
            words = " ".join(word for line in comment.splitlines() for word in line[2:].split())
            yield Switch(kind="cmake", name=name, value=value, help=words, choices=tuple(filter(None, choices)))


def _cmake_variables(root: Path, folder: Path) -> Iterator[Switch]:
    """The environment variables in the project's files that CMake lists as read. It keeps no list of the variables."""
    rules = _text(root, folder / "CMakeFiles/Makefile.cmake") or _text(root, folder / "build.ninja")
    for path in sorted(
        {*re.findall(rf"{ROOT}/((?:src|sources)/\S*(?:CMakeLists\.txt|\.cmake))", _unrooted(root, rules))}
    ):
        for name in re.findall(r"\bENV\{(\w+)\}", _text(root, root / path)):
            yield Switch(kind="env", name=name)


def _unrooted(root: Path, rules: str) -> str:
    """With the paths as a container has them, also where the step ran on the host."""
    return rules.replace(f"{root}/", f"{ROOT}/")
