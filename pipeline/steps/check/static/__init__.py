"""The checks that need no engine or GPU, and run none of the artifact's code."""

from collections.abc import Callable, Collection

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.static import (
    contents,
    cxx_abi,
    dependencies,
    file_format,
    gpu_archs,
    platform_tag,
    rpath,
    stable_abi,
    symbols,
)
from pipeline.steps.check.static.subject import Subject

_OF_LIBRARIES: dict[str, Callable[[Subject], CheckResult]] = {
    module.NAME: module.check
    for module in (file_format, cxx_abi, dependencies, symbols, stable_abi, rpath, platform_tag, gpu_archs)
}
CHECKS = _OF_LIBRARIES | {"size": contents.check_size, "files": contents.check_files}


def applicable(subject: Subject) -> list[str]:
    """The checks that run unless `only` chooses others."""
    settings = subject.settings
    optional = {
        stable_abi.NAME: stable_abi.libraries(subject.package),
        "size": settings.max_size or settings.max_unpacked_size,
        "files": settings.require_files,
    }
    return [name for name in CHECKS if optional.get(name, True)]


def run(subject: Subject, names: Collection[str]) -> list[CheckResult]:
    return [_run_one(name, subject, file_format.NAME in names) for name in CHECKS if name in names]


def _run_one(name: str, subject: Subject, format_reports: bool) -> CheckResult:
    try:
        result = CHECKS[name](subject)
    except Malformed as error:
        return results.failed(name, [f"a library of {subject.package.path.name} cannot be read: {error}"])
    unreadable = subject.package.unreadable
    if not unreadable or result.status == "failed" or name not in _OF_LIBRARIES:
        return result
    # An unreadable library was not checked, so the check must not pass.
    if format_reports:
        return results.skipped(name, f"{results.few(unreadable)} cannot be read", **result.facts)
    return results.failed(name, [f"{path}: {why}" for path, why in unreadable.items()], **result.facts)
