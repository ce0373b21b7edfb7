"""Runs each command in a new container, and removes the container afterwards."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

import docker.errors
from docker import types

from pipeline import devices
from pipeline.agent.compile_pool import MACHINE_FILE
from pipeline.common import machine
from pipeline.common.disk import DiskWatch
from pipeline.common.errors import MachineError
from pipeline.common.locations import ROOT
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.imaging.recipe import recipe_digest, split_off_step
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.runtimes import owner
from pipeline.runtimes.base import HOSTS, RAISE_OPEN_FILES, Command, Exit, Runtime
from pipeline.runtimes.docker import podman, shared_images
from pipeline.runtimes.docker.accounts import account_files
from pipeline.runtimes.docker.engine import Engine, connect
from pipeline.runtimes.docker.images import Images
from pipeline.runtimes.docker.own_images import OwnImages
from pipeline.storage.projects import Projects
from pipeline.storage.store import Store

OWNER = "nox-pipeline.owner"
WORKSPACE = "nox-pipeline.workspace"
_REMOVAL_SECONDS = 20
"""How long the end of a run waits for the removal of a container that has exited. The engine finishes it anyway."""


class DockerRuntime(Runtime):
    SHARES_IMAGES = True

    def __init__(self, store: Store, network: HostNetwork) -> None:
        super().__init__(store, network)
        self._connecting = Lock()
        self._engine: Engine | None = None
        self._labels = {OWNER: owner.identity()}
        self._taken: dict[str, BuiltImage] = {}
        """The images that came from the remote cache, by the hash of their recipe."""
        self._removals = ThreadPoolExecutor(2)  # The next step need not wait for them.

    @property
    def engine(self) -> Engine:
        with self._connecting:
            if self._engine is None:
                self._engine = connect()
                self._remove_orphans(self._engine)
            return self._engine

    @property
    def images(self) -> Images:
        return Images(self.engine, self._store, self._network, self._labels, self)

    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        target = self._taken.get(recipe_digest(split_off_step(recipe)[0])) if recipe.step_dockerfile else None
        image, built = self.images.ensure(recipe, progress, refresh=refresh, on=target)
        self.used_images.add(image.tag)
        return image, built

    def named_base(self, recipe: Recipe, progress: Progress, *, pull: bool) -> str | None:
        return self.images.named_base(recipe, progress, pull=pull)

    def find_shared_image(self, recipe: Recipe, shared: SharedImage, progress: Progress) -> BuiltImage | None:
        if image := shared_images.find(self.engine, self.images, recipe, shared):
            self._taken[recipe_digest(recipe)] = image = self.images.pushed_if_asked(recipe, image, progress)
            self.used_images.add(image.tag)
        return image

    def load_shared_image(
        self, recipe: Recipe, shared: SharedImage, fetch: Callable[[str, Path], None], progress: Progress
    ) -> BuiltImage:
        with self._store.temporary() as archive:
            fetch(tag := shared_images.tag_of(recipe, shared), archive)
            shared_images.load(self.engine, archive, progress)
        if (image := self.find_shared_image(recipe, shared, progress)) is None:
            raise MachineError(f"the engine did not load {tag}")
        return image

    def save_image(self, image: BuiltImage, archive: Path, progress: Progress) -> None:
        shared_images.save(self.engine, image, archive, progress)

    def base_to_lock(self, recipe: Recipe, image: BuiltImage, progress: Progress) -> str:
        return self.images.base_to_lock(recipe, image, progress)

    def has_public_base(self, recipe: Recipe, image: BuiltImage) -> bool:
        return self.images.has_public_base(recipe, image)

    def remove_orphans(self) -> None:
        self._remove_orphans(self.engine)

    def _remove_orphans(self, engine: Engine) -> None:
        with engine.translating_errors("listing containers"):
            found = engine.api.containers(all=True, filters={"label": OWNER})
        for container in found:
            if owner.is_dead(container["Labels"][OWNER]):
                _remove(engine, container["Id"])

    def remove_old_images(self, limit: int) -> None:
        """Only images that runs with this cache have used. The engine may be shared with other users."""
        projects = Projects(self._store)
        with self._store.lock_if_idle() as idle:
            known = projects.images_by_last_use() if idle else []
            if unused := [tag for tag in known if tag not in self.used_images]:
                images = OwnImages(self.engine)
                for tag in unused:
                    if images.size(known) > limit and images.remove(tag):
                        projects.forget_image(tag)

    def close(self) -> None:
        self._removals.shutdown()

    def run(self, command: Command, output: Callable[[bytes], None], must_stop: Callable[[], bool]) -> Exit:
        engine, api = self.engine, self.engine.api
        ended, stopped = Event(), Event()
        disks = DiskWatch([*command.writable_folders, *engine.data_folders])
        with self.container(command) as container, engine.translating_errors("running the step"):
            stream = api.attach(container, stream=True)  # Before the start, so that nothing is missed.

            def hang_up() -> None:
                with suppress(AttributeError, OSError):  # It has ended by itself.
                    stream.close()

            def watch() -> None:
                while not ended.wait(0.05):
                    disks.look()
                    if must_stop():
                        stopped.set()
                        with suppress(docker.errors.DockerException, OSError):
                            engine.new_client(10).kill(container)
                        if not ended.wait(5):
                            hang_up()

            api.start(container)
            Thread(target=watch, daemon=True).start()
            try:
                for chunk in stream:
                    output(chunk)
            finally:
                ended.set()
                hang_up()  # The engine cannot remove a container while it waits for us to read that one's output.
            return replace(self._outcome(container, stopped.is_set()), full_disk=disks.look())

    def _outcome(self, container: str, stopped: bool) -> Exit:
        """Ask the engine how the container ended, because a broken connection also looks like the end of output."""
        api = self.engine.api
        code = api.wait(container, timeout=60).get("StatusCode")
        if not isinstance(code, int):
            raise MachineError("the engine did not report the step's exit code")
        if code == 0:
            return Exit(0, stopped=stopped)
        if code > 128 and not stopped:
            time.sleep(0.1)  # The engine may record an out-of-memory kill just after the exit.
            self.engine.new_client(10).ping()  # An engine that is shutting down kills its containers.
        killed = bool(api.inspect_container(container)["State"]["OOMKilled"])
        killed = killed or (self.engine.is_podman and podman.ran_out_of_memory(api, container))
        return Exit(code, stopped=stopped, out_of_memory=killed)

    def interact(self, command: Command) -> int:
        from pipeline.runtimes.docker.terminal import relay

        terminal = os.isatty(0) and os.isatty(1)
        with (
            self.container(command, stdin_open=True, tty=terminal) as container,
            self.engine.translating_errors("running a shell"),
        ):
            relay(self.engine.api, container, terminal)
            return self._outcome(container, stopped=False).code

    @contextmanager
    def container(self, command: Command, **extra: Any) -> Iterator[str]:
        def create() -> str:
            with self.engine.translating_errors("creating a container"):
                return str(self.engine.api.create_container(**settings, **extra)["Id"])

        settings = self._settings(command)
        with podman.plain_mounts(settings["host_config"]["Mounts"] if self.engine.is_podman else ()):
            container = Progress().retrying(create, seconds=3)  # Nothing could cancel a long wait here.
            try:
                yield container
            except BaseException:
                _remove(self.engine, container)  # It may still run, and its workspace is about to be unlocked.
                raise
        self._removals.submit(_remove, self.engine, container, _REMOVAL_SECONDS)

    def _settings(self, command: Command) -> dict[str, Any]:
        engine = self.engine
        assignment = devices.get(command.device).assign(command.gpus, engine.facts)
        mounts = [_bind(command.root, ROOT, writable=True), _bind(Path(MACHINE_FILE), MACHINE_FILE, writable=False)]
        mounts += [_bind(m.source, os.path.join(ROOT, m.target), writable=m.writable) for m in command.mounts]
        assignment.require_paths()
        nodes = [node for node in assignment.nodes if Path(node).is_char_device() or os.path.isdir(node)]
        mounts += [_bind(Path(node), node, writable=True) for node in assignment.nodes if node not in nodes]
        mounts += [_bind(Path(path), path, writable=False) for path in assignment.mounts]
        # Docker's "none" network takes a third of a container's start-up. Disabled networking still has loopback.
        network_disabled = not command.network and not engine.is_podman
        if network_disabled:
            mounts.append(_bind(self._hosts_file(), "/etc/hosts", writable=False))
        # A rootless engine maps its root to the user.
        user = "0:0" if engine.is_rootless else f"{os.getuid()}:{os.getgid()}"
        if user != "0:0":
            accounts = account_files(command.image.id, partial(self.images.read, command.image.id), self._store)
            mounts += [_bind(file, target, writable=False) for target, file in accounts.items()]
        requests = []
        if assignment.driver is not None:
            capabilities = [] if assignment.driver == "cdi" else [["gpu"]]
            ids = list(assignment.ids)
            requests.append(types.DeviceRequest(driver=assignment.driver, device_ids=ids, capabilities=capabilities))
        host = engine.api.create_host_config(
            init=True,
            mounts=mounts,
            network_mode="host" if command.network else "none",
            shm_size=(command.memory or machine.usable_memory_bytes()) // 2,
            mem_limit=command.memory,
            memswap_limit=command.memory,
            log_config=None if engine.is_podman else types.LogConfig(type="none"),
            runtime=assignment.runtime,
            group_add=None if engine.is_rootless else list(assignment.groups),  # The host's groups are not mapped.
            device_requests=requests or None,
            ulimits=[types.Ulimit(name="core", soft=0, hard=0), *(podman.ulimits() if engine.is_podman else ())],
            # Relabelling would change the user's own folders.
            security_opt=["no-new-privileges", *(["label=disable"] if engine.may_use_selinux else [])],
        )
        host["Devices"] = [{"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rw"} for node in nodes]
        return {
            "image": command.image.id,
            "command": [*(podman.WATCH_MEMORY if engine.is_podman else ()), *command.wrapped_argv(RAISE_OPEN_FILES)],
            "user": user,
            "working_dir": f"{ROOT}/{command.workdir}",
            "environment": {**command.env, **assignment.env},
            "hostname": None if command.network else "pipeline",
            "labels": self._labels | {WORKSPACE: str(command.root)},
            "network_disabled": network_disabled,
            "host_config": host,
            "use_config_proxy": False,
        }

    def _hosts_file(self) -> Path:
        if not (file := self._store.folder / "hosts").exists() or file.read_bytes() != HOSTS:
            self._store.write(file, HOSTS)
        return file


def _bind(source: Path, target: str, *, writable: bool) -> types.Mount:
    return types.Mount(target, str(source), type="bind", read_only=not writable)


def _remove(engine: Engine, container: str, timeout: int = 120) -> None:
    """A failure means that the container or the engine is gone. The next run removes any orphan."""
    with suppress(docker.errors.DockerException, OSError):
        engine.new_client(timeout).remove_container(container, force=True, v=True)
