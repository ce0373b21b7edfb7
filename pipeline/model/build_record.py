"""The build record: each compile that a step ran, and each setting that its build consulted."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec


class Compile(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """One run of a compiler or a linker that succeeded. Paths in the workspace are relative to it."""

    tool: str
    folder: str
    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    processor_flags: tuple[str, ...] = ()
    """The flags that choose the processor, such as -mavx2, also where nvcc only passes them on."""
    instruction_sets: tuple[str, ...] = ()
    """What those switch on beyond the compiler's default, as the compiler names it."""
    flag_variables: tuple[Literal["CFLAGS", "CXXFLAGS"], ...] = ()
    """For a link: those of the two that were set. A compile's description may come from the cache, so it has none."""
    objects: tuple[str, ...] = ()
    """The hashes of the object files that it linked."""
    static_libraries: dict[str, tuple[str, ...]] = {}
    """By path: the hashes of the object files inside."""
    outputs: dict[str, str] = {}
    """By path: the hash that `code_digest` in agent/compile_description.py gives."""
    may_test_processor: bool = False
    """False if the code that it compiled has no test of the processor's features."""
    seconds: float = 0.0
    peak_memory: int = 0
    """In bytes: of its largest process, or of all together if that was seen to be more."""
    cached: bool = False
    """The compiler cache had the result. The time and the memory are those of the compile that it stored."""

    @property
    def name(self) -> str:
        """Its first source, or what it linked."""
        return next(iter(self.sources or self.outputs), self.tool)

    @property
    def native_flag(self) -> str | None:
        """The flag that makes it compile for the machine that it runs on, unless a later one overrides that."""
        chosen = {flag.partition("=")[0]: flag for flag in self.processor_flags if not flag.startswith("-mtune")}
        return next((flag for flag in chosen.values() if "=native" in flag or flag == "-xHost"), None)


class FailedCompile(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """One run of a compiler or a linker that failed, with its paths as given. A build may go on after it."""

    sources: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class Switch(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """An environment variable that the project's build code read, or one of its CMake or Meson options."""

    kind: Literal["env", "cmake", "meson"]
    name: str
    value: str | None = None
    """An option's value. For a variable, the default in the project's code: its value is never recorded."""
    is_set: bool = False
    """Whether the variable was set."""
    help: str = ""
    choices: tuple[str, ...] = ()


class BuildRecord(msgspec.Struct, frozen=True, kw_only=True):
    version: int = 1
    compiles: tuple[Compile, ...] = ()
    failed: tuple[FailedCompile, ...] = ()
    switches: tuple[Switch, ...] = ()
    processor: str | None = None
    """If anything was compiled for the machine's own processor: which kind that is."""

    def by_output(self) -> dict[str, Compile]:
        """Where several compiles gave the same code, the flags of the plainest one were enough for it."""
        plainest_last = sorted(self.compiles, key=lambda each: -len(each.instruction_sets))
        return {digest: each for each in plainest_last for digest in each.outputs.values()}


def parts_of(link: Compile, by_output: Mapping[str, Compile], *, static_libraries: bool = True) -> Iterator[Compile]:
    """The command itself, and those that made its object files."""
    pending, seen = [link], set[str]()
    while pending:
        yield (each := pending.pop(0))
        members = [digest for digests in each.static_libraries.values() for digest in digests if static_libraries]
        new = [digest for digest in dict.fromkeys([*each.objects, *members]) if digest not in seen]
        seen.update(new)
        pending += [by_output[digest] for digest in new if digest in by_output]
