"""The test steps of pipeline.toml."""

import posixpath
from collections.abc import Callable
from typing import Annotated, Literal, Self

from msgspec.structs import force_setattr, replace

from pipeline.common.errors import ConfigError
from pipeline.model.config.base import ONE_OR_MANY, Count, Positive, RelativePath, Scalar, Seconds, Step, Table
from pipeline.model.trees import is_inside

Globs = Annotated[tuple[str, ...], ONE_OR_MANY]


class TestStep(Step, frozen=True, kw_only=True):
    """The keys that every test runner has."""

    FLAGS = ("shard", "workers", "durations", "args", "coverage", "without_gpu", "replay", "update_expected")
    RUNS_TESTS = True

    prepare: str | None = None
    shards: Positive = 1
    workers: Positive | None = None
    workers_per_gpu: Positive = 1
    durations: RelativePath | None = None
    expectations: RelativePath | None = None
    retries: Count = 0
    test_timeout: Seconds | None = None
    coverage: bool = False

    together: tuple[str, ...] = ()
    alone: tuple[str, ...] = ()
    quarantine: tuple[str, ...] = ()
    test_gpus: dict[str, Count] = {}

    def shard_count(self) -> int:
        return self.shards

    def measures_coverage(self) -> bool:
        return self.coverage

    def durations_file(self) -> str | None:
        return self.durations

    def own_files(self) -> tuple[str, ...]:
        return (posixpath.normpath(self.expectations),) if self.expectations else ()

    def uses_gpus(self) -> bool:
        return self.gpus > 0 or any(self.test_gpus.values())

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        """`shards` only tells CI how many jobs to start."""
        file = self.expectations and render(self.expectations)
        if file and not is_inside(file):
            raise ConfigError(f"`expectations` is {file!r}, and must be a relative path without '..'")
        return replace(super().evaluated(render, holds), shards=1, expectations=file)


class PytestStep(TestStep, frozen=True, kw_only=True, tag="pytest"):
    """Runs pytest against the installed wheels."""

    MODULE = "pytest_step"

    args: tuple[str, ...] = ()


class CtestStep(TestStep, frozen=True, kw_only=True, tag="ctest"):
    """Runs the tests of a CMake build."""

    MODULE = "ctest_step"
    ANY_WORD_NAMES_A_TEST = True

    build: RelativePath | None = None
    args: tuple[str, ...] = ()


class Script(Table, frozen=True, kw_only=True):
    """One named command of a scripts step."""

    run: str
    env: dict[str, Scalar] = {}
    when: str | None = None
    gpus: Count | Literal["all"] | None = None
    timeout: Seconds | None = None
    sharded: bool | None = None
    junit: Globs = ()
    lcov: Globs = ()

    @property
    def splits_itself(self) -> bool:
        """Whether it runs on every shard, and picks its own part there."""
        return "PIPELINE_SHARD" in self.run if self.sharded is None else self.sharded


class ScriptsStep(TestStep, frozen=True, kw_only=True, tag="scripts"):
    """Runs named commands as tests."""

    MODULE = "scripts_step"
    ANY_WORD_NAMES_A_TEST = True

    scripts: dict[str, Script]

    def __post_init__(self) -> None:
        if not self.scripts:
            raise ValueError("`scripts` names no script")
        if not self.gpus and all(script.gpus for script in self.scripts.values()):
            force_setattr(self, "gpus", 1)  # So that --without-gpu skips the step, and does not find it all skipped.

    def uses_gpus(self) -> bool:
        return super().uses_gpus() or any(script.gpus for script in self.scripts.values())

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        """Afterwards, a script has a `when` only if that is false."""
        scripts = {
            name: replace(script, when=None, env={key: render(value) for key, value in script.env.items()})
            if script.when is None or holds(script.when)
            else script
            for name, script in self.scripts.items()
        }
        return replace(super().evaluated(render, holds), scripts=scripts)
