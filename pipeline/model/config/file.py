"""pipeline.toml as typed data."""

from typing import Annotated, Literal

from msgspec import Meta, field

from pipeline.common.registry import DEVICES
from pipeline.model.config.base import (
    ONE_OR_MANY,
    Arch,
    AxisValue,
    Image,
    OneOrMany,
    RelativePath,
    Scalar,
    Table,
    Version,
)
from pipeline.model.config.cache import Cache
from pipeline.model.config.ci import Ci
from pipeline.model.config.devices import DeviceDescription
from pipeline.model.config.kinds import AnyStep
from pipeline.model.config.slurm import Slurm
from pipeline.model.ids import PROJECT


class Target(Table, frozen=True, kw_only=True):
    """One device, toolkit and Python to build for."""

    device: str = DEVICES.default
    toolkit: Version | None = None
    archs: tuple[Arch, ...] = ()
    components: tuple[str, ...] = ()
    python: Version | None = None
    platform: str | None = None
    cpu_baseline: Literal["x86-64-v2", "x86-64-v3", "x86-64-v4"] | None = None
    image: Image = Image()
    env: dict[str, Scalar] = {}
    options: dict[str, Scalar] = {}
    machine: Literal["x86_64", "aarch64"] | None = None
    cross: bool = False
    runtime: str | None = None
    runs_on: OneOrMany = ()
    matrix: dict[str, tuple[AxisValue, ...]] = {}
    exclude: tuple[dict[str, AxisValue], ...] = ()


class PatchFolder(Table, frozen=True, kw_only=True):
    """A folder of patches that applies under a condition."""

    path: RelativePath
    when: str | None = None


class Source(Table, frozen=True, kw_only=True):
    """An upstream git repository."""

    url: str
    ref: str = "HEAD"
    pin_file: RelativePath | None = None
    patches: Annotated[tuple[RelativePath | PatchFolder, ...], ONE_OR_MANY] = ()
    submodules: bool = True
    project_at: RelativePath | None = None


class Download(Table, frozen=True, kw_only=True):
    """A file that is fetched once and verified."""

    url: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
    unpack: bool = False
    proxy: bool = True


class Config(Table, frozen=True, kw_only=True):
    """A nox-pipeline project."""

    image: Image = Image()
    targets: dict[str, Target] = field(default_factory=lambda: {DEVICES.default: Target()})
    devices: dict[str, DeviceDescription] = {}
    options: dict[str, Scalar] = {}
    sources: dict[str, Source] = {}
    downloads: dict[str, Download] = {}
    steps: dict[str, AnyStep] = {}
    cache: Cache = Cache()
    ci: Ci = Ci()
    slurm: Slurm = Slurm()

    def target(self, name: str) -> Target:
        """A target or a cell, or the one that steps with `once = true` run on."""
        return Target() if name == PROJECT else self.targets[name]
