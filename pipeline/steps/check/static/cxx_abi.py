"""`cxx-abi`: the package uses one libstdc++ ABI, and the expected one."""

import re
from typing import Any

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.packages.model import Package, is_cmake_config
from pipeline.steps.check.settings import Abi
from pipeline.steps.check.static import abi_symbols
from pipeline.steps.check.static.abi_symbols import Evidence
from pipeline.steps.check.static.subject import Subject

NAME = "cxx-abi"
OTHER: dict[Abi, Abi] = {"cxx11": "pre-cxx11", "pre-cxx11": "cxx11"}

_CMAKE_FLAG = re.compile(r"^[^#\n]*_GLIBCXX_USE_CXX11_ABI=(0|1|ON|OFF)\b", re.MULTILINE)
_EXAMPLES = 5
_LONGEST_EXAMPLE = 400


def check(subject: Subject) -> CheckResult:
    package, settings = subject.package, subject.settings
    if package.system != "linux":
        return results.skipped(
            NAME, "macOS uses libc++, which has one ABI" if package.system else subject.why_no_binaries
        )
    if not package.libraries and not settings.min_symbols:
        return results.skipped(NAME, "it holds only programs, which no other code links to")
    evidence = abi_symbols.find_evidence(package, settings.namespaces)
    facts = _facts(evidence)
    where = f" in {results.few(f'{name}::' for name in evidence.namespaces)}" if evidence.namespaces else ""
    minimum = settings.min_symbols or 0
    if evidence.abi is None:
        is_cxx = any(map(abi_symbols.is_cxx, package.own_libraries()))
        why = f"no C++ symbol{where} depends on the ABI" if is_cxx else "C only: it has no C++ symbols"
        if minimum:
            return results.failed(NAME, [f"{why}, but `min-symbols` is {minimum:,}"], **facts)
        return results.skipped(NAME, why, **facts)

    expected = settings.abi or evidence.abi
    right, wrong = evidence.of(expected), evidence.of(OTHER[expected])
    faults = []
    if wrong:
        found = f"{counted(len(wrong), f'{OTHER[expected]} symbol')}{where}"
        faults.append(f"mixed ABIs: {found}, beside {len(right):,} {expected}" if right else f"not {expected}: {found}")
        faults += [f"{path}: {name[:_LONGEST_EXAMPLE]}" for path, name in _examples(wrong)]
    elif len(right) < minimum:
        faults.append(f"only {counted(len(right), f'{expected} symbol')}{where}, but `min-symbols` is {minimum:,}")
    faults += [
        f"{name} states the {stated} ABI, but the symbols are {evidence.abi}"
        for name, stated in _cmake_statements(package).items()
        if stated != evidence.abi
    ]
    detail = f"{expected}: {counted(len(evidence.symbols[expected]), 'symbol')}{where}"
    if tagged := len(evidence.symbols["tagged"]):
        detail += f" and {tagged:,} more by their ABI tag"
    detail += f", none {OTHER[expected]}"
    if foreign := evidence.foreign.get(OTHER[expected]):
        detail += f"\n{results.few(foreign)}: {OTHER[expected]}, but assumed to be third-party code (see `namespaces`)"
    return results.judged(NAME, faults, detail, **facts)


def _facts(evidence: Evidence) -> dict[str, Any]:
    return {
        "abi": evidence.abi,
        **{kind.replace("-", "_"): len(symbols) for kind, symbols in evidence.symbols.items()},
        "namespaces": list(evidence.namespaces),
        "libraries": {
            path: {kind.replace("-", "_"): count for kind, count in counts.items()}
            for path, counts in evidence.by_library.items()
        },
    }


def _examples(symbols: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Short names, which are the readable ones, and first those that spell out the string or list."""
    return sorted(set(symbols), key=lambda symbol: ("[abi:" in symbol[1], len(symbol[1]), symbol))[:_EXAMPLES]


def _cmake_statements(package: Package) -> dict[str, Abi]:
    """A file that states no ABI, or chooses between both, says nothing."""
    statements: dict[str, Abi] = {}
    for name in filter(is_cmake_config, sorted(package.members)):
        values = {value in ("1", "ON") for value in _CMAKE_FLAG.findall(package.text(name))}
        if len(values) == 1:
            statements[name] = "cxx11" if values.pop() else "pre-cxx11"
    return statements
