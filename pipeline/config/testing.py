"""The test steps of pipeline.toml."""

from pipeline.config.base import Count, Positive, Step


class TestStep(Step, frozen=True, kw_only=True):
    """The keys that every test runner has."""

    shards: Positive = 1
    retries: Count = 0


class PytestStep(TestStep, frozen=True, kw_only=True, tag="pytest"):
    """Runs pytest against the installed wheels."""

    args: tuple[str, ...] = ()


class CtestStep(TestStep, frozen=True, kw_only=True, tag="ctest"):
    """Runs the tests of a CMake build."""


class ScriptsStep(TestStep, frozen=True, kw_only=True, tag="scripts"):
    """Runs named commands as tests."""
