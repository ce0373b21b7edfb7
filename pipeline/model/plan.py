"""The Plan: everything that a run does, as frozen data that can be stored and read back."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from pipeline.common.registry import RUNTIMES
from pipeline.model.config.base import Scalar, Step
from pipeline.model.config.cache import RemoteImages
from pipeline.model.config.file import Download
from pipeline.model.config.kinds import AnyStep, stored_step
from pipeline.model.ids import PROJECT, StepId
from pipeline.model.runtime_type import RuntimeType, runtime_type
from pipeline.model.trees import Entry, Tree

Objections = dict[str, str]
"""What stands against publishing: a sentence for each reason, by its name in `--publish-despite`."""


class Data(msgspec.Struct, frozen=True, kw_only=True):
    """Plain, immutable, serialisable."""


class Recipe(Data, frozen=True, kw_only=True):
    """Everything that goes into an image. The Dockerfile has no FROM line: the runtime adds it from `base`."""

    device: str
    base: str | None
    dockerfile: str
    files: Tree
    """The build context, by content. The bytes are in the store."""
    python: str | None = None
    toolkit: str | None = None
    """The toolkit that the target names, if it names one. The host runtime checks it."""
    components: tuple[str, ...] = ()
    step_dockerfile: str = ""
    """What adds a step's own tools, on top of the image that `dockerfile` makes."""
    asked: str = ""
    """The hash of what the user asked for, which a lock file holds."""
    locked: str = ""
    """A hash of the base and the pins that the lock file gave it."""
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    """The URLs among the project's `find-links`."""
    linked_files: Tree = {}
    """The files in the local folders among `find-links`."""
    locked_packages: dict[str, str] = {}
    """The system packages' versions in the lock file, to report those that have changed since."""
    refresh: float | None = None
    """After this many seconds its packages are resolved again. A locked image has none."""
    registry: str | None = None
    """Where the image is looked for before it is built. This and the next two do not change its content."""
    push: bool = False
    remote_images: RemoteImages = "none"
    runtime: str | None = None
    """The one that needs this image, unless that is the plan's."""
    imported_base: str | None = None
    """`BuiltImage.base` on the machine whose results are imported. Its image is looked for in `registry` first."""


class TargetPlan(Data, frozen=True, kw_only=True):
    name: str
    device: str
    toolkit: str | None
    archs: tuple[str, ...]
    python: str | None
    platform: str | None = None
    cpu_baseline: str | None = None
    options: dict[str, Scalar]
    runs_on: tuple[str, ...] = ()
    sources: dict[str, "SourcePlan"] = {}
    machine: str | None = None
    """The processor that it builds for, if it names one."""
    cross: bool = False
    cell_of: str | None = None
    """For a cell: the target whose matrix it is from."""
    matrix: dict[str, Any] = {}
    """For a cell: its value on each axis."""

    @property
    def runner_machine(self) -> str | None:
        """The processor that every job of it needs."""
        return "x86_64" if self.cross else self.machine


class Repository(Data, frozen=True, kw_only=True):
    """One commit of one repository: a source itself (`path` is empty) or one of its submodules."""

    path: str
    url: str
    commit: str
    tags: dict[str, str] = {}
    described: str = ""
    """What `git describe --tags` says."""
    shallow: tuple[str, ...] = ()
    """In a shallow clone: the commits at which the history is cut off."""
    submodules: tuple["Repository", ...] = ()
    """Only for the project: those that are checked out, nested ones too, with paths relative to the project."""
    overlooked: tuple[str, ...] = ()
    """Only for the project and its submodules: files that may differ from the commit, but that git calls unchanged."""


class Patch(Data, frozen=True, kw_only=True):
    name: str
    digest: str
    strip: int = 1


class SourcePlan(Data, frozen=True, kw_only=True):
    url: str
    ref: str
    pull_request: int | None = None
    """Used in place of `ref` until it has been merged there."""
    submodules: bool = True
    patches: tuple[Patch, ...] = ()
    local: bool = False
    """`url` is a checkout given with --source, to be taken as it is on disk."""
    repositories: tuple[Repository, ...] = ()
    """What `ref` resolved to. Empty until the clone stage has run; a filled one is never resolved again."""
    edits: dict[str, Entry | None] = {}
    """A local checkout's uncommitted changes. None is a deletion."""
    asked: str = ""
    """A hash of the URL and the ref that the configuration and the pin file name, whatever then pins the commit."""
    unpinned: tuple[str, int | None] | None = None
    """The ref and pull request in whose place --import gave a commit, if nothing else pins one."""

    @property
    def commit(self) -> str:
        """What `ref` resolved to, or else `ref` itself."""
        return self.repositories[0].commit if self.repositories else self.ref


