"""How long tests take: the durations file that all shards read."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.model.verdicts import TestResult
from pipeline.steps.testing.cases import Case, Unit
from pipeline.storage.files import write_atomically

DEFAULT_FILE = "test-durations.json"
SECOND = 1_000_000
"""Estimates are whole microseconds, whose sums do not depend on the order of the tests."""

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


@dataclass
class Estimates:
    tests: dict[str, int]
    modules: dict[str, int]
    """The setup time of each module's fixtures. Every worker that runs a test of the module spends it once."""

    def of(self, unit: Unit) -> int:
        return self.tests[unit[0].id] if len(unit) == 1 else sum(self.tests[case.id] for case in unit)


class Durations(msgspec.Struct, forbid_unknown_fields=True):
    """The durations of one step's tests on one target."""

    tests: dict[str, _Seconds] = {}
    """By test id, without the setup of shared fixtures."""
    modules: dict[str, _Seconds] = {}
    """By module: the setup of its shared fixtures."""
    failed: list[str] | msgspec.UnsetType = msgspec.UNSET
    """The tests that failed in the run that a gate measured. They go first."""

    def __or__(self, newer: "Durations") -> "Durations":
        return Durations(self.tests | newer.tests, self.modules | newer.modules, newer.failed)

    def estimate(self, cases: Sequence[Case]) -> Estimates:
        weights, setups = self.weigh(cases)
        return Estimates({case.id: weight for case, weight in zip(cases, weights, strict=True)}, setups)

    def weigh(self, cases: Sequence[Case]) -> tuple[list[int], dict[str, int]]:
        """The estimates of the tests, in their order, and of the modules' fixtures.

        A new test counts as its module's mean, or the suite's. A new module's fixtures count as one test.
        """
        recorded = map(self.tests.get, [case.id for case in cases])
        weights = [0 if seconds is None else round(seconds * SECOND) or 1 for seconds in recorded]
        modules = [case.module for case in cases]
        known: dict[str, list[int]] = {module: [] for module in set(modules)}
        for module, weight in zip(modules, weights, strict=True):
            if weight:
                known[module].append(weight)
        usual = sum(weights) // (len(weights) - weights.count(0)) if any(weights) else SECOND
        means = {module: sum(own) // len(own) if own else usual for module, own in known.items()}
        setups = {
            module: round(self.modules.get(module, 0) * SECOND) if own else usual for module, own in known.items()
        }
        return [weight or means[module] for module, weight in zip(modules, weights, strict=True)], setups | {"": 0}


def measured(tests: Iterable[TestResult]) -> Durations:
    """The durations of the tests' last attempts."""
    durations = Durations()
    paid: dict[tuple[str, int], float] = defaultdict(float)
    for test in tests:
        if test.attempts and test.script is None:
            last = test.attempts[-1]
            durations.tests[test.id] = round(max(last.seconds - last.module_setup - last.session_setup, 0.001), 3)
            paid[test.module, last.process] += last.module_setup
    for (module, _), seconds in paid.items():
        if seconds >= 0.001:
            durations.modules[module] = max(durations.modules.get(module, 0), round(seconds, 3))
    return durations


class DurationsFile(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    steps: dict[str, dict[str, Durations]] = {}
    """By step and target. `*` is any step."""

    def lookup(self, step: str, target: str) -> Durations:
        """Another target's durations are a better guess than none."""
        targets = self.steps.get(step) or self.steps.get("*") or {"": Durations()}
        return targets[target if target in targets else min(targets)]

    def tests_of(self, step: str, target: str) -> list[str]:
        """Only those measured for this very step and target: another may rightly have other tests."""
        return list(self.steps.get(step, {}).get(target, Durations()).tests)

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self, order="deterministic"), indent=1) + b"\n")


def parse(data: bytes, name: str) -> DurationsFile:
    """Our format, or the plain `{id: seconds}` that pytest-split writes."""
    try:
        content = json.loads(data)
        if isinstance(content, dict) and "version" in content:
            return msgspec.convert(content, DurationsFile)
        return DurationsFile(steps={"*": {"*": Durations(msgspec.convert(content, dict[str, _Seconds]))}})
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} is not a durations file: {error}. `pipeline report` writes one.") from None
