"""The images that nox-pipeline has built or pulled for steps: their sizes, and removing them."""

from collections.abc import Iterable

import docker.errors

from pipeline.runtimes.docker.engine import Engine

_NAMESPACES = ("nox-pipeline/", "nox-pipeline-replay/")


class OwnImages:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._layers: dict[str, dict[object, int]] = {}
        self._names: dict[str, list[str]] = {}
        """By tag: the tag, and the name that the image has in a registry's repository."""
        with engine.translating_errors("listing images"):
            listed = engine.api.images()
        for names in (image.get("RepoTags") or () for image in listed):
            for name in names:
                tag = name.removeprefix("localhost/").removeprefix("docker.io/")  # Podman adds one of these.
                if tag.startswith(_NAMESPACES):
                    in_registry = ":" + tag.rpartition("/")[2].replace(":", "-")
                    self._names[tag] = [*(other for other in names if other.endswith(in_registry)), name]

    @property
    def tags(self) -> list[str]:
        return sorted(self._names)

    def size(self, tags: Iterable[str]) -> int:
        """Of those that exist, with their base images. A layer that several share counts once."""
        layers = {layer: size for tag in tags if tag in self._names for layer, size in self._layers_of(tag).items()}
        return sum(layers.values())

    def _layers_of(self, tag: str) -> dict[object, int]:
        """The history gives no layer's hash, so a layer is named by its entry, those below it and the lowest layer."""
        if tag not in self._layers:
            self._layers[tag] = {}
            if image := self._engine.find_image(self._names[tag][-1]):
                with self._engine.translating_errors(f"measuring {tag}"):
                    history = self._engine.api.history(image["Id"])  # type: ignore[no-untyped-call]
                below = hash(tuple(image["RootFS"]["Layers"][:1]))
                for entry in reversed(history):
                    below = hash((below, entry["Created"], entry["CreatedBy"], entry["Size"]))
                    self._layers[tag][below] = entry["Size"]
        return self._layers[tag]

    def remove(self, tag: str) -> bool:
        """Returns whether it is gone. The engine keeps one that a container uses, and layers that other images use."""
        with self._engine.translating_errors(f"removing {tag}"):
            for name in self._names.get(tag, ()):
                try:
                    self._engine.api.remove_image(name)
                except docker.errors.APIError as error:
                    if error.status_code == 409:
                        return False
                    if error.status_code != 404:
                        raise
        self._names.pop(tag, None)
        return True
