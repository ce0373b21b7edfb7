"""Profiles: settings and further checks for one well-known package, as data."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.model.config.base import Table
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.profiles.variables import Desired
from pipeline.steps.check.settings import CheckStep, Consumer
from pipeline.steps.check.static.subject import named_by

Condition = dict[str, tuple[str, ...]]

_ACCELERATOR_LIBRARIES = {"cuda": "libtorch_cuda*", "rocm": "libtorch_hip*", "xpu": "libtorch_xpu*"}


class Check(Table, frozen=True, kw_only=True):
    name: str
    function: str | None = None
    program: str | None = None
    arguments: tuple[str, ...] = ()
    when: Condition = {}
    unless: tuple[Condition, ...] = ()
    gpu: bool = False
    alone: bool = False
    timeout: float | None = None

    def skip_reason(self, traits: Mapping[str, str]) -> str | None:
        """Why it does not apply to a package with these traits."""
        unmet = [key for key, values in self.when.items() if traits[key] not in values]
        excluded = [list(rule) for rule in self.unless if all(traits[key] in rule[key] for key in rule)]
        if keys := unmet or next(iter(excluded), []):
            return "not for " + " and ".join(f"{key} {traits[key]}" for key in keys)
        return "libtorch has no Python" if self.function and traits["package"] == "libtorch" else None


class Profile(Table, frozen=True, kw_only=True):
    marker: str
    """The library by which the profile recognises its package among several."""
    namespaces: tuple[str, ...]
    min_symbols: int
    require_files: tuple[str, ...]
    forbid_libraries: dict[str, tuple[str, ...]]
    imports: tuple[str, ...]
    functions: str
    consumer: Consumer
    checks: tuple[Check, ...]

    def is_about(self, package: Package) -> bool:
        return any(named_by(library.name, [self.marker]) for library in package.libraries)

    def applied(self, settings: CheckStep, package: Package, desired: Desired) -> CheckStep:
        """The user's settings, with the profile's where the user has none."""
        has_python = traits(package, desired)["package"] != "libtorch"
        return replace(
            settings,
            abi=settings.abi or desired.abi,
            namespaces=settings.namespaces or self.namespaces,
            min_symbols=self.min_symbols if settings.min_symbols is None else settings.min_symbols,
            require_files=settings.require_files + (() if package.kind == "library" else self.require_files),
            forbid_libraries=settings.forbid_libraries + self.forbid_libraries.get(package.system or "", ()),
            imports=tuple(dict.fromkeys((*(self.imports if has_python else ()), *(settings.imports or ())))),
        )


@cache
def load(name: str) -> Profile:
    import tomllib

    return msgspec.convert(tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text("utf-8")), Profile)


def traits(package: Package, desired: Desired) -> dict[str, str]:
    """The values that a profile's `when` and `unless` can test."""
    names = [library.name for library in package.libraries]
    found = [kind for kind, glob in _ACCELERATOR_LIBRARIES.items() if any(named_by(name, [glob]) for name in names)]
    has_python = any(name == "__init__.py" or name.endswith("torch/__init__.py") for name in package.members)
    kind = (
        "conda" if package.prefix and has_python else "wheel" if has_python or package.kind == "wheel" else "libtorch"
    )
    return {
        "system": package.system or "none",
        "machine": package.machine or "none",
        "package": desired.package or kind,
        "accelerator": desired.accelerator or next(iter(found), "cpu"),
        "toolkit": desired.toolkit or "",
    }
