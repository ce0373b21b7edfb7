"""The sdist step of pipeline.toml."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Self

from msgspec.structs import replace

from pipeline.model.config.base import RelativePath, Scalar, Step
from pipeline.model.config.decode import BadKey
from pipeline.steps.wheel.settings import WheelStep


class SdistStep(Step, frozen=True, kw_only=True, tag="sdist"):
    """Builds a source distribution with the project's own build backend."""

    BUILDS = ".tar.gz"

    once: bool = True
    sources: tuple[str, ...] | None = ()
    downloads: tuple[str, ...] | None = ()
    package_dir: RelativePath = "."
    config_settings: dict[str, Scalar | tuple[Scalar, ...]] = {}
    prepare: str | None = None
    test_build: bool = True

    def __post_init__(self) -> None:
        if not self.once:
            raise ValueError("an sdist step always runs once. Remove `once = false`")

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        settings = {k: tuple(map(render, v if isinstance(v, tuple) else [v])) for k, v in self.config_settings.items()}
        return replace(super().evaluated(render, holds), config_settings=settings)

    def package_folder(self) -> str:
        return self.package_dir

    def implied_steps(self, name: str, steps: Mapping[str, Step]) -> Mapping[str, Step]:
        """A release of the sdist waits for a wheel from it. If the release has none, a trial step builds one."""
        from_sdist = {other for other, step in steps.items() if step.sdist_step() == name}
        unproved = {
            other: step
            for other, step in steps.items()
            if step.PUBLISHES and name in step.needs and from_sdist.isdisjoint(step.needs)
        }
        if not (self.test_build and unproved):
            return {}
        if (trial := f"wheel-from-{name}") in steps:
            raise BadKey(f"steps.{trial}", f"a release adds a step of this name to test {name}. Rename yours")
        shipped = [need for step in unproved.values() for need in step.needs]
        waiting = {other: replace(step, needs=(*step.needs, trial)) for other, step in unproved.items()}
        shipped_first = {other: steps[other] for other in (*shipped, *steps)}
        return {trial: self._trial(name, shipped_first), **waiting}

    def _trial(self, name: str, steps: Mapping[str, Step]) -> WheelStep:
        """It is set up like the first wheel step of the same package, which knows what the build needs."""
        wheels = {other: step for other, step in steps.items() if isinstance(step, WheelStep)}
        twin = next((n for n, step in wheels.items() if step.from_sdist == name or _same_package(step, self)), None)
        plain = WheelStep(
            image=self.image, env=self.env, pass_env=self.pass_env, runtime=self.runtime, sources=(), downloads=()
        )
        return replace(
            wheels[twin] if twin else plain,
            description=f"Show that a wheel builds from {name}",
            from_sdist=name,
            needs=tuple(dict.fromkeys((*(wheels[twin].needs if twin else ()), name))),
            trial=twin or True,
            default=self.default and (twin is None or wheels[twin].default),
            git=False,
            inputs=None,
            workdir=None,
            package_dir=".",
            outputs=(),
            keep=(),
            fail_if_dirty=False,
        )


def _same_package(wheel: WheelStep, sdist: SdistStep) -> bool:
    folders = {posixpath.normpath(f"{step.workdir or '.'}/{step.package_dir}") for step in (wheel, sdist)}
    return wheel.from_sdist is None and len(folders) == 1
