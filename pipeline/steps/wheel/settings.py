"""The wheel step of pipeline.toml."""

import re
from collections.abc import Callable
from typing import Self

from msgspec.structs import force_setattr, replace

from pipeline.common.errors import ConfigError
from pipeline.model.config.base import RelativePath, Scalar, Step


class WheelStep(Step, frozen=True, kw_only=True, tag="wheel"):
    """Builds a wheel with the project's own build backend."""

    COMPILES = True
    BUILDS = ".whl"
    ONLY_DOWNLOADS = True

    package_dir: RelativePath = "."
    config_settings: dict[str, Scalar | tuple[Scalar, ...]] = {}
    prepare: str | None = None
    assume_gpu: bool = False
    require_device_code: bool = True
    local_version: str | None = None
    split_debug: bool = False
    from_sdist: str | None = None
    trial: bool | str = False
    """A string names the step whose wheel's files it must have."""

    def __post_init__(self) -> None:
        if self.trial and self.from_sdist is None:
            raise ValueError("`trial` shows that an sdist builds, so it needs `from-sdist`")
        if self.from_sdist is not None:
            if self.git or self.workdir or self.inputs is not None or self.package_dir != ".":
                raise ValueError("with `from-sdist`, give `git`, `inputs`, `workdir` or `package-dir` to that step")
            force_setattr(self, "needs", tuple(dict.fromkeys((*self.needs, self.from_sdist))))

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        settings = {k: tuple(map(render, v if isinstance(v, tuple) else [v])) for k, v in self.config_settings.items()}
        label = render(self.local_version or "") or None
        if label and not re.fullmatch(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", label):
            raise ConfigError(f"`local-version` is {label!r}, but may have only letters and digits, joined by dots")
        return replace(super().evaluated(render, holds), config_settings=settings, local_version=label)

    def sdist_step(self) -> str | None:
        return self.from_sdist

    def is_trial(self) -> bool:
        return bool(self.trial)

    def trial_of(self) -> str | None:
        return self.trial if isinstance(self.trial, str) else None

    def wheel_name(self) -> tuple[str | None, object] | None:
        return None if self.prepare else (self.local_version, self.config_settings)
