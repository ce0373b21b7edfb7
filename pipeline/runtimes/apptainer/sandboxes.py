"""Images as Apptainer's sandbox folders, which need neither root nor FUSE. They are entries of the cache."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.common.errors import MachineError
from pipeline.common.locations import ROOT
from pipeline.common.progress import Progress
from pipeline.imaging.identity import Identity, read_identity
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.config.ci import REGISTRY_PASSWORD, REGISTRY_USER
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of
from pipeline.runtimes.processes import call
from pipeline.storage.store import Store

QUIETLY = ("--silent", "--nocolor")
HANDOVER = "/.pipeline"
"""Where a container finds its command's variables."""


def program() -> str:
    if (found := shutil.which("apptainer")) is None:
        raise MachineError("apptainer is not on PATH. Install it or load its module, or choose another --runtime.")
    return found


def own_environment() -> dict[str, str]:
    """For Apptainer itself. Its own variables would add mounts, variables and GPUs to every container."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("APPTAINER", "SINGULARITY"))}


class Sandboxes:
    def __init__(self, store: Store) -> None:
        self._store = store

    def folder(self, image_id: str) -> Path:
        return self._store.folder / "environments" / digest_of(["sandbox", image_id])[:20]

    def find(self, image_id: str) -> Identity | None:
        if found := read_identity(self.folder(image_id)):
            os.utime(self.folder(image_id))  # Marks it as recently used, for pruning.
        return found

    def last_used(self, recipe: Recipe, machine: str) -> BuiltImage | None:
        with suppress(OSError, msgspec.DecodeError):
            image = msgspec.json.decode(self._note(recipe, machine).read_bytes(), type=BuiltImage)
            return image if self.find(image.id) else None
        return None

    def remember(self, recipe: Recipe, machine: str, image: BuiltImage) -> None:
        self._store.write(self._note(recipe, machine), msgspec.json.encode(image))

    def _note(self, recipe: Recipe, machine: str) -> Path:
        return self._store.folder / "images" / f"sandbox-{digest_of([recipe_digest(recipe), machine])[:32]}.json"

    def unpack(self, source: str, recipe: Recipe, progress: Progress, image_id: str | None = None) -> Identity:
        """`source` is as `apptainer build` takes it. Without `image_id`, the id is the one that its content gives."""
        progress.log(f"unpacking {source if image_id is None else 'the image'} for Apptainer")
        with self._store.temporary() as scratch:
            scratch.mkdir()
            self._build(source, sandbox := scratch / "sandbox", progress)
            if (found := read_identity(sandbox)) is None or found.recipe != recipe_digest(recipe):
                raise MachineError("the image that Apptainer unpacked was not built from this recipe")
            for mount_point in (ROOT, HANDOVER):
                (sandbox / mount_point.lstrip("/")).mkdir(exist_ok=True)
            (folder := self.folder(image_id or found.image.id)).parent.mkdir(exist_ok=True)
            try:
                sandbox.rename(folder)
            except OSError:
                if not read_identity(folder):  # Or else another run was first.
                    raise MachineError(f"{folder} is damaged. `pipeline clean --cache` removes it.") from None
            self._store.grew = True
        return found

    def _build(self, source: str, sandbox: Path, progress: Progress) -> None:
        scratch = sandbox.parent
        env = own_environment() | {"APPTAINER_TMPDIR": str(scratch), "APPTAINER_CACHEDIR": str(scratch)}
        if password := os.environ.get(REGISTRY_PASSWORD):
            env["APPTAINER_DOCKER_USERNAME"] = os.environ.get(REGISTRY_USER, "")
            env["APPTAINER_DOCKER_PASSWORD"] = password
        argv = [program(), *QUIETLY, "build", "--disable-cache", "--fix-perms", "--sandbox", str(sandbox), source]
        call(argv, scratch, env, progress, "Apptainer could not unpack the image", MachineError)
