"""The code that can affect a step's result, for its cache key: what runs the step, and all that this can import.

Code that only plans a run is left out, because the rest of the key holds all that it decides.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from pipeline.common.registry import DEVICES, KINDS, RUNTIMES
from pipeline.execution.workspaces.own_code import files_in, own_files, places_of
from pipeline.model.config.base import Step
from pipeline.model.runtime_type import runtime_type
from pipeline.model.trees import digest_of
from pipeline.storage.files import file_digest

_FROM = re.compile(rb"from (pipeline[\w.]*) import (\([^)]*\)|.*)")
_NAME = re.compile(rb"pipeline(?:\.\w+)+")
"""In an import, or in a string for `resolve_name`."""
_OWN_PATH = re.compile(rb"__file_{2}")
"""A module that asks for its own path can read any file beside it."""
_REGISTRY = "common/registry.py"
"""It names every kind and runtime, and a step loads only its own."""


def step_digest(step: Step, device: str, runtime: str) -> str:
    plugins = [*step.plugin_packages(), DEVICES.package_of(device), RUNTIMES.package_of(runtime)]
    return _digest(starting_points(step.package, runtime), tuple(filter(None, plugins)))


def starting_points(kind_package: str, runtime: str) -> tuple[str, ...]:
    """What runs a job, and what that loads by name or hands to a container."""
    implementation = runtime_type(runtime).implementation.partition(":")[0]
    return "pipeline.execution.jobs.steps", kind_package, implementation, "pipeline.agent", "pipeline.devices"


def stage_digest(module: str) -> str:
    """For a built-in stage that this module runs."""
    return _digest((module, "pipeline.agent"), ())


@cache
def _digest(names: tuple[str, ...], plugins: tuple[str, ...]) -> str:
    """A plug-in counts whole. It may import any of our modules, and build on any of our kinds."""
    theirs: list[dict[str, str]] = []
    for place in (place for plugin in plugins for place in places_of(plugin)):
        files = {"": place} if place.is_file() else {path: place / path for path in files_in(place)}
        theirs.append({path: file_digest(file) for path, file in files.items()})
        names += tuple(name for file in files.values() if file.suffix == ".py" for name in _named(file.read_bytes()))
        names += tuple(kind.partition(":")[0].rpartition(".")[0] for kind in KINDS.built_in.values())
    return digest_of([{path: own_files()[path].digest for path in reachable(names)}, theirs])


def reachable(names: Iterable[str]) -> set[str]:
    """The files of these modules and packages, and all that they can load, by their paths in the package."""
    found = {file for name in names for file in (*_imported_with(name), *_below("/".join(_parts(name))))}
    pending = list(found)
    while pending:
        new = _loaded_by(pending.pop()) - found
        found |= new
        pending += new
    return found


@cache
def _loaded_by(file: str) -> set[str]:
    source = own_files()[file].content if file.endswith(".py") else b""
    beside = _below(os.path.dirname(file)) if _OWN_PATH.search(source) else []
    return {*beside}.union(*map(_imported_with, _named(source, file != _REGISTRY)))


def _named(source: bytes, in_strings: bool = True) -> Iterator[str]:
    """The names of modules, and some others. Parsing would take longer than a whole cached run."""
    for package, members in _FROM.findall(source):
        yield (name := package.decode())
        if f"{name.partition('.')[2].replace('.', '/')}.py" not in own_files():
            yield from (f"{name}.{member}" for member in re.findall(r"\w+", members.decode()))
    yield from map(bytes.decode, _NAME.findall(source) if in_strings else ())


def _parts(name: str) -> list[str]:
    return name.split(".")[1:] if name.startswith("pipeline.") else []


@cache
def _imported_with(name: str) -> set[str]:
    """The module, and the packages that it is in. The outermost only offers `register` to a noxfile."""
    parts = _parts(name)
    paths = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
    return {file for path in paths for file in (f"{path}.py", f"{path}/__init__.py") if file in own_files()}


@cache
def _below(folder: str) -> list[str]:
    return [file for file in own_files() if file.startswith(f"{folder}/")]
