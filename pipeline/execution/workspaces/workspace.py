"""A workspace: the host folder that a container sees as /pipeline, and running commands in it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

import msgspec

from pipeline.common.disk import DiskFull, refuses_writes
from pipeline.common.errors import PipelineError, WorkFailed
from pipeline.common.locations import ROOT
from pipeline.common.masking import MaskedLines
from pipeline.common.network import CA_VARIABLES
from pipeline.execution.state import Run, RunningTask
from pipeline.execution.workspaces.own_code import CORE, agent_files
from pipeline.imaging.requirements import pip_variables
from pipeline.model.inputs import StepInputs
from pipeline.model.plan import Recipe, Repository
from pipeline.model.trees import Tree, digest_of
from pipeline.runtimes.base import Command, Exit, Mount
from pipeline.sources.mirrors import CORRUPTION, mirror_name
from pipeline.sources.resolve import Resolver
from pipeline.sources.specs import repository_specs
from pipeline.steps.context import Output
from pipeline.storage import workspaces
from pipeline.storage.files import real_folder, remove, restore_access, walk
from pipeline.storage.folders import Folder
from pipeline.storage.locks import locked


class Workspace:
    def __init__(self, run: Run, task: RunningTask, name: str, image_key: str, secrets: str | None = None) -> None:
        """`secrets` is a hash of those that it will be given. If its last run had others, it starts empty."""
        self.run = run
        self.task = task
        self.runtime, self.in_container = run.runtime(image_key), run.plan.runtime_type(image_key).in_container
        self.private = _folder(run, task, name)
        """Holds the workspace, and beside it what we remember of it, out of a container's reach."""
        self.root = self.private / "root"
        if secrets is not None and not (self.private / f"secrets-{secrets}").exists():
            remove(self.private)  # A step can leave a secret in any of its folders.
        self.root.mkdir(parents=True, exist_ok=True)
        if secrets is not None:
            (self.private / f"secrets-{secrets}").touch()
        use_workspace(run, task, name)
        workspaces.forget_size(self.private)
        restore_access(self.root)
        self._full_disk: Path | None = None
        self.template = Command(
            argv=(),
            image=run.outputs.images[image_key],
            root=self.root,
            env={"PIPELINE_ROOT": ROOT, "HOME": f"{ROOT}/home", "USER": "pipeline", "LOGNAME": "pipeline"},
        )
        self._repositories: list[tuple[Repository, ...]] = []

    def folder(self, relative: str) -> Folder:
        memory = self.private / "stamps" / relative.replace("/", "%")
        return Folder(real_folder(self.root, relative), memory, self.run.store)

    def empty(self, *folders: str) -> None:
        for name in folders:
            remove(self.root / name)
            (self.root / name).mkdir()

    def begin(self, package: str = "") -> None:
        self.empty("out", "scratch", "home")
        store = self.run.store
        files = agent_files(store) | (agent_files(store, package) if package else {})
        # Compiling it again would take longer than most calls do.
        self.folder("agent").sync(files, lambda path: path == f"{CORE}/__pycache__")

    def mount(self, source: Path, target: str, *, writable: bool = False) -> None:
        """The mount point is made here: the engine would make it as root, and would follow a link."""
        point = real_folder(self.root, str(Path(target).parent)) / Path(target).name
        if any(mount.target == target for mount in self.template.mounts):
            return
        if source != point and self.in_container:
            remove(point)
            point.mkdir() if source.is_dir() else point.touch()
        self.template = replace(self.template, mounts=(*self.template.mounts, Mount(source, target, writable)))

    def set(self, env: Mapping[str, str]) -> None:
        self.template = replace(self.template, env={**self.template.env, **env})

    def mount_mirrors(self, repositories: tuple[Repository, ...]) -> list[dict[str, object]]:
        """Returns what the agent needs to know of them."""
        self._repositories.append(repositories)
        for repository in repositories:
            mirror = f"mirrors/{mirror_name(repository.url)}"
            self.mount(self.run.store.folder / mirror, mirror)
        return repository_specs(repositories, "mirrors/{}".format)

    def connect(self, recipe: Recipe, *, proxy: bool = True) -> None:
        """Give the workspace's commands the network as the host has it."""
        network = self.run.network
        self.folder("links/project").sync(recipe.linked_files)
        for index, folder in enumerate(network.link_folders):
            self.mount(folder, f"links/{index}")
        links = [f"file://{ROOT}/links/{name}" for name in ("project", *range(len(network.link_folders)))]
        if not self.in_container:
            links = [(self.root / link.removeprefix(f"file://{ROOT}/")).as_uri() for link in links]
        self.set(pip_variables(network, recipe, links) | (network.proxies if proxy else {}))
        if network.certificates:
            (self.root / "scratch/ca.pem").write_bytes(network.certificates)
            self.set(dict.fromkeys(CA_VARIABLES, f"{ROOT}/scratch/ca.pem"))
        self.template = replace(self.template, network=True)

    @contextmanager
    def changed_for_a_while(self) -> Iterator[None]:
        """Undoes the mounts, variables and network that were added inside the block."""
        before = self.template
        try:
            yield
        finally:
            self.template = before

    def execute(
        self, command: Command, output: Output | None = None, timeout: float | None = None, stop: Event | None = None
    ) -> Exit:
        self.task.progress.check()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        lines = MaskedLines(self.run.masker, output or self.task.log.write_masked)

        def must_stop() -> bool:
            return self.run.cancelled.is_set() or time.monotonic() > deadline or (stop is not None and stop.is_set())

        ended = self.runtime.run(command, lines.feed, must_stop)
        self._full_disk = self._full_disk or ended.full_disk
        lines.close()
        self.task.progress.check()
        if ended.stopped and not (stop and stop.is_set()):
            return replace(ended, stopped=False, timed_out=True)
        return ended

    def call(self, module: str, function: str, spec: Mapping[str, object], doing: str) -> None:
        """Run a function of the agent. If git finds a mirror damaged, that is fetched again first."""
        for may_repair in (True, False):
            remove(file := real_folder(self.root, "scratch") / "spec.json")
            file.write_bytes(msgspec.json.encode(spec))
            argv = ["python", "-E", "-m", CORE, module, function]
            self.task.log.tail = ""
            if self.execute(replace(self.template, argv=argv, workdir="agent", memory=None)).ok:
                return
            if not (may_repair and CORRUPTION.search(self.task.log.tail) and self.repair()):
                raise self.failure(f"{doing} failed")

    def repair(self) -> bool:
        resolver = Resolver(self.run.store, self.task.progress)
        return sum(resolver.repair(repositories) for repositories in self._repositories) > 0

    def failure(self, what: str) -> PipelineError:
        log = self.task.log
        return self.diagnosed(WorkFailed(f"{what}: {log.cause()}" if log.cause() else what))

    def diagnosed(self, failure: PipelineError) -> PipelineError:
        """The failure itself, unless the work failed on a full disk. That is the machine's fault."""
        if not isinstance(failure, WorkFailed):
            return failure
        folder = self._full_disk or next(filter(refuses_writes, [self.private, self.run.store.folder]), None)
        return DiskFull(folder, str(failure)) if folder else failure

    def collect(self, relative: str = "out") -> Tree:
        folder = self.folder(relative)
        return folder.read(walk(folder.root))


def workspace_name(name: str, inputs: StepInputs) -> str:
    """Each value of an option has its own build folder."""
    return f"{name}-{digest_of([inputs.options, inputs.runtime])[:8]}"


def _folder(run: Run, task: RunningTask, name: str) -> Path:
    return run.state / "work" / task.record.target / name


def use_workspace(run: Run, task: RunningTask, name: str) -> None:
    """Spare it from the size limit in this run. A cached step does so too, to have its build folder after an edit."""
    task.used.workspaces.add(folder := _folder(run, task, name))
    workspaces.mark_used(folder)


@contextmanager
def exclusive(run: Run, task: RunningTask, name: str) -> Iterator[None]:
    """One run at a time in a checkout's workspace."""
    other = f"run of {task.record.id}" if name != "resolving" else "step to resolve its dependencies"
    waiting = f"waiting for another {other} in this checkout"
    lock = run.state / "locks" / str(task.record.id.on_same_target(name))
    with locked(lock, run.cancelled, lambda: task.log(waiting)):
        yield
