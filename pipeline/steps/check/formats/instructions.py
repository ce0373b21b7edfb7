"""Which instruction sets a library's x86-64 code uses, according to iced-x86's decoder."""

from functools import cache

from pipeline.steps.check.formats.base import Library, mapped

_V2 = frozenset({"SSE3", "SSSE3", "SSE4_1", "SSE4_2", "POPCNT", "CMPXCHG16B"})
_V3 = _V2 | {"AVX", "AVX2", "BMI1", "BMI2", "F16C", "FMA", "LZCNT", "MOVBE", "XSAVE"}
_V4 = _V3 | {"AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"}
LEVELS = {"x86-64": frozenset[str](), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}
"""What each level of the x86-64 ABI adds to the first processors."""

_IN_NO_LEVEL = {"AES", "PCLMULQDQ", "SHA", "GFNI", "VAES", "VPCLMULQDQ", "ADX", "SSE4A", "FMA4", "XOP", "TBM"}
_DECODER_NAMES = {"BMI": "BMI1", "PCLMUL": "PCLMULQDQ"}
"""By the compilers' names, where those differ."""


def optional_set(name: str) -> str | None:
    """The decoder's name of a set that not every processor has, from its own or a compiler's name for it."""
    if name.startswith("ARM_"):  # -mbranch-protection sets the `_DEFAULT` ones. Older processors ignore its code.
        return None if name.endswith("_DEFAULT") else name
    name = _DECODER_NAMES.get(name, name)
    return name if name in _V4 or name in _IN_NO_LEVEL or name.startswith(("AVX", "AMX")) else None


@cache
def _set_names() -> dict[int, str]:
    from iced_x86 import CpuidFeature

    return {number: name for name, number in vars(CpuidFeature).items() if name.isupper()}


def sets_in(library: Library) -> set[str]:
    """CPUID is among them if the code asks the processor what it has."""
    from iced_x86 import Code, Decoder, Instruction, Mnemonic

    if library.machines != ["x86_64"] or (span := library.sections.get(".text")) is None:
        return set()
    with mapped(library.file) as data:
        codes = {instruction.code for instruction in Decoder(64, data[span.start : span.end])}
    found = set[str]()
    for code in codes - {Code.INVALID}:
        (instruction := Instruction()).code = code
        if instruction.mnemonic != Mnemonic.TZCNT:  # Compilers use it freely, since an older processor runs it as BSF.
            found.update(_set_names()[number] for number in instruction.cpuid_features())
    return found
