"""The checks that need no engine or GPU, and run none of the artifact's code."""

import importlib
from collections.abc import Collection

from pipeline.model.record import CheckResult
from pipeline.steps.check import results
from pipeline.steps.check.formats.base import Malformed
from pipeline.steps.check.static import stable_abi
from pipeline.steps.check.static.subject import Subject

_OF_LIBRARIES = {
    "format": "file_format.check",
    "cxx-abi": "cxx_abi.check",
    "dependencies": "dependencies.check",
    "symbols": "symbols.check",
    "stable-abi": "stable_abi.check",
    "rpath": "rpath.check",
    "platform-tag": "platform_tag.check",
    "gpu-archs": "gpu_archs.check",
}
CHECKS = _OF_LIBRARIES | {"size": "contents.check_size", "files": "contents.check_files"}
"""Each check's module and function. Importing them all would take longer than some of them run."""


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
    return [_run_one(name, subject, "format" in names) for name in CHECKS if name in names]


def _run_one(name: str, subject: Subject, format_reports: bool) -> CheckResult:
    module, _, function = CHECKS[name].partition(".")
    try:
        result: CheckResult = getattr(importlib.import_module(f"{__name__}.{module}"), function)(subject)
    except Malformed as error:
        return results.failed(name, [f"a library of {subject.package.path.name} cannot be read: {error}"])
    unreadable = subject.package.unreadable
    if not unreadable or result.status == "failed" or name not in _OF_LIBRARIES:
        return result
    # An unreadable library was not checked, so the check must not pass.
    if format_reports:
        return results.skipped(name, f"{results.few(unreadable)} cannot be read", **result.facts)
    return results.failed(name, [f"{path}: {why}" for path, why in unreadable.items()], **result.facts)
