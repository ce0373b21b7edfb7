"""The check step of pipeline.toml. `pipeline check` fills in the same keys from its flags."""

from typing import Literal

from msgspec.structs import force_setattr

from pipeline.common.errors import suggest
from pipeline.common.registry import CHECKS
from pipeline.model.config.base import Arch, Count, RelativePath, Seconds, Size, Step, Table

Abi = Literal["cxx11", "pre-cxx11"]


class Consumer(Table, frozen=True, kw_only=True):
    """A C++ program that is compiled, linked and run against the package."""

    source: RelativePath
    include: tuple[RelativePath, ...] = ("**/include",)
    libraries: tuple[str, ...] = ("*",)
    flags: tuple[str, ...] = ()


class CheckStep(Step, frozen=True, kw_only=True, tag="check"):
    """Checks the binaries that the needed steps made."""

    CHECKS_FILES = True

    sources: tuple[str, ...] | None = ()
    artifacts: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    from_image: tuple[str, ...] = ()
    profile: Literal["pytorch"] | None = None
    static: bool = False
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    extra_checks: tuple[str, ...] = ()

    abi: Abi | None = None
    namespaces: tuple[str, ...] = ()
    min_symbols: Count | None = None
    archs: tuple[Arch, ...] | None = None
    partial_archs: tuple[Arch, ...] = ()
    platform_tag: str | None = None
    libraries_from: dict[str, tuple[str, ...]] = {}
    allow_libraries: tuple[str, ...] = ()
    forbid_libraries: tuple[str, ...] = ()
    forbid_symbols: tuple[str, ...] = ()
    allow_rpaths: tuple[str, ...] = ()
    require_files: tuple[RelativePath, ...] = ()
    max_size: Size | None = None
    max_unpacked_size: Size | None = None

    imports: tuple[str, ...] | None = None
    assertions: tuple[str, ...] = ()
    scripts: tuple[RelativePath, ...] = ()
    consumer: Consumer | None = None
    check_timeout: Seconds = 300

    def __post_init__(self) -> None:
        for module in self.imports or ():
            if not all(part.isidentifier() for part in module.split(".")):
                raise ValueError(f"{module!r} in imports is not the name of a Python module")
        for name in self.extra_checks:
            if name not in CHECKS:
                raise ValueError(f"no installed package adds the check {name!r}. {suggest(name, CHECKS.names())}")
        for assertion in self.assertions:
            if not assertion.strip():
                raise ValueError("an empty assertion cannot fail")
        # The step sees only these files, so the source tree cannot hide that the package lacks one.
        own = (*self.scripts, *([self.consumer.source] if self.consumer else []))
        force_setattr(self, "inputs", tuple(dict.fromkeys((*(self.inputs or ()), *own))))
        if self.host_paths():
            force_setattr(self, "cache", False)  # No cache key covers a file of the host.

    def plugin_packages(self) -> tuple[str | None, ...]:
        return (*super().plugin_packages(), *map(CHECKS.package_of, self.extra_checks))

    def host_paths(self) -> tuple[str, ...]:
        return tuple(path for path in (*self.artifacts, *self.dependencies) if path.startswith("/"))

    def installs(self) -> tuple[str, ...]:
        return () if self.static else (*self.install, *self.needs)

    def isolated(self) -> bool:
        return True

    def image_packages(self) -> tuple[str, ...]:
        return self.from_image
