"""The packages to check and the choice of checks, shared by the `check` step and `pipeline check`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.model.record import CheckResult
from pipeline.steps.check import profiles, results, static
from pipeline.steps.check.formats.device_code import device_of
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.profiles import variables
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static.subject import Subject

if TYPE_CHECKING:
    from pipeline.steps.check.probes.probe_planner import ProbePlanner

_PARTS = {"symbols": "dependencies", "extensions": "imports", "float-mode": "imports"}
"""Checks that complete another. Each is reported as part of that one, unless it has a verdict of its own to report."""


class Inspection:
    def __init__(self, settings: CheckStep, environment: Mapping[str, str], python: str | None = None) -> None:
        """Validates the settings, before anything is unpacked."""
        self.settings = settings
        self.desired = variables.read(environment) if settings.profile else variables.Desired()
        self.python = python or self.desired.python
        self._static = static.names(settings)
        self.subjects: list[Subject] = []
        for spelling in (*(settings.archs or ()), *settings.partial_archs):
            from pipeline.steps.check.static import gpu_archs

            gpu_archs.architecture(spelling)
        for name in (*settings.only, *settings.skip):
            if name not in self._static and name not in (known := (*self._static, *self._all_runtime_names())):
                raise ConfigError(f"there is no check {name!r}. {suggest(name, known)}")
            if settings.static and name in settings.only and name not in self._static:
                raise ConfigError(f"{name!r} is a run-time check, which `static` leaves out")

    @property
    def is_static(self) -> bool:
        return self.settings.static or (bool(self.settings.only) and set(self.settings.only) <= set(self._static))

    def add_packages(self, packages: Sequence[Package], dependencies: Sequence[Package] = ()) -> None:
        """Of several packages, the profile applies to the one it recognises, and `archs` to those with GPU code."""
        profile = profiles.load(self.settings.profile) if self.settings.profile else None
        profiled = [package for package in packages if profile and profile.is_about(package)] or packages
        with_kernels = [package for package in packages if any(map(device_of, package.libraries))] or packages
        for package in sorted(packages, key=lambda package: package not in profiled):
            settings = self.settings if package in with_kernels else replace(self.settings, archs=())
            if profile and package in profiled:
                settings = profile.applied(settings, package, self.desired)
            if settings.from_image:
                from packaging.utils import canonicalize_name

                declared = dict.fromkeys(map(canonicalize_name, settings.from_image), ()) | package.metadata.requires
                package.metadata = dataclasses.replace(package.metadata, requires=declared)
            neighbours = [other for other in (*packages, *dependencies) if other is not package]
            self.subjects.append(Subject(package, settings, self.python, neighbours))

    def static_results(self) -> list[CheckResult]:
        found = []
        for subject in self.subjects:
            names = self._only(self._static) if self.settings.only else static.applicable(subject)
            for result in self.with_skipped(static.run(subject, self.to_run(names)), names):
                if len(self.subjects) > 1:
                    result.detail = f"{subject.package.path.name}: {result.detail}"
                    result.facts["artifact"] = subject.package.path.name
                found.append(result)
        return found

    def planner(self, *, runtime: str, has_gpu: bool, emulated: str | None = None) -> "ProbePlanner":
        from pipeline.steps.check.probes.probe_planner import ProbePlanner

        return ProbePlanner(self.subjects, self.desired, runtime=runtime, has_gpu=has_gpu, emulated=emulated)

    def runtime_names(self, planner: "ProbePlanner") -> list[str]:
        return self._only(self._all_runtime_names()) if self.settings.only else planner.applicable()

    def _all_runtime_names(self) -> list[str]:
        from pipeline.steps.check.probes import probe_planner

        return probe_planner.names(self.settings)

    def to_run(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.settings.skip]

    def with_skipped(self, found: Sequence[CheckResult], names: Sequence[str]) -> list[CheckResult]:
        """Add the checks that `skip` turned off as skipped, so that nobody assumes that they passed."""
        by_name = {result.name: result for result in found}
        listed = {name: by_name.get(name) or results.skipped(name, "turned off by `skip`") for name in names}
        for part, whole in _PARTS.items():
            if (
                {part, whole} <= listed.keys()
                and not self.settings.only
                and results.absorb(listed[whole], listed[part])
            ):
                del listed[part]
        return list(listed.values())

    def _only(self, known: list[str]) -> list[str]:
        return [name for name in known if name in self.settings.only]
