"""The tests of a step that failed when they last ran in this checkout. Only `--lf` and `--ff` look at them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.model.verdicts import TestResult
from pipeline.storage.files import write_atomically

Use = Literal["", "first", "only", "only-or-all"]
"""What a run does with the last failures. `only-or-all` runs all tests if none of them has failed."""


class LastFailures(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    failed: set[str] = set()

    @classmethod
    def load(cls, path: Path) -> "LastFailures":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return cls()

    def save_with(self, tests: Sequence[TestResult], path: Path) -> None:
        ran = {test.id for test in tests if test.attempts}
        failed = (self.failed - ran) | {test.id for test in tests if test.attempts and test.fails_step}
        write_atomically(path, msgspec.json.encode(LastFailures(failed=failed)))
