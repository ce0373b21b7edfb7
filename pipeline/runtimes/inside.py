"""`runtime = "inside"`: this process was started in the steps' image, so they run as processes beside it."""

from pathlib import Path

from pipeline.common.errors import ConfigError
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.imaging.identity import read_identity
from pipeline.imaging.recipe import recipe_digest
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.runtimes.host import HostRuntime
from pipeline.storage.store import Store

_ADVICE = "Start the job in the image that `pipeline matrix` names as its `container`, or choose another --runtime."


class InsideRuntime(HostRuntime):
    def __init__(self, store: Store, network: HostNetwork, root: Path = Path("/")) -> None:
        super().__init__(store, network)
        self._identity = read_identity(root)
        self._toolchain = self._identity.env if self._identity else {}  # Not the runner's, with its tokens.

    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        if self._identity is None:
            raise ConfigError(f"the runtime is `inside`, but this is not an image of nox-pipeline. {_ADVICE}")
        if (found := self._identity.recipe) != (wanted := recipe_digest(recipe)):
            raise ConfigError(
                f"the runtime is `inside`, but this image has the recipe {found[:12]}, not {wanted[:12]}. {_ADVICE}"
            )
        if self.is_outdated(recipe, self._identity.image.resolved):
            progress.log("warning: this image is older than `refresh`, and a job cannot renew the image that it is in")
        return self._identity.image, False

    def _program_folders(self, image: BuiltImage) -> list[str]:
        return []  # They are on the image's PATH.
