"""`gpu-archs`: the GPU code that is really inside, against the architectures that were asked for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline.common.errors import ConfigError
from pipeline.devices import cuda, musa
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats import device_code
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.formats.device_code import CompilationUnit
from pipeline.steps.check.static.subject import NO_LIBRARIES, Subject

NAME = "gpu-archs"

_CUDA_GPUS = {
    50: "GTX 750",
    52: "GTX 900",
    60: "P100",
    61: "GTX 10",
    70: "V100",
    75: "T4, RTX 20",
    80: "A100, A30",
    86: "A10, RTX 30",
    89: "L4, L40, RTX 40",
    90: "H100, H200",
    100: "B200",
    103: "B300",
    110: "Jetson Thor",
    120: "RTX 50",
    121: "GB10",
}
_MUSA_GPUS = {11: "S2000", 21: "S80, S3000", 22: "S4000"}
_UNCONFIRMED = "the MUSA bundle layout is unconfirmed on the vendor's compiler output"


def check(subject: Subject) -> CheckResult:
    wanted = [architecture(spelling) for spelling in subject.settings.archs or ()]
    units: list[CompilationUnit] = []
    for library in filter(device_code.device_of, subject.package.libraries):
        try:
            units += device_code.units(library)
        except Malformed as error:
            return results.failed(NAME, [f"{library.path}: {error}"])
    kernels = [unit for unit in units if unit.has_kernels]
    facts = _facts(units, kernels)
    if not kernels:
        why = "it holds no CUDA or MUSA kernels" if subject.package.libraries else NO_LIBRARIES
        if wanted:
            return results.failed(NAME, [f"{why}, but {', '.join(wanted)} should be there"], **facts)
        return results.skipped(NAME, why, **facts)
    tolerated = {architecture(spelling).removesuffix("+PTX") for spelling in subject.settings.partial_archs}
    faults = [fault for arch in wanted for fault in _faults(arch, kernels, tolerated)]
    lines = list(_describe(facts, len(kernels)))
    return results.judged(NAME, faults and faults + lines, "\n".join(lines), **facts)


def architecture(spelling: str) -> str:
    parse = musa.architecture if spelling.strip().lower().startswith("mp") else cuda.architecture
    try:
        return parse(spelling)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def runs_on(unit: CompilationUnit, gpu: int) -> bool:
    """Machine code runs on later GPUs of its major version, PTX on all later GPUs, and `90a` only on 90."""
    sass = any(_serves(arch, gpu, same_major=True) for arch in unit.sass)
    return sass or str(gpu) in unit.musa or any(_serves(arch, gpu, same_major=arch.endswith("f")) for arch in unit.ptx)


def _serves(arch: str, gpu: int, same_major: bool) -> bool:
    number = _number(arch)
    if arch.endswith("a"):
        return gpu == number
    return number <= gpu and (not same_major or number // 10 == gpu // 10)


def _faults(wanted: str, units: Sequence[CompilationUnit], tolerated: set[str]) -> Iterator[str]:
    arch = wanted.removesuffix("+PTX")
    where = results.few({unit.library for unit in units})
    spellings = {arch, f"{arch}f"}
    if wanted != arch and not any(spellings & unit.ptx for unit in units):
        yield f"no PTX for {arch} in {where}"
    if not any(spellings & (unit.sass | unit.musa) for unit in units):
        yield f"no machine code for {arch} in {where}"
    elif arch not in tolerated:
        for library, count in Counter(unit.library for unit in units if not runs_on(unit, _number(arch))).items():
            total = sum(unit.library == library for unit in units)
            yield f"{library}: only some kernels have {arch}; those of {count} of {total} source files cannot run on it"


def _facts(units: Sequence[CompilationUnit], kernels: Sequence[CompilationUnit]) -> dict[str, Any]:
    """As in cuobjdump's output, code for a family (120f) is listed under its first member (120)."""
    present = {kind: {arch for unit in units for arch in getattr(unit, kind)} for kind in ("sass", "ptx", "musa")}
    found = {kind: _ordered(arch.removesuffix("f") for arch in archs) for kind, archs in present.items()}
    found["family"] = _ordered(arch for arch in present["sass"] | present["ptx"] if arch.endswith("f"))
    counts = Counter(arch for unit in kernels for arch in {name.removesuffix("f") for name in unit.sass | unit.musa})
    distinct = {(frozenset(u.sass), frozenset(u.ptx), frozenset(u.musa)): u for u in kernels}.values()
    gpus = sorted({*(_MUSA_GPUS if found["musa"] else _CUDA_GPUS), *map(_number, counts)})
    support = {gpu: {runs_on(unit, gpu) for unit in distinct} for gpu in gpus}
    return {
        **found,
        "partial": {arch: counts[arch] for arch in _ordered(counts) if counts[arch] < len(kernels)},
        "source_files": len(kernels),
        "runs_on": [str(gpu) for gpu in gpus if support[gpu] == {True}],
        "runs_partly_on": [str(gpu) for gpu in gpus if support[gpu] == {True, False}],
    }


def _describe(facts: dict[str, Any], total: int) -> Iterator[str]:
    labels = {"sass": "SASS", "ptx": "PTX", "musa": "MUSA"}
    yield "; ".join(f"{label} {', '.join(facts[kind])}" for kind, label in labels.items() if facts[kind])
    names = _MUSA_GPUS if facts["musa"] else _CUDA_GPUS
    for key, label in (("runs_on", "runs on"), ("runs_partly_on", "some kernels run on")):
        if gpus := [f"{gpu} ({names[int(gpu)]})" if int(gpu) in names else gpu for gpu in facts[key]]:
            yield f"{label} {', '.join(gpus)}"
    if partial := facts["partial"]:
        shares = ", ".join(f"{arch} ({count:,})" for arch, count in partial.items())
        yield f"partial, in only some of {total:,} source files: {shares}"
    if facts["musa"]:
        yield _UNCONFIRMED


def _number(arch: str) -> int:
    return int(arch.rstrip("af"))


def _ordered(archs: Iterable[str]) -> list[str]:
    return sorted(set(archs), key=lambda arch: (_number(arch), arch))
