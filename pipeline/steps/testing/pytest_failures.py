"""Error messages for when pytest cannot collect the tests: the exception, and what to do about it."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from pipeline.steps.context import StepContext
from pipeline.steps.testing.environment import Environment

_LONGEST = 400
_MOST_CAUSES = 5


class Failure(msgspec.Struct):
    """An exception, as `agent/testing_errors.py` describes it."""

    type: str
    message: str
    place: str = ""
    """The test module or conftest file, if it is known."""
    missing: str | None = None
    """The module that could not be found."""
    details: str = ""


class Explainer:
    def __init__(self, context: StepContext, environment: Environment) -> None:
        self._context, self._environment = context, environment
        self._pip = f"`pip` under [steps.{context.inputs.id.name}.image]"

    def collection_errors(self, failures: Sequence[Failure]) -> Iterator[str]:
        """One message for each cause, since a missing package makes many modules fail in the same way."""
        by_cause: dict[str, list[Failure]] = defaultdict(list)
        for failure in failures:
            by_cause[self.cause(failure)].append(failure)
        for cause, (first, *others) in list(by_cause.items())[:_MOST_CAUSES]:
            more = f" and {len(others)} more" if others else ""
            yield f"collection error in {first.place or 'the suite'}{more}: {cause}\n{first.details}"
        if len(by_cause) > _MOST_CAUSES:
            yield f"{len(by_cause) - _MOST_CAUSES} other collection error(s) are in the log"

    def cause(self, failure: Failure) -> str:
        """In one line."""
        text = ": ".join(filter(None, [failure.type, " ".join(failure.message.split())[:_LONGEST]]))
        advice = self._advice(failure)
        return f"{text.rstrip('.')}. {advice}" if advice else text

    def refusal(self, message: str) -> str:
        """The message for pytest's UsageError, whose text may start with argparse's usage line."""
        lines = message.strip().splitlines() or [""]
        line = next((line.partition(": error: ")[2] for line in lines if ": error: " in line), lines[0])
        if line.startswith(("unrecognized arguments", "Missing required plugins", "Unknown config option")):
            line += f". If a plugin provides that, add the plugin to {self._pip}"
        return f"pytest refuses its arguments: {line}"

    def _advice(self, failure: Failure) -> str:
        if failure.type == "PluginValidationError":
            return f"The hook needs another version of pytest, or a plugin: name it in {self._pip}"
        if not failure.missing:
            return ""
        top = failure.missing.partition(".")[0]
        if top in self._environment.installed or "not in the installed wheel" in failure.message:
            return "That module is the project's own: have the build put it into the wheel"
        if top in sys.stdlib_module_names:
            return "That module is a part of Python, which the image's Python lacks"
        if self._is_in_source(top):
            if self._context.wheels:
                return "That module is the project's own: put it into the wheel, or its folder in pytest's `pythonpath`"
            return "That module is the project's own: `install` the step that builds it, or set pytest's `pythonpath`"
        if top != failure.missing:
            return f"The installed {top} lacks that module: name a package or version that has it in {self._pip}"
        extras = ", or name an extra of the wheel that has it in the step's `extras`" if self._context.wheels else ""
        return f"Add the package that provides it to {self._pip}{extras}"

    def _is_in_source(self, name: str) -> bool:
        """Only the top folders are searched: `mylib/backends/torch.py` is not what `import torch` means."""
        workdir = self._context.workdir
        folders = [workdir, *(path for path in workdir.glob("*") if not (path / "__init__.py").exists())]
        return name.isidentifier() and any(
            (folder / file).is_file() for folder in folders for file in (f"{name}.py", f"{name}/__init__.py")
        )
