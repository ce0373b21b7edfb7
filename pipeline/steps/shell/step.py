"""Running a shell step."""

import re
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG

from pipeline.model.trees import matches
from pipeline.steps.context import StepContext
from pipeline.steps.shell.settings import ShellStep
from pipeline.storage.files import real_folder, walk


def run(context: StepContext) -> None:
    step = context.inputs.settings
    assert isinstance(step, ShellStep)
    context.shell(step.run)
    if (record := context.build_record(with_needed=True)).compiles:
        for wheel in _portable_wheels(context):
            from pipeline.steps.wheel import baseline, finishing

            baseline.require(context, finishing.open_wheel(context, wheel), record, only_ours=True)


def _portable_wheels(context: StepContext) -> Iterator[Path]:
    """Those among its results that are tagged for other machines."""
    for folder, patterns in ((context.out, ["."]), (context.workdir, context.inputs.settings.outputs)):
        if not patterns:
            continue
        for path, status in walk(real_folder(context.root, str(folder.relative_to(context.root)))):
            if re.search(r"(many|musl)linux[^/]*\.whl$", path) and S_ISREG(status.st_mode) and matches(path, patterns):
                yield folder / path
