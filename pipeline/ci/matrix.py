"""matrix.json: the jobs of a workflow run."""

from pathlib import Path
from typing import Literal, get_args

import msgspec

from pipeline.ci.runners import Runner
from pipeline.common.errors import ConfigError
from pipeline.model.ids import StepId
from pipeline.model.receipts import Receipt
from pipeline.storage.files import read_text

FILE = "matrix.json"

Stage = Literal["prepare", "build", "test", "finish", "publish"]
STAGES: tuple[Stage, ...] = get_args(Stage)
"""The jobs of a stage run side by side, and need only the results of earlier stages."""


class CiJob(msgspec.Struct, kw_only=True, rename="kebab"):
    name: str
    target: str
    """That of its first step. It is empty for a step that runs once."""
    runs_on: tuple[str, ...]
    command: str
    steps: list[str]
    """The ids of the steps that it must pass."""
    shard: tuple[int, int] = (1, 1)
    secrets: list[str] = []
    needs: list[str] = []
    """The names of the jobs whose exports it imports."""
    is_needed: bool = False
    bootstrap: bool = False
    """Whether its image starts from the base that `pipeline setup --bootstrap` makes."""
    container: str = ""
    """The image in which it must be started, if its runtime asks for that."""
    runner: Runner = ()
    """`runs_on` as GitHub writes it."""
    imports: str = ""
    """`needs` as a glob."""
    cache_size: int = 0
    """Its share of the Actions cache, in bytes."""


class Matrix(msgspec.Struct, kw_only=True, rename="kebab"):
    version: Literal[1] = 1
    commit: str | None
    prepare: list[CiJob] = []
    """What the builds need and cannot run in their own jobs, such as an sdist."""
    build: list[CiJob] = []
    """One for each target."""
    test: list[CiJob] = []
    """They start from exported builds."""
    finish: list[CiJob] = []
    """Steps that need the tests of other targets, or all shards."""
    publish: list[CiJob] = []
    """At most one. It starts when the gate has passed."""
    awaiting_approval: list[CiJob] = []
    """Left out of the stages, because a pull request from a fork may not start them yet."""
    unaffected: list[StepId] = []
    """The steps that `only-affected` left out."""
    skipped: str | None = None
    """Why there are no jobs, if there is no need for any."""
    receipts: dict[str, Receipt] | None = None
    """By step: what the gate holds its receipts against. An older release wrote none."""

    def stage(self, name: Stage) -> list[CiJob]:
        jobs: list[CiJob] = getattr(self, name)
        return jobs

    @property
    def before_gate(self) -> list[CiJob]:
        return [job for name in STAGES if name != "publish" for job in self.stage(name)]


def read_matrix(path: Path) -> Matrix:
    try:
        return msgspec.json.decode(read_text(path), type=Matrix)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is not what `pipeline matrix` writes: {error}") from None
