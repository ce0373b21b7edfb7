"""Plain pytest's command for the tests that failed, in a failed step's shell. A worker's own would wait for orders."""

import os
from collections.abc import Sequence

from pipeline.steps.context import StepContext
from pipeline.steps.testing.settings import PytestStep

_MOST_TESTS = 200


def rerun_command(step: StepContext, failed: Sequence[str]) -> Sequence[str]:
    if failed and "pytest" not in failed:
        return failed
    settings = step.inputs.settings
    assert isinstance(settings, PytestStep)
    pytest = failed[: failed.index("pytest") + 1] if failed else ["python", "-m", "pytest"]
    return [*pytest, *_selected(step, settings)]


def _selected(step: StepContext, settings: PytestStep) -> list[str]:
    given = [*settings.args, *step.inputs.selection.args]
    failed = [test.id for test in step.findings.tests.tests if test.fails_step] if step.findings.tests else []
    # An id starts in pytest's rootdir, which may lie above the working folder.
    starts = ["../" * levels for levels in range(step.inputs.workdir.count("/") + 1)]
    found = (next((up + test for up in starts if _is_path(step, up + test)), None) for test in failed[:_MOST_TESTS])
    paths = list(filter(None, found))
    if not paths:
        return given
    options = [
        word
        for before, word in zip(["", *given], given, strict=False)
        if not _is_path(step, word)
        or before in ("-c", "--rootdir", "--ignore", "--deselect", "--confcutdir", "-k", "-m")
    ]
    return [*options, *paths]


def _is_path(step: StepContext, word: str) -> bool:
    return not word.startswith("-") and os.path.lexists(step.workdir / word.partition("::")[0])
