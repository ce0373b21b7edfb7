"""Who supplies a library that is not in the package: the platform, the GPU driver or a declared dependency."""

import posixpath
import re
import tomllib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static import platforms
from pipeline.steps.check.static.loader import Lookup
from pipeline.steps.check.static.subject import Subject, named_by

_LOADERS = ("ld-linux*", "ld64.so.*", "ld-musl-*")
_MACOS_SYSTEM = ("/usr/lib/", "/System/Library/")


def gpu_libraries() -> list[str]:
    """Globs for the libraries that a wheel takes from a machine with a GPU: its driver's, and ROCm's."""
    return [*_table()["machine"]["drivers"], *_table()["machine"]["runtimes"]]


def comes_with_gpu(name: str) -> bool:
    return named_by(name, gpu_libraries()) is not None


def is_driver(name: str) -> bool:
    return named_by(name, _table()["machine"]["drivers"]) is not None


def is_on_platform(name: str, library: Library, subject: Subject) -> bool:
    if library.system == "macos":
        return posixpath.normpath(name).startswith(_MACOS_SYSTEM)
    return "/" not in name and named_by(name, _platform_libraries(subject.platforms)) is not None


def dependency_with(name: str, lookup: Lookup, subject: Subject) -> str | None:
    """The declared dependency that supplies a library. One whose package was not given is judged by its name."""
    if name.startswith("/"):
        return None
    file, metadata = posixpath.basename(name), subject.package.metadata
    opened = {neighbour.metadata.name: neighbour for neighbour in subject.neighbours}
    stated: dict[str, tuple[str, ...]] = {
        canonicalize_name(dependency): globs for dependency, globs in subject.settings.libraries_from.items()
    }
    # An archive or a bare library has no place to declare anything, so there the settings declare.
    declared = metadata.requires if metadata.name else dict.fromkeys((*stated, *opened), ())
    for dependency, extras in declared.items():
        for each in _with_its_dependencies((dependency, *extras), opened):
            if each in opened:
                if any(posixpath.basename(member) == file for member in opened[each].members):
                    return dependency or opened[each].path.name
            elif named_by(file, stated.get(each, ())) or _supplies(each, file):
                return dependency
    # An rpath to a folder that is named like a dependency, and is not in the package, points to that dependency.
    elsewhere = (path for path in lookup.tried if posixpath.dirname(path) not in subject.package.folders)
    owners = tuple(f"{canonicalize_name(path.partition('/')[0])}-" for path in elsewhere)
    return next((each for each in declared if f"{each}-".startswith(owners) and each not in opened), None)


def may_define(library: str) -> re.Pattern[str] | None:
    """The symbols that a well-known library can have. None if it can have any."""
    patterns = (pattern for globs, pattern in _table()["symbols"].items() if named_by(library, globs.split()))
    return next(map(re.compile, patterns), None)


def _with_its_dependencies(names: Sequence[str], opened: Mapping[str, Package]) -> list[str]:
    found = list(names)
    for name in found:
        if name in opened:
            more = [part for each, extras in opened[name].metadata.requires.items() for part in (each, *extras)]
        else:
            more = [each for key, known in _table()["requires"].items() if fnmatchcase(name, key) for each in known]
        found += [each for each in dict.fromkeys(more) if each not in found]
    return found


def _supplies(dependency: str, file: str) -> bool:
    if any(fnmatchcase(dependency, key) and named_by(file, globs) for key, globs in _table()["dependencies"].items()):
        return True
    bare = re.sub(r"^(nvidia-)?(cuda-)?|-cu\d+$", "", dependency)
    stem = canonicalize_name(file.partition(".")[0])
    if stem in (bare, f"lib{bare}", f"lib{bare.removeprefix('py')}", bare.rstrip("0123456789")):
        return True
    return stem.partition("-")[0] == f"lib{bare.rpartition('-')[2].removeprefix('lib')}"  # boost has libboost_system.


@cache
def _platform_libraries(tags: tuple[str, ...]) -> tuple[str, ...]:
    """The libraries that all of the tags guarantee. If none guarantees any, those of the newest manylinux."""
    policies = [policy for tag in tags if (platform := platforms.parse(tag)) and (policy := platform.policy())]
    if not policies:
        return (*platforms.policies("manylinux")[-1].lib_whitelist, *_LOADERS, "libc.musl-*")
    names = set.intersection(*(set(policy.lib_whitelist) for policy in policies))
    return (*names, *_LOADERS, *(["libc.musl-*"] if "libc.so" in names else []))


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
