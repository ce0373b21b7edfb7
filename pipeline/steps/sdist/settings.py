"""The sdist step of pipeline.toml."""

from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from pipeline.model.config.base import RelativePath, Scalar, Step


class SdistStep(Step, frozen=True, kw_only=True, tag="sdist"):
    """Builds a source distribution with the project's own build backend."""

    BUILDS = ".tar.gz"

    once: bool = True
    sources: tuple[str, ...] | None = ()
    downloads: tuple[str, ...] | None = ()
    package_dir: RelativePath = "."
    config_settings: dict[str, Scalar | tuple[Scalar, ...]] = {}
    prepare: str | None = None

    def __post_init__(self) -> None:
        if not self.once:
            raise ValueError("an sdist step always runs once. Remove `once = false`")

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        settings = {k: tuple(map(render, v if isinstance(v, tuple) else [v])) for k, v in self.config_settings.items()}
        return replace(super().evaluated(render, holds), config_settings=settings)

    def package_folder(self) -> str:
        return self.package_dir
