"""Failing a portable wheel whose code needs a newer processor than its tag promises.

The build record shows what the compilers were told, and the wheel's machine code shows what came of it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath

from pipeline.agent.compile_description import ASKS_THE_SYSTEM
from pipeline.common.errors import WorkFailed
from pipeline.model.build_record import BuildRecord, Compile, parts_of
from pipeline.steps.check.formats import instructions
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.results import few
from pipeline.steps.context import StepContext
from pipeline.steps.wheel import switches

_PYTHON_ASKS = re.compile(r"cpuinfo|cpu_?features|cpu_capability|archspec")


def _is_for_gpu(each: Compile) -> bool:
    return each.tool in ("nvcc", "mcc") or any(flag.startswith("--offload-arch") for flag in each.flags)


class _Binary:
    def __init__(self, library: Library, by_output: Mapping[str, Compile], allowed: frozenset[str]) -> None:
        self.library, self._allowed = library, allowed
        self.link = by_output.get(library.digest)
        linked = {"": self.link.objects, **self.link.static_libraries} if self.link else {}
        # CUDA's static runtime tests the processor, but only for itself.
        parts = {part for path, own in linked.items() if "/libcuda" not in path for part in own}
        self._has_unseen_parts = not parts <= by_output.keys()
        every = parts_of(self.link, by_output) if self.link else ()
        direct = parts_of(self.link, by_output, static_libraries=False) if self.link else ()
        self.compiles = [each for each in every if each.sources]
        self._direct = [each for each in direct if each.sources]

    def _above(self, names: Sequence[str] | set[str]) -> set[str]:
        return {name for name in map(instructions.optional_set, names) if name} - self._allowed

    @cached_property
    def _sets(self) -> set[str]:
        return instructions.sets_in(self.library)

    @cached_property
    def raised(self) -> list[Compile]:
        """Its compiles whose flags go above the baseline."""
        return [each for each in self.compiles if self._above(each.instruction_sets)]

    @property
    def needs(self) -> set[str]:
        """The instruction sets above the baseline that it has, or that a compiler was allowed to use for it."""
        return self._above(self._sets) or {name for each in self.raised for name in self._above(each.instruction_sets)}

    @property
    def can_choose(self) -> bool:
        """It tests the processor, and has code for the baseline from which to do so."""
        on_gpu = [each for each in self._direct if _is_for_gpu(each)]
        groups = (on_gpu, [each for each in self._direct if not _is_for_gpu(each)])
        if any(group and all(self._above(each.instruction_sets) for each in group) for group in groups):
            return False
        plain = (each for each in self.compiles if not self._above(each.instruction_sets))
        if self.raised and not self._has_unseen_parts and not any(each.may_test_processor for each in plain):
            return False
        return "CPUID" in self._sets or bool(self.library.symbols_with(*ASKS_THE_SYSTEM))


def require(
    context: StepContext, package: Package, record: BuildRecord, backend: str = "", *, only_ours: bool = False
) -> str | None:
    """Returns a note for the summary if it could not read all of the machine code.

    `only_ours` leaves out the binaries that the record does not show, such as those of a downloaded wheel.
    """
    if not any(tag.startswith(("manylinux", "musllinux")) for tag in package.metadata.platforms):
        return None
    level = context.inputs.target.cpu_baseline or "x86-64"
    by_output = record.by_output()
    binaries = [_Binary(library, by_output, instructions.LEVELS[level]) for library in package.binaries]
    judged = [each for each in binaries if each.link or not only_ours]
    for binary in judged:
        if native := [each for each in binary.compiles if each.native_flag]:
            blamed, fault = native, "is built for this machine's processor only"
        elif binary.needs and not binary.can_choose and not _chosen_from_outside(binary, binaries, package):
            blamed = binary.raised
            fault = f"needs a processor with {few(binary.needs)}, and nothing tests for that before it runs"
        else:
            continue
        headline = f"{package.path.name} would crash on other processors: {binary.library.path} {fault}."
        raise WorkFailed("\n".join([headline, *_advice(context, record, backend, binary, blamed)]))
    return _say_what_is_unread(context, [each for each in judged if each.library.machines != ["x86_64"]])


def _say_what_is_unread(context: StepContext, unread: Sequence[_Binary]) -> str | None:
    if not unread:
        return None
    context.log(
        f"instructions are read only for x86-64, so those of {few([each.library.path for each in unread])} were not. "
        "The compilers' flags do not show assembly or a `target` pragma."
    )
    if unwatched := [each.library.path for each in unread if not each.compiles]:
        context.log(f"warning: no compile of {few(unwatched)} was seen, so nothing shows which processors can run it")
        return "instruction sets not checked"
    return "instruction sets checked by flags only"


def _chosen_from_outside(binary: _Binary, binaries: Sequence[_Binary], package: Package) -> bool:
    """Whether it is one of several builds, or a library of kernels, that other code uses after a test."""
    names = {binary.library.name, binary.library.soname}
    if users := [other for other in binaries if other is not binary and names & {*other.library.needed}]:
        rest = [other for other in binaries if other is not binary]
        return all(user.can_choose or (user.needs and _chosen_from_outside(user, rest, package)) for user in users)
    if _imported_always(binary.library, package):
        return False
    return any(other.can_choose for other in binaries) or any(map(_PYTHON_ASKS.search, package.python_sources.values()))


def _imported_always(library: Library, package: Package) -> bool:
    """Whether its package's `__init__.py` imports it in a line that is not indented, and so under no condition."""
    module, source = library.name.partition(".")[0], str(PurePath(library.path).with_name("__init__.py"))
    line = re.compile(rf"^(from|import) [^#\n]*\b{re.escape(module)}\b", re.MULTILINE)
    return bool(line.search(package.python_sources.get(source, "")))


def _advice(
    context: StepContext, record: BuildRecord, backend: str, binary: _Binary, blamed: Sequence[Compile]
) -> Iterator[str]:
    step, first = context.inputs.id.name, next(iter(blamed), None)
    if first:
        flags = [first.native_flag] if first.native_flag else list(dict.fromkeys(first.processor_flags))
        sources = {source.removeprefix(f"{context.inputs.src}/") for each in blamed for source in each.sources}
        yield f"{few(sources)} {'were' if len(sources) > 1 else 'was'} compiled with {' '.join(flags)}."
        if variables := [name for name, value in context.inputs.env.items() if any(flag in value for flag in flags)]:
            yield f"Take that out of the variable {' and '.join(variables)}."
        elif lines := switches.for_portable_code(record.switches, flags, backend):
            yield f"The project has a switch that may turn this off. Add under [steps.{step}]:"
            yield from (f"  {line}" for line in lines)
        else:
            yield "The build consulted no switch for this, so take it out of the project's build files."
    else:
        yield "No flag in the build record asks for that. Look for a `target` pragma, assembly or a prebuilt library."
    enough = next((name for name, sets in instructions.LEVELS.items() if binary.needs <= sets), None)
    if enough and not (first and first.native_flag):
        yield f'To require such a processor on purpose, set `cpu-baseline = "{enough}"` in the target.'
