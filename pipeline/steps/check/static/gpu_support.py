"""Which GPUs can run a package's kernels."""

import re
from collections import Counter
from collections.abc import Sequence

from pipeline.steps.check.formats.device_code import CompilationUnit

_VARIANT = re.compile(r"(?<![a-z])(cuda|cu|sm|musa|mp)_?\d+[af]?")
"""In the path of a library that is built several times, for the package to choose from."""


def plain(arch: str) -> str:
    """The architecture of the GPU that this code is for, such as `90` for `90a`."""
    return arch.rstrip("af")


def runs_on(unit: CompilationUnit, gpu: str) -> bool:
    """Machine code runs on later GPUs of its major version, PTX on all later GPUs, and `90a` only on 90."""
    sass = any(_serves(arch, gpu, same_major=True) for arch in unit.sass)
    return sass or gpu in unit.musa or any(_serves(arch, gpu, same_major=arch.endswith("f")) for arch in unit.ptx)


def _serves(arch: str, gpu: str, same_major: bool) -> bool:
    """NVIDIA's names are versions: the last digit is the minor one."""
    if arch.endswith("a"):
        return gpu == plain(arch)
    return in_order(plain(arch)) <= in_order(gpu) and (not same_major or plain(arch)[:-1] == gpu[:-1])


def in_order(arch: str) -> tuple[int, str]:
    """A key by which `90` comes before `90a`, and that before `100`."""
    return len(plain(arch)), arch


def lacking(units: Sequence[CompilationUnit], gpu: str) -> dict[str, int]:
    """For each library that the GPU needs and cannot run whole, how many of its units the GPU cannot run."""
    by_library: dict[str, list[CompilationUnit]] = {}
    for unit in units:
        by_library.setdefault(unit.library, []).append(unit)
    counts = {library: _lacking_in(its_units, gpu) for library, its_units in by_library.items()}
    served = {_VARIANT.sub("", library) for library, count in counts.items() if not count}
    return {library: count for library, count in counts.items() if _VARIANT.sub("", library) not in served}


def _lacking_in(units: Sequence[CompilationUnit], gpu: str) -> int:
    """Kernels that are tuned for other GPUs do not count: the library chooses among them at run time."""
    counts = Counter((frozenset(unit.sass), frozenset(unit.ptx), frozenset(unit.musa)) for unit in units)
    kinds = [(CompilationUnit("", set(sass), set(ptx), set(musa)), n) for (sass, ptx, musa), n in counts.items()]
    usable = [unit.sass | unit.musa for unit, _ in kinds if runs_on(unit, gpu)]
    return sum(count for unit, count in kinds if not runs_on(unit, gpu) and not _is_tuned(unit, usable))


def _is_tuned(unit: CompilationUnit, usable: Sequence[set[str]]) -> bool:
    """Whether it uses instructions of one GPU alone, or this GPU has kernels of its own beside the common ones."""
    archs = unit.sass | unit.musa
    if usable and all(arch.endswith(("a", "f")) for arch in archs | unit.ptx):
        return True
    return any(archs < other for other in usable) and any(other and archs.isdisjoint(other) for other in usable)
