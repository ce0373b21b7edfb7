"""Moving images between the engine and the archives that the remote cache takes and gives."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker

from pipeline.common.progress import Progress
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.model.trees import digest_of
from pipeline.runtimes.docker.engine import Engine
from pipeline.runtimes.docker.images import NAMESPACE, Images
from pipeline.runtimes.docker.streams import run_streaming

_SILENCE_SECONDS = 3600
"""An engine copies a whole image before it answers."""


def tag_of(recipe: Recipe, shared: SharedImage) -> str:
    """A hash of its content, so that it never replaces an image of another run, or of a project without this remote."""
    return f"{NAMESPACE}/{recipe.device}:{digest_of(shared.config)[:20]}"


def find(engine: Engine, images: Images, recipe: Recipe, shared: SharedImage) -> BuiltImage | None:
    """This machine may have built it. Layers are compared, since engines give one image different ids."""
    for tag in (images.tag(recipe, shared.base), tag_of(recipe, shared)):
        found = engine.find_image(tag)
        if found and found["RootFS"]["Layers"] == [f"sha256:{layer}" for layer in shared.layers]:
            return images.describe(tag, found, shared.base)
    return None


def load(engine: Engine, archive: Path, progress: Progress) -> None:
    def start(api: docker.APIClient) -> Iterator[dict[str, Any]]:
        api.timeout = _SILENCE_SECONDS
        with archive.open("rb") as file:
            yield from api.load_image(file, quiet=True)  # type: ignore[no-untyped-call]

    run_streaming(engine, start, "loading the image", progress)


def save(engine: Engine, image: BuiltImage, archive: Path, progress: Progress) -> None:
    def start(api: docker.APIClient) -> Iterator[dict[str, Any]]:
        api.timeout = _SILENCE_SECONDS
        for chunk in api.get_image(image.id):
            file.write(chunk)
            yield {}

    with archive.open("xb") as file:
        run_streaming(engine, start, "saving the image", progress)
