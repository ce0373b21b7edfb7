"""The base class of every runtime."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pipeline import devices
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.common.registry import DEVICES
from pipeline.devices.base import Gpu
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.storage.store import Store

NO_DEVICE = "nox-pipeline: the GPUs did not reach the container"
RAISE_OPEN_FILES = "ulimit -Sn 1048576 2>/dev/null || ulimit -Sn hard; "
"""The soft limit is often 1,024, as in Docker 29. It is raised in the container, which alone knows its hard limit."""
HOSTS = b"127.0.0.1 localhost pipeline\n::1 localhost\n"
"""The /etc/hosts of a container with no network, whose host name is `pipeline`."""


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    timed_out: bool = False
    out_of_memory: bool = False
    stopped: bool = False
    """It was killed because `must_stop` returned true."""
    full_disk: Path | None = None
    """A folder that it could write to, and whose disk was full at some time while it ran."""

    @property
    def ok(self) -> bool:
        return self.code == 0 and not (self.timed_out or self.out_of_memory or self.stopped)


def probe_failure(ended: Exit, printed: str) -> str:
    """Why a GPU did not pass a command that tests it, in one line."""
    said = " ".join(printed.partition(NO_DEVICE)[0].splitlines()[-3:]).strip()[-500:]
    if NO_DEVICE in printed:
        return f"it did not reach the container: {said}"
    how = "gave no answer in time" if ended.timed_out else f"exited with code {ended.code}"
    return f"its probe {how}: {said}" if said else f"its probe {how}"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    """Relative to the workspace. In a container it may be absolute too."""
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    image: BuiltImage
    root: Path
    """The workspace."""
    workdir: str = ""
    """Relative to the workspace."""
    env: Mapping[str, str]
    mounts: Sequence[Mount] = ()
    network: bool = False
    memory: int | None = None
    device: str = DEVICES.default
    gpus: Sequence[Gpu] = ()
    environments: Sequence[str] = ("venv",)
    """The workspace's virtual environments. Each one that exists goes to the front of PATH."""

    @property
    def writable_folders(self) -> list[Path]:
        return [self.root, *(mount.source for mount in self.mounts if mount.writable)]

    def wrapped_argv(self, first: str = "") -> list[str]:
        """`argv` in a shell that joins stderr to stdout, puts the virtual environments on PATH and checks the GPUs.

        `first` is more of that shell's script.
        """
        script = f"exec 2>&1; umask 022; {first}"
        for folder in self.environments:
            script += f'[ ! -d "$PIPELINE_ROOT/{folder}" ] || export PATH=$PIPELINE_ROOT/{folder}/bin:$PATH; '
        if self.gpus:
            verify = devices.get(self.device).verification_script(self.gpus)
            script += f"({verify}\n) || {{ echo '{NO_DEVICE}'; exit 125; }}; "
        return ["bash", "-c", script + 'exec "$@"', "nox-pipeline", *self.argv]


class Runtime(ABC):
    SHARES_IMAGES: ClassVar[bool] = False
    """Whether its images travel through the remote cache. If so, it has the four methods from `named_base` on."""

    def __init__(self, store: Store, network: HostNetwork) -> None:
        self._store, self._network = store, network
        self._began = time.time()
        self.used_images: set[str] = set()
        """The tags of those that count towards `max-image-size`."""

    @abstractmethod
    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        """The recipe's image, and whether it had to be built. `refresh` builds it anew in any case."""

    def is_outdated(self, recipe: Recipe, resolved: float) -> bool:
        """Whether an image from that time was older than `refresh` when the run began. None expires during a run."""
        return recipe.refresh is not None and self._began - resolved >= recipe.refresh

    def named_base(self, recipe: Recipe, progress: Progress, *, pull: bool) -> str | None:
        """`BuiltImage.base` for the base that the recipe names. None if it names none, or this machine lacks it."""
        return None

    def find_shared_image(self, recipe: Recipe, shared: SharedImage, progress: Progress) -> BuiltImage | None:
        """The remote cache's image, if this machine has it already."""
        raise NotImplementedError

    def load_shared_image(
        self, recipe: Recipe, shared: SharedImage, fetch: Callable[[str, Path], None], progress: Progress
    ) -> BuiltImage:
        """`fetch(tag, path)` writes the image to a new file, as `docker save` would, and checks its hashes."""
        raise NotImplementedError

    def save_image(self, image: BuiltImage, archive: Path, progress: Progress) -> None:
        """Write the image as `docker save` would."""
        raise NotImplementedError

    def base_to_lock(self, recipe: Recipe, image: BuiltImage, progress: Progress) -> str:
        """The name by which pipeline.lock pins the base of the recipe's image."""
        return image.base

    def has_public_base(self, recipe: Recipe, image: BuiltImage) -> bool:
        """Whether it is shown that anyone can get, without a login, all that the recipe's image is built on."""
        return False

    @abstractmethod
    def run(self, command: Command, output: Callable[[bytes], None], must_stop: Callable[[], bool]) -> Exit:
        """Run the command, killing it if `must_stop` returns true. None of its processes is left running."""

    @abstractmethod
    def interact(self, command: Command) -> int:
        """Run the command on the user's terminal."""

    def remove_orphans(self) -> None:  # noqa: B027
        """Remove the containers that killed runs left behind."""

    def remove_old_images(self, limit: int) -> None:  # noqa: B027
        """Remove the longest unused images, but none of `used_images`, until the rest take at most `limit` bytes."""

    def close(self) -> None:  # noqa: B027
        """Called when the run has ended."""
