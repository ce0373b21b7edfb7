"""The kinds of step, devices, runtimes and checks by name: ours, and those that other packages add as entry points."""

from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pipeline.common.errors import ConfigError, suggest


@dataclass(eq=False)
class Registry:
    noun: str
    built_in: dict[str, str]
    """By name: where it is, as `module:attribute`. The first is the default."""
    described: dict[str, Any] = field(default_factory=dict)
    """Those that the project in hand describes in its pipeline.toml."""

    @property
    def default(self) -> str:
        return next(iter(self.built_in))

    def names(self) -> list[str]:
        return [*self.built_in, *sorted({*_installed(self.noun), *self.described} - self.built_in.keys())]

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self.described or name in _installed(self.noun)

    def load(self, name: str) -> Any:
        """Installed packages are searched only for a name that is not ours, so they cannot replace one of ours."""
        if name in self.built_in:
            return _resolve(self.built_in[name])
        if name in self.described:
            return self.described[name]
        if name not in self:
            raise ConfigError(f"unknown {self.noun} {name!r}. {suggest(name, self.names())}")
        place, *others = sorted(_installed(self.noun)[name])
        if others:
            raise ConfigError(f"two packages add the {self.noun} {name!r}: {place} and {others[0]}. Uninstall one.")
        try:
            return _resolve(place)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"the {self.noun} {name!r} cannot be loaded from {place}: {error!r}") from None

    def package_of(self, name: str) -> str | None:
        """The top-level package or module that adds it, or None if it is ours."""
        if name in self.built_in or name in self.described:
            return None
        return min(_installed(self.noun)[name]).partition(":")[0].partition(".")[0]


_resolve = cache(resolve_name)


@cache
def _installed(noun: str) -> dict[str, set[str]]:
    from importlib.metadata import entry_points

    found: dict[str, set[str]] = {}
    for point in entry_points(group=f"nox_pipeline.{noun}s"):
        found.setdefault(point.name, set()).add(point.value)
    return found


KINDS = Registry(
    "kind",
    {
        "shell": "pipeline.steps.shell.settings:ShellStep",
        "wheel": "pipeline.steps.wheel.settings:WheelStep",
        "sdist": "pipeline.steps.sdist.settings:SdistStep",
        "pytest": "pipeline.steps.testing.settings:PytestStep",
        "ctest": "pipeline.steps.testing.settings:CtestStep",
        "scripts": "pipeline.steps.testing.settings:ScriptsStep",
        "check": "pipeline.steps.check.settings:CheckStep",
        "analyze": "pipeline.steps.analyze.settings:AnalyzeStep",
        "publish": "pipeline.steps.publish.settings:PublishStep",
    },
)
SESSION_KINDS = Registry("kind", {"terminal": "pipeline.steps.shell.settings:TerminalStep"})
"""The kind behind the sessions `shell-<target>`. pipeline.toml cannot name it."""
DEVICES = Registry(
    "device",
    {
        "cpu": "pipeline.devices.base:Device",
        "cuda": "pipeline.devices.cuda:Cuda",
        "musa": "pipeline.devices.musa:Musa",
        "rocm": "pipeline.devices.rocm:Rocm",
    },
)
RUNTIMES = Registry(
    "runtime", {name: f"pipeline.runtimes:{name.upper()}" for name in ("docker", "apptainer", "inside", "host")}
)
CHECKS = Registry(
    "check",
    {
        "format": "pipeline.steps.check.static.file_format:check",
        "cxx-abi": "pipeline.steps.check.static.cxx_abi:check",
        "dependencies": "pipeline.steps.check.static.dependencies:check",
        "symbols": "pipeline.steps.check.static.symbols:check",
        "stable-abi": "pipeline.steps.check.static.stable_abi:check",
        "rpath": "pipeline.steps.check.static.rpath:check",
        "platform-tag": "pipeline.steps.check.static.platform_tag:check",
        "gpu-archs": "pipeline.steps.check.static.gpu_archs:check",
        "driver": "pipeline.steps.check.static.bundled:check_driver",
        "openmp": "pipeline.steps.check.static.bundled:check_openmp",
        "copies": "pipeline.steps.check.static.bundled:check_copies",
        "licenses": "pipeline.steps.check.static.licenses:check",
        "size": "pipeline.steps.check.static.contents:check_size",
        "files": "pipeline.steps.check.static.contents:check_files",
    },
)
"""The static ones."""
