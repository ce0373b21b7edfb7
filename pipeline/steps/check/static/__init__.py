"""The checks that need no engine or GPU, and run none of the artifact's code."""

from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from pipeline.common.registry import CHECKS
from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.check.static.subject import Subject

_NOT_OF_LIBRARIES = ("size", "files")


def names(settings: CheckStep) -> list[str]:
    return list(dict.fromkeys([*CHECKS.built_in, *settings.extra_checks]))


def applicable(subject: Subject) -> list[str]:
    """The checks that run unless `only` chooses others."""
    from pipeline.steps.check.static import bundled, licenses, stable_abi

    settings = subject.settings
    optional: dict[str, object] = {
        stable_abi.NAME: stable_abi.libraries(subject.package),
        "size": settings.max_size or settings.max_unpacked_size,
        "files": settings.require_files,
    }
    found = {
        bundled.DRIVER: bundled.drivers,
        bundled.OPENMP: bundled.openmp_runtimes,
        bundled.COPIES: bundled.copies,
        licenses.NAME: licenses.bundled,
    }
    for name, find in found.items():
        with suppress(Malformed):  # The check itself then reports that.
            optional[name] = find(subject.package)
    return [name for name in names(settings) if optional.get(name, True)]


def run(subject: Subject, chosen: Collection[str]) -> list[CheckResult]:
    return [_run_one(name, subject, "format" in chosen) for name in names(subject.settings) if name in chosen]


def _run_one(name: str, subject: Subject, format_reports: bool) -> CheckResult:
    try:
        result: CheckResult = replace(CHECKS.load(name)(subject), name=name)
    except Malformed as error:
        return results.failed(name, [f"a library of {subject.package.path.name} cannot be read: {error}"])
    unreadable = subject.package.unreadable
    if not unreadable or result.status == "failed" or name in _NOT_OF_LIBRARIES:
        return result
    # An unreadable library was not checked, so the check must not pass.
    if format_reports:
        return results.skipped(name, f"{results.few(unreadable)} cannot be read", **result.facts)
    return results.failed(name, [f"{path}: {why}" for path, why in unreadable.items()], **result.facts)
