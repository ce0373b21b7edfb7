"""The Docker runtime of a replay: it prefers the recorded image, and has no network without --allow-network."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from msgspec.structs import replace

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.network import HostNetwork
from pipeline.common.progress import Progress
from pipeline.common.registry import DEVICES
from pipeline.imaging.recipe import device_data, pinned
from pipeline.model.plan import Plan, Recipe
from pipeline.model.record import BuiltImage
from pipeline.planning import released
from pipeline.replay.clone import Clone
from pipeline.replay.options import ReplayOptions
from pipeline.replay.validation import validate_dockerfile
from pipeline.runtimes.base import Command, Exit
from pipeline.runtimes.debian import BOOTSTRAPPED, BOOTSTRAPPED_REPOSITORY, DEFAULT_BASE
from pipeline.runtimes.docker.images import repository_of
from pipeline.runtimes.docker.registry import Registry
from pipeline.runtimes.docker.runtime import DockerRuntime
from pipeline.storage.store import Store

NAMESPACE = "nox-pipeline-replay"
_OWN_LAYERS = "LABEL nox-pipeline.replay=true\n"
"""Put first in the Dockerfile, so that a replay's layers never enter the cache that the user's own builds read."""


class ReplayRuntime(DockerRuntime):
    SHARES_IMAGES = False
    """The remote cache has the newest image of a recipe, which need not be the recorded one."""

    def __init__(
        self,
        store: Store,
        network: HostNetwork,
        plan: Plan,
        recorded: Mapping[str, BuiltImage],
        clone: Clone,
        options: ReplayOptions,
    ) -> None:
        super().__init__(store, network)
        self._plan, self._recorded, self._clone, self._options = plan, recorded, clone, options

    def container(self, command: Command, **extra: Any) -> AbstractContextManager[str]:  # type: ignore[override]
        if command.network and not self._options.allow_network:
            command = dataclasses.replace(command, network=False, env={**command.env, "PIP_NO_INDEX": "1"})
        return super().container(command, **extra)

    def run(self, command: Command, output: Callable[[bytes], None], must_stop: Callable[[], bool]) -> Exit:
        """Without --allow-network, only pip asks for the network. It may find all that it needs in the image."""
        ended = super().run(command, output, must_stop)
        if command.network and not self._options.allow_network and not (ended.ok or ended.stopped):
            raise ConfigError("the bundle and the image lack packages that it needs. --allow-network fetches them.")
        return ended

    def image(self, recipe: Recipe, progress: Progress, *, refresh: bool = False) -> tuple[BuiltImage, bool]:
        recorded = self._recorded.get(next(key for key, each in self._plan.images.items() if each is recipe))
        if recorded and (found := self._find_recorded(recorded, progress)):
            return self.images.describe(recorded.tag, found, recorded.base), False
        own = self.images.find(recipe := released.completed(recipe, self._store))
        if own and recorded and (own.packages == recorded.packages or not self._options.allow_network):
            progress.log("the recorded image is not available, so a local image of the same recipe is used")
            return own, False
        if not self._options.allow_network:
            raise ConfigError(
                "the image is missing, and building it gives the bundle's code network access. Add --allow-network."
            )
        progress.log("the recorded image is not available, so it is built with the recorded versions")
        validate_dockerfile(recipe.dockerfile)
        validate_dockerfile(recipe.step_dockerfile)
        recipe = pinned(recipe, recorded.pins if recorded else {}, self._store)
        recipe = replace(
            recipe, base=self._base(recipe, recorded, progress), dockerfile=_OWN_LAYERS + recipe.dockerfile
        )
        return self.images.ensure(recipe, progress, namespace=NAMESPACE)

    def _find_recorded(self, recorded: BuiltImage, progress: Progress) -> dict[str, Any] | None:
        """Find the image by id or digest, since a tag can be faked. Only the user's own `ci.registry` is asked."""
        if re.fullmatch(r"sha256:[0-9a-f]{64}", recorded.id) and (found := self.engine.find_image(recorded.id)):
            return found
        registry = self._clone.registry()
        for name in recorded.digests:
            if registry and re.fullmatch(rf"{re.escape(registry)}@sha256:[0-9a-f]{{64}}", name):
                return Registry(self.engine, registry, progress).fetch(name)
        return None

    def _base(self, recipe: Recipe, recorded: BuiltImage | None, progress: Progress) -> str | None:
        """The base image to build on. An unknown one is refused: it could be a private image that the build leaks."""
        if self._options.base:
            return self._options.base
        ours = [DEFAULT_BASE, BOOTSTRAPPED, *(device_data(name).get("base", "") for name in DEVICES.names())]
        trusted = {repository_of(base) for base in (*ours, *self._clone.bases()) if base}
        if recipe.base and repository_of(recipe.base) not in trusted:
            raise ConfigError(
                f"your pipeline.toml does not use this base image. If you trust it, add --base {recipe.base}"
            )
        exact = recorded.base if recorded else ""
        if re.fullmatch(r"[\w./:-]+?(@sha256:[0-9a-f]{64})?", exact) and repository_of(exact) in trusted:
            if "@" in exact and not self.engine.find_image(exact):
                with suppress(MachineError):
                    self.images.pull(exact, progress)
            if self.engine.find_image(exact):
                return exact
        return None if repository_of(recipe.base or "") == BOOTSTRAPPED_REPOSITORY else recipe.base
