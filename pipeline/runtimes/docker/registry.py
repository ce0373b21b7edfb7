"""Sharing images through a registry. It only saves time, so nothing that goes wrong here fails a run."""

import os
from collections.abc import Iterator
from typing import Any

import docker

from pipeline.common.errors import MachineError
from pipeline.common.progress import Progress
from pipeline.model.config.ci import REGISTRY_PASSWORD, REGISTRY_USER
from pipeline.runtimes.docker.engine import Engine
from pipeline.runtimes.docker.streams import run_streaming


class Registry:
    """One repository, in which `nox-pipeline/cpu:HASH` has the tag `cpu-HASH`."""

    def __init__(self, engine: Engine, repository: str, progress: Progress) -> None:
        self._engine = engine
        self._repository = repository
        self._progress = progress
        user, password = os.environ.get(REGISTRY_USER, ""), os.environ.get(REGISTRY_PASSWORD)
        # Without these, docker-py uses what `docker login` stored.
        login = {"username": user, "password": password} if password else None
        self._options: dict[str, Any] = {"auth_config": login, "stream": True, "decode": True}

    def pull(self, tag: str) -> bool:
        """Returns whether the engine now has an image with this local tag."""
        if found := self.fetch(f"{self._repository}:{_remote_tag(tag)}"):
            self._add_tag(found["Id"], *tag.split(":"))
        return found is not None

    def fetch(self, name: str) -> dict[str, Any] | None:
        try:
            run_streaming(self._engine, lambda api: api.pull(name, **self._options), f"pulling {name}", self._progress)
        except MachineError as error:
            self._progress.log(f"not in the registry: {error}")
            return None
        self._progress.log(f"pulled {name}")
        return self._engine.find_image(name)

    def push(self, image: str, tag: str) -> bool:
        """Returns whether it was pushed. An image that was pulled from this repository is not pushed again."""
        digests = (self._engine.find_image(image) or {}).get("RepoDigests") or ()
        ours = [digest for digest in digests if digest.startswith(f"{self._repository}@")]
        if any(is_published(self._engine, digest, self._progress, self._options["auth_config"]) for digest in ours):
            return False
        return self.push_as(image, _remote_tag(tag))

    def push_as(self, image: str, remote_tag: str) -> bool:
        name, options = f"{self._repository}:{remote_tag}", self._options
        self._add_tag(image, self._repository, remote_tag)
        try:
            self._progress.retrying(
                lambda: run_streaming(
                    self._engine, lambda api: api.push(name, **options), f"pushing {name}", self._progress
                )
            )
        except MachineError as error:
            self._progress.log(f"warning: {error}")
            return False
        self._progress.log(f"pushed {name}")
        return True

    def _add_tag(self, image: str, repository: str, tag: str) -> None:
        with self._engine.translating_errors(f"tagging {repository}:{tag}"):
            self._engine.api.tag(image, repository, tag)


def is_published(engine: Engine, digest: str, progress: Progress, login: dict[str, str] | None = None) -> bool:
    """Whether a registry has one of an image's `RepoDigests`. It is asked only where that list proves nothing."""

    def ask(api: docker.APIClient) -> Iterator[dict[str, Any]]:
        if engine.is_podman:  # It cannot only look. A pull of an image that is here downloads no layer.
            yield from api.pull(digest, auth_config=login, stream=True, decode=True)
        else:
            api.inspect_distribution(digest, auth_config=login)  # type: ignore[no-untyped-call]

    if engine.invents_digests:
        try:
            run_streaming(engine, ask, f"looking for {digest} in its registry", progress)
        except MachineError as error:
            progress.log(str(error))
            return False
    return True


def _remote_tag(tag: str) -> str:
    return tag.rpartition("/")[2].replace(":", "-")
