"""Taking a wheel step up to its build: `prepare`, the build requirements and the crates, but no compiling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.execution.jobs.running_step import RunningStep
from pipeline.steps.context import AGENT
from pipeline.steps.wheel import step as wheel_step

HOOKS = f"{AGENT}/wheel_hooks.py"


@dataclass
class Build(Exception):
    """The command with which the step would build. It is raised to stop the step there."""

    argv: Sequence[str]
    env: Mapping[str, str]
    package: Path

    @property
    def options(self) -> Sequence[str]:
        """What tells the agent of the backend and its settings."""
        return self.argv[self.argv.index(HOOKS) + 3 :]


class StoppingStep(RunningStep):
    def call(self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, workdir: Path | None = None) -> None:
        if HOOKS in argv and argv[argv.index(HOOKS) + 1] == "build":
            raise Build(argv, env or {}, workdir or self.workdir)
        super().call(argv, env=env, workdir=workdir)

    def up_to_build(self) -> Build:
        """The wheel step's own code runs, so a shell cannot differ from what the step would have."""
        try:
            wheel_step.run(self)
        except Build as build:
            return build
        raise AssertionError("the wheel step ended without calling its backend")
