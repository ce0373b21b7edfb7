"""The wheel step of pipeline.toml."""

from pipeline.model.config.base import Inside, Scalar, Step


class WheelStep(Step, frozen=True, kw_only=True, tag="wheel"):
    """Builds a wheel with the project's own build backend."""

    package_dir: Inside = "."
    config_settings: dict[str, Scalar | tuple[Scalar, ...]] = {}
    prepare: str | None = None
    assume_gpu: bool = False
    require_device_code: bool = True

    def has_build_requirements(self) -> bool:
        return True
