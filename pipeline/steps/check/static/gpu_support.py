"""Which GPUs can run a package's kernels."""

import re
from collections import Counter
from collections.abc import Sequence

from pipeline.steps.check.formats.device_code import CompilationUnit

_VARIANT = re.compile(r"(?<![a-z])((cuda|cu|sm|musa|mp)_?\d+[af]?|gfx[\da-f]+)")
"""In the path of a library that is built several times, for the package to choose from."""
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(42|50)",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120[01]",
}
"""AMD's targets that serve several GPUs."""


def is_amd(arch: str) -> bool:
    return arch.startswith("gfx")


def plain(arch: str) -> str:
    """The architecture of the GPU that this code is for, such as `90` for `90a`."""
    return arch if is_amd(arch) else arch.rstrip("af")


def runs_on(unit: CompilationUnit, gpu: str) -> bool:
    """Machine code runs on later GPUs of its major version, PTX on all later GPUs, and `90a` only on 90."""
    if is_amd(gpu):
        return any(_serves_amd(arch, gpu) for arch in unit.offload)
    sass = any(_serves(arch, gpu, same_major=True) for arch in unit.sass)
    return sass or gpu in unit.offload or any(_serves(arch, gpu, same_major=arch.endswith("f")) for arch in unit.ptx)


def _serves_amd(arch: str, gpu: str) -> bool:
    """A feature such as `xnack+` stands in the way only where the other side has its opposite."""
    (processor, *features), (wanted, *settings) = arch.split(":"), gpu.split(":")
    is_for_it = processor == wanted or re.fullmatch(_GENERIC.get(processor, ""), wanted)
    return bool(is_for_it) and not any(a != b and a[:-1] == b[:-1] for a in features for b in settings)


def _serves(arch: str, gpu: str, same_major: bool) -> bool:
    """NVIDIA's names are versions: the last digit is the minor one."""
    if arch.endswith("a"):
        return gpu == plain(arch)
    return in_order(plain(arch)) <= in_order(gpu) and (not same_major or plain(arch)[:-1] == gpu[:-1])


def in_order(arch: str) -> tuple[int, str]:
    """A key by which `90` comes before `90a`, and that before `100`."""
    return len(plain(arch).partition(":")[0]), arch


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
    counts = Counter((frozenset(unit.sass), frozenset(unit.ptx), frozenset(unit.offload)) for unit in units)
    kinds = [(CompilationUnit("", set(sass), set(ptx), set(offload)), n) for (sass, ptx, offload), n in counts.items()]
    usable = [unit.sass | unit.offload for unit, _ in kinds if runs_on(unit, gpu)]
    return sum(count for unit, count in kinds if not runs_on(unit, gpu) and not _is_tuned(unit, usable))


def _is_tuned(unit: CompilationUnit, usable: Sequence[set[str]]) -> bool:
    """Whether it uses instructions of one GPU alone, or this GPU has kernels of its own beside the common ones."""
    archs = unit.sass | unit.offload
    if usable and all(arch != plain(arch) for arch in archs | unit.ptx):
        return True
    return any(archs < other for other in usable) and any(other and archs.isdisjoint(other) for other in usable)
