"""The id of a step or a built-in stage within a run."""

import msgspec

PROJECT = ""
"""The target of the steps with `once = true`. It has the default device and Python, and the packages of `[image]`."""


class StepId(msgspec.Struct, frozen=True):
    """`StepId("build", "cuda")` is written `build-cuda`: in session names, in messages and in stored files."""

    name: str
    target: str | None
    """The name of a target or of a matrix cell, or PROJECT for a step that runs once."""

    def __str__(self) -> str:
        return f"{self.name}-{self.target}" if self.target else self.name

    @property
    def folder(self) -> str:
        """Where its files go, below a folder such as `.pipeline/out`."""
        return f"{self.target}/{self.name}" if self.target else self.name

    def on_same_target(self, name: str) -> "StepId":
        return StepId(name, self.target)
