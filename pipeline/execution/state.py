"""What the tasks of one run share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock

from pipeline.common.masking import Masker
from pipeline.common.progress import Progress
from pipeline.execution.logs import Log
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan, Repository, SourcePlan
from pipeline.model.record import BuiltImage, StepRecord
from pipeline.model.trees import Tree
from pipeline.runtimes.base import Runtime
from pipeline.storage.results import Result, Results
from pipeline.storage.store import Store


@dataclass(frozen=True)
class Patched:
    """A source after the patch stage."""

    tree: str
    objects: Tree = field(default_factory=dict)
    """The git objects that its mirrors lack."""


@dataclass(kw_only=True)
class Run:
    plan: Plan
    flags: Flags
    checkout: Path
    """The user's project folder."""
    tree: Path
    """Where its files were read: the checkout, or a rebased copy."""
    state: Path
    """The checkout's .pipeline."""
    folder: Path
    """This run's own, for logs and records."""
    store: Store
    runtime: Runtime
    masker: Masker
    cancelled: Event
    cache_limit: int
    explain: bool = False
    """Only say why each step would run."""
    refresh_images: bool = False
    imported: dict[str, Result] = field(default_factory=dict)
    """By job id: results that another machine made. Those jobs do not run."""
    visited: set[str] = field(default_factory=set)
    """The jobs in which a shell opens even if they pass."""

    # Each task fills in its part before those that need it start.
    images: dict[str, BuiltImage] = field(default_factory=dict)
    sources: dict[str, dict[str, SourcePlan]] = field(default_factory=dict)
    """By target and name, resolved."""
    resolving: Lock = field(default_factory=Lock)
    patched: dict[str, dict[str, Patched]] = field(default_factory=dict)
    history: Repository | None = None
    downloads: dict[str, Path] = field(default_factory=dict)
    done: dict[str, Result] = field(default_factory=dict)
    """By job id."""
    wheel_pins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    wheelhouses: dict[str, Result] = field(default_factory=dict)
    """The dependencies of installed wheels, by a hash of what was asked for."""
    shells: list[Callable[[], int]] = field(default_factory=list)
    """Each opens a terminal in a step's workspace, once the run has left the console."""

    @property
    def results(self) -> Results:
        return Results(self.store)


@dataclass(frozen=True)
class Work:
    """One task while it runs."""

    record: StepRecord
    log: Log
    cancelled: Event
    cpus: int

    @property
    def progress(self) -> Progress:
        return Progress(self.log, self.cancelled)
