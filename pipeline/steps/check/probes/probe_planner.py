"""Which probes each run-time check needs, or why it cannot run."""

import posixpath
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Final

from pipeline.steps.check import profiles
from pipeline.steps.check.probes import installation
from pipeline.steps.check.probes.protocol import Probe, ProgramBuild
from pipeline.steps.check.profiles.variables import Desired
from pipeline.steps.check.settings import Abi, CheckStep
from pipeline.steps.check.static import abi_symbols, dependencies
from pipeline.steps.check.static.cxx_abi import OTHER
from pipeline.steps.check.static.subject import Subject

Planned = list[Probe] | str
"""A check's probes, or the reason to skip it."""

CONSUMER, WRONG_ABI = "consumer", "consumer-wrong-abi"
LIBRARIES, DEPENDENCY_ABI = "dependency-libraries", "dependency-abi"
EXTENSIONS, ENTRY_POINTS, FLOAT_MODE = "extensions", "entry-points", "float-mode"
LOADING = ("imports", EXTENSIONS, ENTRY_POINTS)
"""The checks from whose probes `float-mode` is judged."""
GENERAL = (*LOADING, FLOAT_MODE, "assertions", "scripts", LIBRARIES, DEPENDENCY_ABI, CONSUMER, WRONG_ABI)


def names(settings: CheckStep) -> list[str]:
    """Every run-time check that `only` and `skip` may name."""
    of_profile = [check.name for check in profiles.load(settings.profile).checks] if settings.profile else []
    return list(dict.fromkeys((*GENERAL, *of_profile)))


