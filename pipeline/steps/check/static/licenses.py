"""`licenses`: a wheel has a licence text for each library that a repair copied into it."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static.bundled import original_name
from pipeline.steps.check.static.subject import Subject

NAME = "licenses"

_LICENSE_FILE = re.compile(r"(?i)licen[cs]e|copying|copyright|notice|third.?party|eula")
_NOT_TEXT = re.compile(r"\.(so(\.\d+)*|dylib|a|pyc?|pyi|h|hpp|cuh)$")
_SBOM = re.compile(r"\.dist-info/sboms/auditwheel\.cdx\.json$")
_LONGEST_TEXT = 4 << 20


class _Component(msgspec.Struct):
    name: str = ""
    purl: str = ""


class _Sbom(msgspec.Struct):
    """auditwheel's list of the system packages from which it took libraries."""

    components: list[_Component] = []


def bundled(package: Package) -> list[Library]:
    own = package.own_libraries()
    return [library for library in package.libraries if package.kind == "wheel" and library not in own]


def check(subject: Subject) -> CheckResult:
    """A wheel cannot show whose a library is, except by auditwheel's list. So only a library on that list fails."""
    package = subject.package
    if not (libraries := bundled(package)):
        return results.skipped(NAME, "no repair has copied a library into it")
    texts = "\n".join(f"{name}\n{text}" for name, text in _read(package, _LICENSE_FILE)).lower()
    if not (unnamed := [library for library in libraries if not _names(texts, library)]):
        return results.passed(NAME, f"its licence files name {results.few(each.name for each in libraries)}")
    facts = {"unnamed": [library.path for library in unnamed]}
    faults = [
        f"{library.path} is from the system package {owner}, and no licence file of the wheel names it"
        for owner in _system_packages(package)
        for library in unnamed
        if _names(owner.lower(), library)
    ]
    if faults:
        return results.failed(NAME, faults, **facts)
    advice = "Unless it is your own code, add its licence to `license-files` in pyproject.toml, in a file that names it"
    names = results.few(original_name(library.name) for library in unnamed)
    return results.skipped(NAME, f"no licence file of the wheel names the bundled {names}. {advice}", **facts)


def _names(text: str, library: Library) -> bool:
    """Such as `libXau` or `XAU` for libXau-1a2b3c4d.so.6, and `brotli` for libbrotlidec.so.1."""
    stem = re.split(r"[-.]", library.name.lower())[0]
    bare = stem.removeprefix("lib")
    spellings = {stem, bare, bare.rstrip("0123456789_"), *bare.split("_")[:1], *(bare[:n] for n in range(6, len(bare)))}
    return any(re.search(rf"(?<![a-z])(lib)?{re.escape(each)}(?![a-z])", text) for each in spellings if each[1:])


def _system_packages(package: Package) -> set[str]:
    with suppress(msgspec.DecodeError):
        listed = (
            each for _, text in _read(package, _SBOM) for each in msgspec.json.decode(text, type=_Sbom).components
        )
        return {each.name for each in listed if not each.purl.startswith("pkg:pypi/")}
    return set()


def _read(package: Package, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    with zipfile.ZipFile(package.path) as wheel:
        for name in filter(pattern.search, wheel.namelist()):
            if not _NOT_TEXT.search(name):
                with wheel.open(name) as file:
                    yield name, file.read(_LONGEST_TEXT).decode(errors="replace")
