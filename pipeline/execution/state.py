"""The state of one run: what is fixed, and what its tasks have returned."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event, Lock
from typing import Literal

import msgspec

from pipeline.common.masking import Masker
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.execution.logs import Log
from pipeline.model.build_record import BuildRecord
from pipeline.model.config.cache import Cache
from pipeline.model.flags import Flags
from pipeline.model.ids import StepId
from pipeline.model.plan import Data, Job, Plan, Repository, SourcePlan
from pipeline.model.record import BuiltImage, StepRecord
from pipeline.model.trees import Tree
from pipeline.planning.release import publishing
from pipeline.runtimes.base import Runtime
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.results import Result, Results
from pipeline.storage.store import Store

Mode = Literal["run", "explain", "lock", "replay"]
"""`explain` runs no step, and says why each would run. `lock` runs only those that tell which wheels to pin."""


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """What a command asks of a run. All of it is known before there is a plan."""

    sessions: Sequence[str]
    flags: Flags
    mode: Mode = "run"
    refresh_images: bool = False
    always_clean: bool = False
    """No step starts from its `keep` folders. Cached clean results are still used."""
    held_back: dict[str, bytes] | None = None
    """If it is given, the files that --update-expected rewrites go here by path, and the checkout stays as it is."""
    not_exported: Sequence[str] = ()
    """The steps whose results --export leaves out."""
    state: Path
    """The folder for workspaces, results and run folders: usually the project's `.pipeline`."""
    store: Store
    cache_limit: int = Cache().max_size
    workspace_limit: int = Cache().max_workspace_size
    image_limit: int = Cache().max_image_size
    remote: Bucket | None = None
    """The remote cache."""
    borrowed_ccache: Path | None = None
    """For a replay: the user's compiler cache, which it may read but not write."""
    network: HostNetwork
    masker: Masker


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A plan, with what is needed to carry it out. A replay differs from a run in what it supplies here."""

    plan: Plan
    runtimes: Mapping[str, Runtime]
    """By name: each of the plan's."""
    masker: Masker
    checkout: Path
    """The user's project folder."""
    tree: Path
    """Where its files were read: the checkout, or a rebased copy."""
    imported: Mapping[StepId, "Imported"] = field(default_factory=dict)
    """The steps that another machine ran. They do not run here."""
    wheelhouses: dict[str, Tree] = field(default_factory=dict)
    """Resolved dependencies, by a hash of what was asked for. The run adds to them, so that it resolves each once."""


class Origin(Data, frozen=True):
    """Where a replay on another machine can look for a result."""

    key: str | None = None
    """Its key in the remote cache."""
    ci_job: str | None = None
    """The CI job that exported it, as the names of that job's artifacts spell it."""
    program: str = "unknown"
    """The hash of the nox-pipeline that exported it."""


@dataclass(frozen=True)
class Imported:
    result: Result
    image: BuiltImage
    wheel_pins: tuple[str, ...]
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True)
class Patched:
    """A source after the patch stage."""

    tree: str
    objects: Tree = field(default_factory=dict)
    """The git objects that its mirrors lack."""


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What one task returns, or all that have ended. A task reads only the part of those that it needs."""

    images: Mapping[str, BuiltImage] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, SourcePlan]] = field(default_factory=dict)
    """By target and name, resolved to commits."""
    patched: Mapping[str, Mapping[str, Patched]] = field(default_factory=dict)
    history: Mapping[str, Repository] = field(default_factory=dict)
    """By target: the project's commit, if a step has `git = true`."""
    downloads: Mapping[str, Path] = field(default_factory=dict)
    results: Mapping[StepId, Result] = field(default_factory=dict)
    used: Mapping[StepId, "Used"] = field(default_factory=dict)

    def add(self, other: "Outputs") -> None:
        """Only the scheduler calls this."""
        for name, found in vars(other).items():
            vars(self)[name].update(found)

    @property
    def wheel_pins(self) -> dict[StepId, tuple[str, ...]]:
        return {step: used.wheel_pins for step, used in self.used.items()}


@dataclass
class Used:
    """What a task leaves behind even if it fails."""

    wheel_pins: tuple[str, ...] = ()
    workspaces: set[Path] = field(default_factory=set)
    shell: Callable[[], int] | None = None
    """Opens a terminal in its workspace, once the run has ended."""


@dataclass(frozen=True, kw_only=True)
class Run(Invocation, Prepared):
    folder: Path
    """This run's own, for logs and records."""
    cancelled: Event
    outputs: Outputs
    resolved_sources: dict[str, SourcePlan] = field(default_factory=dict)
    """By name. One ref is one commit for the whole run, whichever target asks first."""
    resolving_sources: Lock = field(default_factory=Lock)

    @cached_property
    def builds_clean(self) -> bool:
        """An incremental result must not leave the checkout, be it exported, pushed or published."""
        publishes = self.mode != "replay" and bool(publishing(self.plan.jobs))
        return self.always_clean or self.flags.builds_clean or publishes

    @cached_property
    def outgoing(self) -> Outgoing:
        return Outgoing(self.masker, self.store)

    def runtime(self, image: str) -> Runtime:
        """The one for that key of `Plan.images`."""
        return self.runtimes[self.plan.runtime_of(image)]

    def had_secret(self, job: Job) -> bool:
        """Whether a secret is given to the job, or was to one whose result it reads."""
        is_given = any(os.environ.get(name) for name in (*job.step.secrets, *job.step.secret_files))
        results = self.outputs.results
        return is_given or any(results[need].had_secret for need in job.needed_ids if need in results)

    def build_record(self, step: StepId) -> BuildRecord:
        """Of a step that has a result. It is empty if that compiled nothing."""
        digest = self.outputs.results[step].build_record
        return msgspec.json.decode(self.store.read(digest), type=BuildRecord) if digest else BuildRecord()

    @cached_property
    def jobs(self) -> dict[StepId, Job]:
        return {job.id: job for job in self.plan.jobs}

    @property
    def cache(self) -> Results:
        return Results(self.store)


@dataclass(frozen=True)
class RunningTask:
    record: StepRecord
    log: Log
    cancelled: Event
    cpus: int
    used: Used = field(default_factory=Used)

    @property
    def progress(self) -> Progress:
        return Progress(self.log, self.cancelled)