class ProbePlanner:
    """Plans the probes for packages that are installed together. `consumer` and the profile apply to the first."""

    def __init__(
        self, subjects: Sequence[Subject], desired: Desired, *, runtime: str, has_gpu: bool, emulated: str | None
    ) -> None:
        self.subjects = subjects
        self.package, self.settings = subjects[0].package, subjects[0].settings
        self.profile = profiles.load(self.settings.profile) if self.settings.profile else None
        self.desired = desired
        self.runtime = runtime
        self.has_gpu = has_gpu
        self.emulated = emulated

    def applicable(self) -> list[str]:
        """The checks that run unless `only` chooses others."""
        has_consumer = self.settings.consumer or self.profile
        optional = {
            EXTENSIONS: any(installation.extensions(subject.package) for subject in self.subjects),
            ENTRY_POINTS: self.entry_points,
            FLOAT_MODE: self.loading and (self.modules or self.package.extensions),
            "assertions": self.settings.assertions,
            "scripts": self.settings.scripts,
            LIBRARIES: self.external,
            DEPENDENCY_ABI: self.external,
            CONSUMER: has_consumer,
            WRONG_ABI: has_consumer,
        }
        return [name for name in names(self.settings) if optional.get(name, True)]

    def plan(self, name: str) -> Planned:
        if skip_reason := installation.skip_reason(self.package, self.runtime, self.emulated):
            return skip_reason
        planners: dict[str, Callable[[], Planned]] = {
            "imports": self._imports,
            EXTENSIONS: self._extensions,
            ENTRY_POINTS: lambda: self.entry_points or "it has no entry point",
            FLOAT_MODE: list,
            "assertions": self._assertions,
            "scripts": self._scripts,
            LIBRARIES: partial(self._locate, LIBRARIES),
            DEPENDENCY_ABI: partial(self._locate, DEPENDENCY_ABI),
            CONSUMER: partial(self._consumer, CONSUMER),
            WRONG_ABI: partial(self._consumer, WRONG_ABI),
        }
        planned = planners.get(name, partial(self._of_profile, name))()
        if isinstance(planned, list):
            for probe in planned:
                probe.timeout = probe.timeout or self.settings.check_timeout
        return planned

    @cached_property
    def modules(self) -> list[str]:
        if self.settings.imports is not None:
            return list(self.settings.imports)
        return [module for subject in self.subjects for module in installation.modules(subject.package)]

    @property
    def loading(self) -> list[str]:
        return [name for name in LOADING if name not in self.settings.skip]

    @cached_property
    def entry_points(self) -> list[Probe]:
        """The arguments are the group, the object's name, and the packages that only the wheel's extras bring."""
        probes = []
        for package in (subject.package for subject in self.subjects):
            optional = installation.optional_requirements(package)
            for point in installation.entry_points(package):
                text, arguments = f"{point.name} = {point.value}", [point.group, point.value, *optional]
                probes.append(Probe(check=ENTRY_POINTS, kind="entry-point", text=text, arguments=arguments))
        return probes

    @cached_property
    def abi(self) -> Abi | None:
        if self.package.system != "linux":
            return None
        return self.settings.abi or abi_symbols.find_evidence(self.package, self.settings.namespaces).abi

    @cached_property
    def external(self) -> dict[Subject, dict[str, str]]:
        """For each wheel, the libraries that it expects from dependencies, with the dependency's name."""
        found = {}
        for subject in (subject for subject in self.subjects if subject.package.kind == "wheel"):
            needs = {
                posixpath.basename(name): origin.removeprefix(dependencies.DEPENDENCY)
                for origins in dependencies.listing(subject).values()
                for name, origin in origins.items()
                if origin.startswith(dependencies.DEPENDENCY)
            }
            if needs:
                found[subject] = needs
        return found

    def _imports(self) -> Planned:
        return [Probe(check="imports", kind="import", text=name) for name in self.modules] or "it has no Python module"

    def _extensions(self) -> Planned:
        """The arguments say how to load the module, and name the dependencies whose libraries it needs."""
        probes = []
        for subject in self.subjects:
            suppliers = sorted({name.replace("-", "_") for name in self.external.get(subject, {}).values()})
            for name, library in installation.extensions(subject.package).items():
                is_misnamed = library.name.count(".") > 1 and library.symbols_with(b"PyInit_")
                how = "import" if library in subject.package.extensions or is_misnamed else "open"
                probes.append(Probe(check=EXTENSIONS, kind="extension", text=name, arguments=[how, *suppliers]))
        return probes or "it has no extension module"

    def _assertions(self) -> Planned:
        probes = [
            Probe(check="assertions", kind="assertion", text=code, alone=False) for code in self.settings.assertions
        ]
        return probes or "no assertion is given"

    def _scripts(self) -> Planned:
        return [
            Probe(check="scripts", kind="script", text=path) for path in self.settings.scripts
        ] or "no script is given"

    def _locate(self, check: str) -> Planned:
        files = sorted({name for needs in self.external.values() for name in needs})
        probe = Probe(check=check, kind="locate", text="readable" if check == DEPENDENCY_ABI else "", arguments=files)
        return [probe] if files else "it needs no dependency's library"

    def _consumer(self, check: str) -> Planned:
        if not (consumer := self.settings.consumer or (self.profile and self.profile.consumer)):
            return "no consumer is given"
        if check == WRONG_ABI and self.abi is None:
            return "the package does not depend on the libstdc++ ABI"
        abi = OTHER[self.abi] if self.abi and check == WRONG_ABI else self.abi
        build = installation.build(self.package, consumer, abi, in_project=bool(self.settings.consumer))
        kind: Final = "wrong-abi" if check == WRONG_ABI else "program"
        return [Probe(check=check, kind=kind, text=consumer.source, build=build)]

    def _of_profile(self, name: str) -> Planned:
        assert self.profile
        traits = profiles.traits(self.package, self.desired)
        skip_reasons = [(check, check.skip_reason(traits)) for check in self.profile.checks if check.name == name]
        check, skip_reason = next((pair for pair in skip_reasons if not pair[1]), skip_reasons[-1])
        if skip_reason:
            return skip_reason
        if check.gpu and not self.has_gpu:
            return "it needs a GPU, and has none"
        if check.program:
            build: ProgramBuild = installation.build(self.package, self.profile.consumer, self.abi, in_project=False)
            return [Probe(check=name, kind="program", text=check.program, build=build)]
        arguments = [argument.format(abi=self.abi or "", **traits) for argument in check.arguments]
        function, timeout = f"{self.profile.functions}:{check.function}", check.timeout or 0
        return [
            Probe(check=name, kind="function", text=function, arguments=arguments, alone=check.alone, timeout=timeout)
        ]
