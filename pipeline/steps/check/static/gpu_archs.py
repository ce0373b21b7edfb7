"""`gpu-archs`: the GPU code that is really inside, against the architectures that were asked for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline.common.errors import ConfigError
from pipeline.devices.cuda import Cuda
from pipeline.devices.musa import Musa
from pipeline.devices.rocm import Rocm
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats import device_code
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.formats.device_code import CompilationUnit
from pipeline.steps.check.static import gpu_support
from pipeline.steps.check.static.gpu_support import in_order, is_amd, plain
from pipeline.steps.check.static.subject import Subject

NAME = "gpu-archs"

_CUDA_GPUS = {
    "50": "GTX 750",
    "52": "GTX 900",
    "60": "P100",
    "61": "GTX 10",
    "70": "V100",
    "75": "T4, RTX 20",
    "80": "A100, A30",
    "86": "A10, RTX 30",
    "89": "L4, L40, RTX 40",
    "90": "H100, H200",
    "100": "B200",
    "103": "B300",
    "110": "Jetson Thor",
    "120": "RTX 50",
    "121": "GB10",
}
_MUSA_GPUS = {"11": "S2000", "21": "S80, S3000", "22": "S4000"}
_ROCM_GPUS = {
    "gfx906": "MI50, Radeon VII",
    "gfx908": "MI100",
    "gfx90a": "MI210, MI250",
    "gfx942": "MI300, MI325",
    "gfx950": "MI350, MI355",
    "gfx1030": "RX 6800, RX 6900",
    "gfx1100": "RX 7900",
    "gfx1201": "RX 9070",
}
_UNCONFIRMED = "the MUSA bundle layout is unconfirmed on the vendor's compiler output"


def check(subject: Subject) -> CheckResult:
    wanted = [architecture(spelling) for spelling in subject.settings.archs or ()]
    units: list[CompilationUnit] = []
    for library in filter(device_code.device_of, subject.package.binaries):
        try:
            units += device_code.units(library)
        except Malformed as error:
            return results.failed(NAME, [f"{library.path}: {error}"])
    kernels = [unit for unit in units if unit.has_kernels]
    facts = _facts(units, kernels)
    if not kernels:
        kinds = "HIP" if any(map(is_amd, wanted)) else "CUDA or MUSA"
        why = f"it holds no {kinds} kernels" if subject.package.binaries else subject.why_no_binaries
        if wanted:
            return results.failed(NAME, [f"{why}, but {', '.join(wanted)} should be there"], **facts)
        return results.skipped(NAME, why, **facts)
    tolerated = {architecture(spelling).removesuffix("+PTX") for spelling in subject.settings.partial_archs}
    faults = [fault for arch in wanted for fault in _faults(arch, kernels, tolerated)]
    lines = list(_describe(facts))
    return results.judged(NAME, faults and faults + lines, "\n".join(lines), **facts)


def architecture(spelling: str) -> str:
    word = spelling.strip().lower()
    device = Rocm() if is_amd(word) else Musa() if word.startswith("mp") else Cuda()
    try:
        return device.architecture(spelling)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _faults(wanted: str, units: Sequence[CompilationUnit], tolerated: set[str]) -> Iterator[str]:
    arch = wanted.removesuffix("+PTX")
    where = results.few({unit.library for unit in units})
    spellings = {arch, f"{arch}f"}
    if wanted != arch and not any(spellings & unit.ptx for unit in units):
        yield f"no PTX for {arch} in {where}"
    if is_amd(arch):
        has_code = any(gpu_support.runs_on(unit, arch) for unit in units)
    else:
        has_code = any({*spellings, f"{arch}a"} & (unit.sass | unit.offload) for unit in units)
    if not has_code:
        yield f"no machine code for {arch} in {where}"
    elif arch not in tolerated:
        for library, count in gpu_support.lacking(units, plain(arch)).items():
            total = sum(unit.library == library for unit in units)
            if count == total:
                yield f"{library}: none of its kernels can run on {arch}"
            else:
                yield f"{library}: only some kernels have {arch}; {count} of its {total} source files cannot run on it"


def _facts(units: Sequence[CompilationUnit], kernels: Sequence[CompilationUnit]) -> dict[str, Any]:
    """As in cuobjdump's output, code for a family (120f) is listed under its first member (120)."""
    present = {kind: {arch for unit in units for arch in getattr(unit, kind)} for kind in ("sass", "ptx")}
    bundled = {arch for unit in units for arch in unit.offload}
    present |= {"musa": {arch for arch in bundled if not is_amd(arch)}, "hip": {*filter(is_amd, bundled)}}
    found = {kind: _ordered(arch.removesuffix("f") for arch in archs) for kind, archs in present.items()}
    found["family"] = _ordered(arch for arch in present["sass"] | present["ptx"] if arch.endswith("f"))
    counts = Counter(arch for unit in kernels for arch in {name.removesuffix("f") for name in unit.sass | unit.offload})
    distinct = [*{(u.library, frozenset(u.sass), frozenset(u.ptx), frozenset(u.offload)): u for u in kernels}.values()]
    gpus = _ordered({*_known_gpus(found), *map(plain, counts)})
    usable = [gpu for gpu in gpus if any(gpu_support.runs_on(unit, gpu) for unit in distinct)]
    whole = [gpu for gpu in usable if not gpu_support.lacking(distinct, gpu)]
    return {
        **found,
        "partial": {arch: counts[arch] for arch in _ordered(counts) if counts[arch] < len(kernels)},
        "source_files": len(kernels),
        "runs_on": whole,
        "runs_partly_on": [gpu for gpu in usable if gpu not in whole],
    }


def _describe(facts: dict[str, Any]) -> Iterator[str]:
    labels = {"sass": "SASS", "ptx": "PTX", "musa": "MUSA", "hip": "HIP"}
    yield "; ".join(f"{label} {', '.join(facts[kind])}" for kind, label in labels.items() if facts[kind])
    names = _known_gpus(facts)
    for key, label in (("runs_on", "runs on"), ("runs_partly_on", "only some of its kernels run on")):
        if gpus := [f"{gpu} ({names[gpu]})" if gpu in names else gpu for gpu in facts[key]]:
            yield f"{label} {', '.join(gpus)}"
    if facts["musa"]:
        yield _UNCONFIRMED


def _known_gpus(facts: dict[str, Any]) -> dict[str, str]:
    return _MUSA_GPUS if facts["musa"] else _ROCM_GPUS if facts["hip"] else _CUDA_GPUS


def _ordered(archs: Iterable[str]) -> list[str]:
    return sorted(set(archs), key=in_order)
