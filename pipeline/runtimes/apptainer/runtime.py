"""Runs each command with `apptainer exec`. The image is from Docker, the remote cache or a registry."""

import hashlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.errors import MachineError
from pipeline.common.machine import architecture
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.imaging.identity import recipe_tag
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.runtimes.apptainer.commands import exec_arguments, has_started
from pipeline.runtimes.apptainer.sandboxes import Sandboxes, own_environment, program
from pipeline.runtimes.base import Command, Exit, Runtime
from pipeline.runtimes.docker import shared_images
from pipeline.runtimes.docker.runtime import DockerRuntime
from pipeline.runtimes.processes import supervise
from pipeline.storage.locks import locked
from pipeline.storage.store import Store

_ADVICE = (
    "Apptainer builds no image. On a machine with Docker, run the same session with `--runtime docker` and "
    "--push-cache, or with --registry and --push."
)


class ApptainerRuntime(Runtime):
    SHARES_IMAGES = True

    def __init__(self, store: Store, network: HostNetwork) -> None:
        super().__init__(store, network)
        self._sandboxes, self._docker = Sandboxes(store), DockerRuntime(store, network)
        self.used_images = self._docker.used_images
        self._machine = architecture()
        self._variables: dict[str, dict[str, str]] = {}
        """By image id."""

    def _why_no_engine(self) -> str | None:
        try:
            _ = self._docker.engine
        except MachineError as error:
            return str(error)
        return None

    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        program()  # Before an image is built in vain.
        with locked(self._store.lock_path(recipe_tag(recipe, self._machine)), progress.cancelled):
            if why := self._why_no_engine():
                progress.log(f"the image cannot be built here: {why}")
                image, built = self._without_engine(recipe, progress), False
            else:
                image, built = self._docker.image(recipe, progress, refresh=refresh)
                if not self._sandboxes.find(image.id):
                    self._unpack(recipe, image.id, lambda path: self.save_image(image, path, progress), progress)
            self._sandboxes.remember(recipe, self._machine, image)
        return image, built

    def _without_engine(self, recipe: Recipe, progress: Progress) -> BuiltImage:
        image = self._sandboxes.last_used(recipe, self._machine)
        is_current = (
            image and recipe.imported_base in (None, image.base) and not self.is_outdated(recipe, image.resolved)
        )
        if recipe.registry and not is_current:
            name = f"{recipe.registry}:{recipe_tag(recipe, self._machine)}"
            try:
                pulled = progress.retrying(lambda: self._sandboxes.unpack(f"docker://{name}", recipe, progress))
            except MachineError as error:
                raise MachineError(f"{error}\n{_ADVICE}") from None
            image = replace(pulled.image, tag=name)
        if image is None:
            raise MachineError(f"neither this machine nor the remote cache has the image. {_ADVICE}")
        if self.is_outdated(recipe, image.resolved):
            raise MachineError(f"the image is older than `refresh`. {_ADVICE}")
        return image

    def _unpack(self, recipe: Recipe, image_id: str, write: Callable[[Path], None], progress: Progress) -> None:
        with self._store.temporary() as archive:
            write(archive)
            self._sandboxes.unpack(f"docker-archive:{archive}", recipe, progress, image_id)

    def named_base(self, recipe: Recipe, progress: Progress, *, pull: bool) -> str | None:
        return None if self._why_no_engine() else self._docker.named_base(recipe, progress, pull=pull)

    def find_shared_image(self, recipe: Recipe, shared: SharedImage, progress: Progress) -> BuiltImage | None:
        if (found := self._sandboxes.find(_id_of(shared))) is None:
            return None
        image = replace(found.image, id=_id_of(shared), tag=shared_images.tag_of(recipe, shared))
        self._sandboxes.remember(recipe, self._machine, image)
        return image

    def load_shared_image(
        self, recipe: Recipe, shared: SharedImage, fetch: Callable[[str, Path], None], progress: Progress
    ) -> BuiltImage:
        self._unpack(recipe, _id_of(shared), lambda path: fetch(shared_images.tag_of(recipe, shared), path), progress)
        image = self.find_shared_image(recipe, shared, progress)
        assert image is not None
        return image

    def save_image(self, image: BuiltImage, archive: Path, progress: Progress) -> None:
        self._docker.save_image(image, archive, progress)

    def has_public_base(self, recipe: Recipe, image: BuiltImage) -> bool:
        return not self._why_no_engine() and self._docker.has_public_base(recipe, image)

    def remove_old_images(self, limit: int) -> None:
        """The engine's. A sandbox counts towards the cache's own limit."""
        if not self._why_no_engine():
            self._docker.remove_old_images(limit)

    def close(self) -> None:
        self._docker.close()

    def run(self, command: Command, output: Callable[[bytes], None], must_stop: Callable[[], bool]) -> Exit:
        first_words = bytearray()

        def watched(chunk: bytes) -> None:
            first_words.extend(chunk[: 2000 - len(first_words)])
            output(chunk)

        with self._prepared(command) as (argv, scratch):
            ended = supervise(argv, scratch, own_environment(), watched, must_stop, command.writable_folders)
            if not (ended.stopped or has_started(scratch)):
                raise MachineError(f"Apptainer could not start a container: {first_words.decode(errors='replace')}")
        return ended

    def interact(self, command: Command) -> int:
        with self._prepared(command) as (argv, scratch):
            return subprocess.run(argv, cwd=scratch, env=own_environment()).returncode

    @contextmanager
    def _prepared(self, command: Command) -> Iterator[tuple[list[str], Path]]:
        if (image_id := command.image.id) not in self._variables:
            if (found := self._sandboxes.find(image_id)) is None:
                raise MachineError(f"the image {command.image.tag} was removed from the cache during the run")
            self._variables[image_id] = found.env
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            sandbox, env = self._sandboxes.folder(image_id), self._variables[image_id]
            yield [program(), *exec_arguments(command, sandbox, env, Path(scratch))], Path(scratch)


def _id_of(shared: SharedImage) -> str:
    """As Docker's classic store has it, so that a replay finds the image there."""
    return f"sha256:{hashlib.sha256(shared.config).hexdigest()}"
