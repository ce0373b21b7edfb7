"""A running step's expectations file: reading it, and rewriting it for --update-expected."""

from collections.abc import Sequence

from pipeline.common.errors import ConfigError
from pipeline.model.verdicts import Expectations, Suite
from pipeline.steps.context import StepContext
from pipeline.steps.testing import expectations, expectations_file
from pipeline.steps.testing.suite_recorder import failure_reasons
from pipeline.storage.files import read_inside


class StepExpectations:
    def __init__(self, context: StepContext, suite: Suite) -> None:
        """Reads the step's copy, which the cache key covers, before any command can change it."""
        self._context, self._suite, self._data = context, suite, b""
        names = context.inputs.settings.own_files()
        self.updating = context.inputs.selection.update_expected and bool(names)
        for name in names:
            if name in context.inputs.files:
                self._data = read_inside(context.root, context.src / name)
            elif not self.updating:
                raise ConfigError(
                    f"steps.{context.inputs.id.name}.expectations: {name} does not exist, or git ignores it. "
                    "Write it with --update-expected."
                )
            tests, entries = expectations_file.parse(self._data, name)
            outcomes = {test: entry.outcome for test, entry in entries.items()}
            suite.expectations = Expectations(file=name, tests=tests, entries=outcomes)

    def conclude(self, collected: Sequence[str]) -> None:
        """`collected` are the ids of all shards. Scripts report more tests as they run, so theirs are not all."""
        context, suite = self._context, self._suite
        expectations.conclude(suite, () if suite.runner == "scripts" else collected)
        if not (self.updating and suite.expectations):
            return
        expectations.accept(suite)
        context.cacheable, name = False, suite.expectations.file
        if failure_reasons(suite):
            context.log(f"{name} was not rewritten, because the step fails for a reason that it cannot list\n")
        elif suite.shard[1] > 1:
            context.log(f"note: `pipeline report --update-expected` rewrites {name}, once it has all shards\n")
        else:
            context.write_back(name, expectations.updated_file(suite, self._data))
            context.log(f"{name} was rewritten\n")