class Job(Data, frozen=True, kw_only=True):
    """One step on one target or cell. A step that runs once has the target PROJECT."""

    name: str
    target: str
    step: AnyStep
    image: str
    """A key of `Plan.images`, which also gives its runtime."""
    needs: tuple[str, ...] = ()
    """The steps whose results it reads, those that it installs included. `needed_ids` says on which targets."""
    needed_targets: dict[str, tuple[str, ...]] = {}
    """By needed step: the targets on which that runs, unless it is just this job's. See `once` and `shared-across`."""
    install: tuple[str, ...] = ()
    """The steps whose wheels it installs, upstream first."""
    locked_wheels: tuple[str, ...] | None = None
    """The locked dependencies of those wheels, as requirement lines with hashes."""
    options: dict[str, Scalar] = {}
    sources: tuple[str, ...] = ()
    downloads: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()
    """The sources in which this step generates files that later steps see."""
    env: dict[str, str] = {}
    withheld: dict[str, str] = {}
    """In a stored plan: the `pass-env` variables that are left out of `env`, each with a fingerprint of its value."""
    src: str
    """Its copy of the project, relative to the workspace."""
    workdir: str
    """Where it starts, relative to the workspace."""
    mounts: dict[str, str] = {}
    """Host folders by name."""
    gpus: int = 0
    cache: bool = True
    skip: str | None = None
    """Why it is skipped on this target, if it is."""

    objections: Objections = {}
    """Only for a publish job."""

    def __post_init__(self) -> None:
        force_setattr(self, "step", self.step if isinstance(self.step, Step) else stored_step(self.step))

    @property
    def id(self) -> StepId:
        return StepId(self.name, self.target)

    @property
    def needed_ids(self) -> list[StepId]:
        return [need for name in self.needs for need in self.ids_of(name)]

    @property
    def once(self) -> bool:
        return self.target == PROJECT

    def ids_of(self, need: str) -> list[StepId]:
        """The jobs that one of its needs stands for. Only a job that runs once can have several."""
        return [StepId(need, target) for target in self.needed_targets.get(need, (self.target,))]


def without_runtime(image: str) -> str:
    """The key that one image has in every runtime."""
    return image.partition("@")[0]


def by_target(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = {}
    for job in jobs:
        found.setdefault(job.target, []).append(job)
    return found


class ProjectState(Data, frozen=True, kw_only=True):
    """The project's files as they were when the run began. The bytes are in the store."""

    files: Tree = {}
    commit: str | None = None
    prefix: str = ""
    """The project's folder within its repository."""
    rebased_onto: str | None = None
    history: Repository | None = None
    """Where steps with `git = true` get their history."""
    outer_ignore_rules: dict[str, tuple[str, ...]] = {}
    """See `IgnoreRules.outer`. They are read only if a step has `fail-if-dirty`."""
    empty_submodules: tuple[str, ...] = ()
    lfs_pointers: tuple[str, ...] = ()
    """Files that hold Git LFS's pointer in place of their content."""


class IgnoreRules(Data, frozen=True, kw_only=True):
    """All that decides which new files `fail-if-dirty` tolerates."""

    files: Tree
    """The project's .gitignore files."""
    outer: dict[str, tuple[str, ...]]
    """By folder of the repository: the patterns of the user's and the clone's excludes, and of parent folders."""
    prefix: str
    """The project's folder within its repository."""


class Selection(Data, frozen=True, kw_only=True):
    """The flags that steps read, such as which tests run. `Step.FLAGS` says which of them a kind of step sees."""

    shard: tuple[int, int] = (1, 1)
    workers: int | None = None
    durations: str | None = None
    """The store's digest of the file given with --durations."""
    args: tuple[str, ...] = ()
    """Passed on to the runner, such as `-k expr`."""
    coverage: bool = False
    without_gpu: bool = False
    update_expected: bool = False
    replay: dict[str, tuple[tuple[str, ...], ...]] = {}
    """By job id: exactly these tests, as one ordered list for each process. Wins over the shard."""
    seed: int = 0
    """For PYTHONHASHSEED and plugins that shuffle. Not in the cache key."""


class Plan(Data, frozen=True, kw_only=True):
    version: int = 1
    sessions: tuple[str, ...]
    """With one for each cell in place of a glob or a target with a matrix."""
    runtime: str = RUNTIMES.default
    """That of each image that names no other."""
    locked: bool = False
    """A dependency that the lock file lacks is an error."""
    project: ProjectState
    targets: dict[str, TargetPlan]
    """Targets and cells, and PROJECT if a step runs once."""
    images: dict[str, Recipe]
    """A key is TARGET, then +STEP for a step's own tools, then @RUNTIME if that is not the target's."""
    downloads: dict[str, Download] = {}
    jobs: tuple[Job, ...] = ()
    """Ordered so that each job comes after those that it needs."""
    stages: tuple[tuple[str, str], ...] = ()
    """Built-in stages asked for by name, as (stage, target)."""
    selection: Selection = Selection()

    def runtime_of(self, image: str) -> str:
        return self.images[image].runtime or self.runtime

    def runtime_type(self, image: str) -> RuntimeType:
        return runtime_type(self.runtime_of(image))

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(map(self.runtime_of, self.images)))

    def sources(self) -> list[SourcePlan]:
        return [source for target in self.targets.values() for source in target.sources.values()]

    def with_sources(self, change: Callable[[str, SourcePlan], SourcePlan]) -> "Plan":
        """The plan with each source of each target changed. `change` is given its name too."""
        targets = {
            name: replace(target, sources={n: change(n, source) for n, source in target.sources.items()})
            for name, target in self.targets.items()
        }
        return replace(self, targets=targets)
