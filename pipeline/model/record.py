"""The Record: what happened in a run. It is stored as run.json, and every report is made from it."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from pipeline.common.registry import RUNTIMES
from pipeline.common.wording import counted, first_few
from pipeline.model.history import History, LostTests
from pipeline.model.ids import StepId
from pipeline.model.receipts import Receipt
from pipeline.model.runtime_type import runtime_type
from pipeline.model.verdicts import Suite, TestResult

VERSION = 1

Status = Literal["passed", "cached", "failed", "error", "skipped", "cancelled"]

IMPORTED = "its results were imported"
"""The reason of a step that another run did. `pipeline report` does not count it as a shard."""


class CheckResult(msgspec.Struct, kw_only=True):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    facts: dict[str, Any] = {}


class Findings(msgspec.Struct, kw_only=True):
    """A step's test and check results. They are cached with its files."""

    summary: str = ""
    """A few words for the closing table, such as "12 passed, 1 flaky"."""
    tests: Suite | None = None
    checks: list[CheckResult] = []


class StepRecord(msgspec.Struct, kw_only=True):
    name: str
    target: str
    status: Status
    seconds: float = 0.0
    image: str | None = None
    runtime: str | None = None
    """Only for a job that ran here, or came from the cache. An older release gives only the record's."""
    reason: str | None = None
    exit_code: int = 0
    """What this step makes the run exit with."""
    started: float = 0.0
    """Seconds after the start of the run."""
    key: str | None = None
    result: str | None = None
    """The digest of its results."""
    why: list[str] = []
    """How its inputs differ from those of its last successful run."""
    log: str | None = None
    """Relative to the run's folder."""
    ccache: tuple[int, int] | None = None
    """Hits and misses."""
    build: Literal["clean", "incremental"] | None = None
    """`incremental` if the step started from an earlier run's `keep` folders or `caches`, or read a result that did."""
    verified: Literal["same", "different", "nothing cached"] | None = None
    """With --verify-cache: how its clean result compares with the cached one."""
    remote: Literal["fetched", "pushed", "failed"] | None = None
    """Whether its result came from the remote cache or went there. `failed` if the remote could not be used."""
    findings: Findings = msgspec.field(default_factory=Findings)
    receipt: Receipt | None = None
    """Only for a job that passed in this run, or came from the cache."""
    history: dict[str, History] = {}
    """By test id: what earlier runs say about the step itself, its failed tests and its slowest ones."""
    lost: list[LostTests] = []
    """The tests that ran in earlier passing runs, and not in this one."""

    def history_of_failure(self, test: str) -> str:
        return self.history[test].of_failure() if test in self.history else ""

    @property
    def id(self) -> StepId:
        return StepId(self.name, self.target)

    @property
    def succeeded(self) -> bool:
        return self.status in ("passed", "cached")

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def tests(self) -> list[TestResult]:
        return self.findings.tests.tests if self.findings.tests else []


class BuiltImage(msgspec.Struct, frozen=True, kw_only=True):
    """An image as the engine has it."""

    tag: str
    id: str
    base: str
    """The base's digest, or the name of a bootstrapped base, which holds the hash of its recipe."""
    packages: dict[str, str] = {}
    """What is installed, such as {"deb:gcc": "4:12.2.0-3", "pip:pytest": "9.2.0"}."""
    pins: dict[str, tuple[str, ...]] = {}
    """What each of the recipe's requirement sets installed, as requirement lines with hashes."""
    digests: tuple[str, ...] = ()
    """Its names in registries, as `repository@sha256:...`."""
    resolved: float = 0
    """With `refresh`: when its packages were resolved, in seconds since 1970."""


class Record(msgspec.Struct, kw_only=True):
    version: int = VERSION
    id: str
    status: Status
    exit_code: int = 0
    sessions: tuple[str, ...] = ()
    runtime: str = RUNTIMES.default
    commit: str | None = None
    as_committed: bool = False
    """Whether its files and sources were seen to be the commit's. Only a run that adds to the history looks."""
    exported: bool = False
    started: str = ""
    seconds: float = 0.0
    reason: str | None = None
    steps: list[StepRecord] = []
    images: dict[str, BuiltImage] = {}
    """By key of `Plan.images`."""
    replay: str | None = None
    """The command that replays its failure."""

    def isolation_caveat(self) -> str:
        """What a report says of steps that had the network and this machine's files, whatever they asked for."""
        ran = {str(step.id): step.runtime for step in self.steps if step.runtime} or {"": self.runtime}
        exposed = [step for step, name in ran.items() if name in RUNTIMES and not runtime_type(name).in_container]
        if not exposed:
            return ""
        return ("" if len(exposed) == len(ran) else f"{first_few(exposed)} ") + "on the host without a container"

    def lost_tests(self, shown: int = 3) -> Iterator[str]:
        """What every summary starts with: the tests that vanished or became skipped, each once."""
        for step in self.steps:
            suite, seen = step.findings.tests, set[str]()
            committed = LostTests(since="the committed durations", vanished=suite.vanished if suite else [])
            for lost in (*step.lost, committed):
                for what, tests in (("vanished", lost.vanished), ("became skipped", lost.skipped)):
                    if new := [test for test in tests if test not in seen]:
                        seen.update(new)
                        count = counted(len(new), "test")
                        yield f"{step.id}: {count} {what} since {lost.since}: {first_few(new, shown)}"
