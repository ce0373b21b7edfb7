"""From the outcomes of probes to the result of a check."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.common.wording import counted
from pipeline.model.record import CheckResult
from pipeline.steps.check import formats, results
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.formats.demangle import demangle
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.probes.probe_planner import CONSUMER, DEPENDENCY_ABI, FLOAT_MODE, LIBRARIES, WRONG_ABI
from pipeline.steps.check.probes.protocol import Outcome, Probe
from pipeline.steps.check.static import abi_symbols, providers
from pipeline.steps.check.static.subject import Subject, named_by

ExternalLibraries = Mapping[Subject, Mapping[str, str]]

_MISSING_LIBRARY = re.compile(r"(\S+): cannot open shared object file|(\S+), needed by \S+, not found")
_MANGLED = re.compile(r"(?<=undefined symbol: )_Z\w+")
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`']?(.*?)'?$")


def of_probes(name: str, seen: Sequence[tuple[Probe, Outcome]], has_gpu: bool, allowed: Sequence[str]) -> CheckResult:
    failures = [(probe, outcome) for probe, outcome in seen if not outcome.ok]
    excused = [] if has_gpu else [pair for pair in failures if _lacks_driver(pair[1])]
    absent = [pair for pair in failures if pair[0].kind in ("extension", "entry-point") and _lacks(pair[1], allowed)]
    if faults := [_fault(*pair) for pair in failures if pair not in excused + absent]:
        return results.failed(name, faults)
    if excused:
        return results.skipped(name, f"it needs the GPU driver, and has no GPU: {_fault(*excused[0])}")
    if absent:
        return results.skipped(name, f"a library of `allow-libraries` is not installed here: {_fault(*absent[0])}")
    probe, outcome = seen[0]
    if probe.kind == "extension":
        remarks = [outcome.detail for _, outcome in seen if outcome.detail]
        return results.passed(name, "\n".join([f"loaded {results.few(probe.text for probe, _ in seen)}", *remarks]))
    if probe.kind == "entry-point":
        loaded = [probe.text for probe, outcome in seen if not outcome.detail]
        remarks = [f"not verified: {probe.text}: {outcome.detail}" for probe, outcome in seen if outcome.detail]
        if not loaded:
            return results.skipped(name, "\n".join(remarks))
        return results.passed(name, "\n".join([f"loaded {results.few(loaded)}", *remarks]))
    if probe.kind == "assertion":
        return results.passed(name, f"{counted(len(seen), 'assertion')} held")
    if probe.kind in ("import", "script"):
        return results.passed(name, ", ".join(probe.text for probe, _ in seen))
    return results.passed(
        name, "\n".join(filter(None, ["compiled, linked and ran" if probe.build else "", outcome.detail]))
    )


def of_float_mode(seen: Sequence[tuple[Probe, Outcome]]) -> CheckResult:
    faults = [
        f"loading {probe.text} makes the whole process {outcome.float_mode}"
        for probe, outcome in seen
        if outcome.float_mode
    ]
    if not (faults or any(outcome.ok for _, outcome in seen)):
        return results.skipped(FLOAT_MODE, "no module was loaded")
    return results.judged(
        FLOAT_MODE, list(dict.fromkeys(faults)), "loading it leaves the floating-point mode as it was"
    )


def of_wrong_abi(wrong: Outcome, right: Outcome) -> CheckResult:
    """The two builds differ only in the ABI macro, so any symbol that only the wrong one misses is due to the ABI."""
    if right.stage not in ("run", "done"):
        if _lacks_driver(right):
            return results.skipped(WRONG_ABI, f"the {CONSUMER} cannot be linked without the GPU driver")
        return results.failed(WRONG_ABI, [f"it cannot be tested, because even with the right ABI {right.detail}"])
    if wrong.ok:
        why = "it calls nothing that takes a string or list, the package has both ABIs, or the compiler has only one"
        return results.failed(WRONG_ABI, [f"the consumer links with the wrong ABI too: {why}"])
    symbols = sorted({match[1] for line in wrong.undefined if (match := _UNDEFINED.search(line))})
    if wrong.stage != "link" or not symbols:
        return results.failed(WRONG_ABI, [f"it should fail on undefined symbols, but {wrong.detail}"])
    detail = f"the link failed on {counted(len(symbols), 'symbol')}, such as {min(symbols, key=len)}"
    return results.passed(WRONG_ABI, detail, undefined=symbols)


def of_libraries(external: ExternalLibraries, files: Mapping[str, str]) -> CheckResult:
    needs = {name: dependency for found in external.values() for name, dependency in found.items()}
    faults = [
        f"{name} is not in {needs[name]} as installed, nor in another dependency" for name in needs - files.keys()
    ]
    return results.judged(LIBRARIES, sorted(faults), f"installed: {results.few(needs, 20)}", libraries=needs)


def of_dependency_abi(external: ExternalLibraries, files: Mapping[str, Path]) -> CheckResult:
    """Compare each wheel with its dependencies' libraries, in the namespaces in which it calls them."""
    faults, agreed = [], set()
    for subject, needs in external.items():
        package = subject.package
        if not (namespaces := abi_symbols.imported_namespaces(package)):
            continue
        ours = (
            abi_symbols.find_evidence(package, namespaces).abi
            or abi_symbols.find_evidence(package, subject.settings.namespaces).abi
        )
        if not ours:
            continue
        for name in sorted(needs.keys() & files.keys()):
            try:
                theirs = abi_symbols.find_evidence(_alone(files[name]), namespaces)
            except Malformed as error:
                faults.append(f"{name} of {needs[name]}: {error}")
                continue
            if theirs.abi == ours:
                agreed.add(f"{ours}, like {needs[name]}")
            elif theirs.abi:
                example = min((symbol for _, symbol in theirs.of(theirs.abi)), key=len)
                faults.append(f"{package.path.name} is {ours}, but {name} of {needs[name]} is {theirs.abi}: {example}")
    if not faults and not agreed:
        return results.skipped(DEPENDENCY_ABI, "no symbol shows the ABI of both it and an installed dependency")
    return results.judged(DEPENDENCY_ABI, faults, "; ".join(sorted(agreed)))


def _alone(file: Path) -> Package:
    return Package(file, "library", file.parent, {}, libraries=[formats.read(file.name, file)])


def _fault(probe: Probe, outcome: Outcome) -> str:
    labels = {"import": f"import {probe.text}: ", "assertion": f"{' '.join(probe.text.split())[:200]}: "}
    label = "" if probe.kind in ("function", "locate") else labels.get(probe.kind, f"{probe.text}: ")
    detail = outcome.detail.removeprefix("AssertionError: ")
    with suppress(Malformed):
        detail = _MANGLED.sub(lambda name: demangle([name[0].encode()])[0], detail)
    return label + detail


def _missing(outcome: Outcome) -> str:
    """The library that the loader or the linker did not find, if any."""
    match = _MISSING_LIBRARY.search(outcome.detail)
    return match[1] or match[2] if match else ""


def _lacks(outcome: Outcome, globs: Sequence[str]) -> bool:
    return bool((library := _missing(outcome)) and named_by(library, globs))


def _lacks_driver(outcome: Outcome) -> bool:
    return providers.comes_with_gpu(_missing(outcome))
