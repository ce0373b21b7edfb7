"""`platform-tag`: the libraries need no newer system than the wheel's platform tag says."""

import re
from collections.abc import Iterator

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats import elf
from pipeline.steps.check.formats.base import Library
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.static import platforms
from pipeline.steps.check.static.platforms import Platform, Policy
from pipeline.steps.check.static.subject import Subject

NAME = "platform-tag"

_FIRST_ARM_MACOS = (11, 0)
_LOADERS = {"manylinux": r"/lib(64)?/(ld-linux[\w-]*|ld64)\.so\.\d", "musllinux": r"/lib/ld-musl-\w+\.so\.1"}
_FPECTL = "PyFPE_jbuf"


def check(subject: Subject) -> CheckResult:
    package = subject.package
    if not package.binaries:
        return results.skipped(NAME, subject.why_no_binaries)
    fits = _oldest_fit(package)
    facts = {"tags": list(subject.platforms), "fits": fits}
    promises = [platform for tag in subject.platforms if (platform := platforms.parse(tag)) and platform.version]
    if not promises:
        why = f"{subject.platforms[0]} promises no system version" if subject.platforms else "it has no platform tag"
        return results.skipped(NAME, why + (f"; its symbol versions fit {fits}" if fits else ""), **facts)
    faults = []
    for platform in promises:
        policy = platform.policy()
        if platform.system == "linux" and policy is None:
            faults.append(f"auditwheel has no policy for {platform.tag}")
            continue
        for library in package.binaries:
            if library.system != platform.system:
                faults.append(f"{library.path} is for {library.system}, which {platform.tag} is not")
            elif policy:
                faults += _linux_faults(library, package, platform, policy)
            else:
                faults += _macos_faults(library, platform)
    detail = f"{results.binaries(package)} within {', '.join(p.tag for p in promises)}"
    return results.judged(NAME, faults, detail, **facts)


def _linux_faults(library: Library, package: Package, platform: Platform, policy: Policy) -> Iterator[str]:
    excess = _excess(library, package, platform, policy)
    private = {symbol for name in library.needed for symbol in policy.blacklist.get(name, ())}
    imports = elf.imports(library) if excess or private else []
    for version in excess:
        symbols = results.few((symbol.name for symbol in imports if symbol.version == version), 3)
        yield f"{library.path} needs {version}{f' for {symbols}' if symbols else ''}, which {platform.tag} lacks"
    if used := private.intersection(symbol.name for symbol in imports if not symbol.is_weak):
        yield f"{library.path} uses {results.few(used)}, which not every {platform.tag} system has"
    foreign_libc = r"libc\.so\.6" if platform.family == "musllinux" else r"libc\.musl-.*"
    for name in library.needed:
        if re.fullmatch(foreign_libc, name):
            yield f"{library.path} needs {name}, which is not the C library of {platform.tag}"
    if library in package.programs and library.interpreter:
        if not re.fullmatch(_LOADERS[platform.family], library.interpreter):
            yield f"{library.path} is started by {library.interpreter}, which is not the loader of {platform.tag}"
    elif library.holds_name(_FPECTL) and any(symbol.name == _FPECTL for symbol in elf.imports(library)):
        yield f"{library.path} uses {_FPECTL}, which only a Python built with --with-fpectl has"
    if library.cpu_level > 1:
        yield f"{library.path} needs an x86-64-v{library.cpu_level} processor, but {platform.tag} is for all of them"
    if library.path in package.in_purelib:
        yield f"{library.path} is in the wheel's purelib folder, where auditwheel refuses binaries. Move it to platlib"


def _excess(library: Library, package: Package, platform: Platform, policy: Policy) -> list[str]:
    """The symbol versions that a library needs from the system and the policy does not allow."""
    granted = policy.symbol_versions[platform.machines[0]]
    excess = set()
    for name, versions in library.versions.items():
        if name.startswith("ld") or name in package.binary_names:
            continue
        for version in versions:
            prefix, _, number = version.partition("_")
            if prefix in granted and number not in granted[prefix] and not _is_in_glibc(version, platform):
                excess.add(version)
    return sorted(excess)


def _is_in_glibc(version: str, platform: Platform) -> bool:
    """A tag names its glibc, also where it falls between two of auditwheel's policies."""
    match = re.fullmatch(r"GLIBC_(\d{1,4})\.(\d{1,4})", version)
    return match is not None and (int(match[1]), int(match[2])) <= platform.version


def _macos_faults(library: Library, platform: Platform) -> Iterator[str]:
    for machine, (major, minor) in library.minimum_os.items():
        promised = max(platform.version, _FIRST_ARM_MACOS) if machine == "arm64" else platform.version
        if machine in platform.machines and (major, minor) > promised:
            yield f"{library.path} needs macOS {major}.{minor} on {machine}, but the tag is {platform.tag}"


def _oldest_fit(package: Package) -> str | None:
    """The oldest manylinux tag that the symbol versions allow."""
    if not any(library.versions for library in package.binaries):
        return None
    for policy in platforms.policies("manylinux"):
        platform = platforms.parse(f"{policy.name}_{package.machine}")
        if not platform or package.machine not in policy.symbol_versions:
            continue
        if not any(_excess(library, package, platform, policy) for library in package.binaries):
            return platform.tag
    return None
