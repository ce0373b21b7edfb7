"""Finds or builds images. An image's tag is a hash of everything that goes into it."""

import base64
import io
import os
import re
import shlex
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import docker.errors
import msgspec

from pipeline.common.errors import MachineError, WorkFailed
from pipeline.common.machine import architecture
from pipeline.common.masking import without_credentials
from pipeline.common.network import CA_VARIABLES, HostNetwork
from pipeline.common.progress import Progress
from pipeline.imaging.identity import FILE, Inventory, instruction, recipe_tag
from pipeline.imaging.recipe import (
    IMAGE_FOLDER,
    OWN_FOLDER,
    SETS,
    package_sources,
    recipe_digest,
    set_names,
    split_off_step,
)
from pipeline.imaging.requirements import pip_variables
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.model.trees import digest_of
from pipeline.runtimes.base import Runtime
from pipeline.runtimes.debian import BOOTSTRAPPED, BOOTSTRAPPED_REPOSITORY, DEFAULT_BASE
from pipeline.runtimes.docker.engine import Engine
from pipeline.runtimes.docker.layers import claiming_layers
from pipeline.runtimes.docker.registry import Registry, is_published
from pipeline.runtimes.docker.streams import run_streaming
from pipeline.storage.locks import locked
from pipeline.storage.store import Store

NAMESPACE = "nox-pipeline"
_REFRESHES = "nox-pipeline.refreshes"
"""The label of an image that holds the time at which its packages were resolved."""


class Images:
    def __init__(
        self, engine: Engine, store: Store, network: HostNetwork, labels: dict[str, str], runtime: Runtime
    ) -> None:
        self._engine, self._runtime = engine, runtime
        self._store, self._network = store, network
        self._labels = labels

    def ensure(
        self,
        recipe: Recipe,
        progress: Progress,
        *,
        refresh: bool = False,
        namespace: str = NAMESPACE,
        on: BuiltImage | None = None,
    ) -> tuple[BuiltImage, bool]:
        """For the image of a step, `on` is its target's, if that came from the remote cache."""
        registry = Registry(self._engine, recipe.registry, progress) if recipe.registry else None

        def pulled(tag: str, base: str) -> BuiltImage | None:
            return self._current(recipe, tag, base) if registry and registry.pull(tag) else None

        if registry and recipe.imported_base and not (refresh or recipe.push):
            # This machine's base may differ from that one's, and would then give another tag.
            tag = self.tag(recipe, recipe.imported_base, namespace)
            if image := self._current(recipe, tag, recipe.imported_base) or pulled(tag, recipe.imported_base):
                return image, False
        base, identity = (on.tag, on.base) if on else self._base(recipe.base, progress)
        tag = self.tag(recipe, identity, namespace)
        built = False
        if refresh or not (image := self._current(recipe, tag, identity)):
            waiting = f"waiting for another run that builds {tag}"
            with locked(self._store.lock_path(tag.split(":")[1]), progress.cancelled, lambda: progress.log(waiting)):
                if built := refresh or not (self._current(recipe, tag, identity) or pulled(tag, identity)):
                    rest = recipe
                    if recipe.step_dockerfile:
                        target, rest = split_off_step(recipe)
                        base = (on or self.ensure(target, progress, namespace=namespace)[0]).tag
                    rest = msgspec.structs.replace(rest, dockerfile=rest.dockerfile + instruction(recipe, identity))
                    progress.retrying(lambda: self._build(rest, base, tag, self._network, progress, refresh))
            image = self._under(tag, identity)
        if image is None:
            raise MachineError(f"the engine ended the build of {tag} without an image")
        return self.pushed_if_asked(recipe, image, progress), built

    def pushed_if_asked(self, recipe: Recipe, image: BuiltImage, progress: Progress) -> BuiltImage:
        """With --push, the registry gets the image. It is returned with its name there."""
        if not (recipe.registry and recipe.push):
            return image
        registry = Registry(self._engine, recipe.registry, progress)
        pushed = registry.push(image.tag, self.tag(recipe, image.base))
        registry.push_as(image.tag, recipe_tag(recipe, architecture()))
        return (self._under(image.tag, image.base) if pushed else None) or image

    def _under(self, tag: str, base: str) -> BuiltImage | None:
        return self.describe(tag, found, base) if (found := self._engine.find_image(tag)) else None

    def _current(self, recipe: Recipe, tag: str, base: str) -> BuiltImage | None:
        """The image with this tag, unless it is older than `refresh`. Another is then about to take its tag.

        A run may still use the old one, so it gets a second tag, by which `max-image-size` removes it later.
        """
        if (image := self._under(tag, base)) is None or not self._runtime.is_outdated(recipe, image.resolved):
            return image
        repository, old = tag.split(":")[0], f"outdated-{image.id[-12:]}"
        with self._engine.translating_errors(f"tagging {repository}:{old}"):
            self._engine.api.tag(image.id, repository, old)
        self._runtime.used_images.add(f"{repository}:{old}")
        return None

    def named_base(self, recipe: Recipe, progress: Progress, *, pull: bool) -> str | None:
        if recipe.base is None or "sha256:" in recipe.base or repository_of(recipe.base) == BOOTSTRAPPED_REPOSITORY:
            return None  # The name says all that there is to know.
        return self._base(recipe.base, progress)[1] if pull or self._engine.find_image(recipe.base) else None

    def find(self, recipe: Recipe) -> BuiltImage | None:
        """The recipe's image, if it is built already. Nothing is pulled."""
        if not any(map(self._engine.find_image, [recipe.base] if recipe.base else [BOOTSTRAPPED, DEFAULT_BASE])):
            return None
        _, identity = self._base(recipe.base, Progress())
        return self._under(self.tag(recipe, identity), identity)

    def tag(self, recipe: Recipe, base: str, namespace: str = NAMESPACE) -> str:
        """A base that exists for several processors has one digest for all of them."""
        parts = [recipe_digest(recipe), base, architecture(), package_sources(self._network), FILE]
        return f"{namespace}/{recipe.device}:{digest_of(parts)[:20]}"

    def _base(self, base: str | None, progress: Progress) -> tuple[str, str]:
        """The base image's name for FROM, and an identifier of its content that is the same on every machine."""
        if base is None and self._engine.find_image(BOOTSTRAPPED):
            return BOOTSTRAPPED, BOOTSTRAPPED
        base = base or DEFAULT_BASE
        found = self._engine.find_image(base)
        if base.startswith(f"{BOOTSTRAPPED_REPOSITORY}:"):
            if found is None:
                raise MachineError(f"the base image {base} is missing. `pipeline setup --bootstrap` makes it.")
            return base, base
        if found is None:
            progress.log(f"pulling {base}")
            advice = "`pipeline setup --bootstrap` makes a Debian base without a registry."
            try:
                progress.retrying(lambda: self.pull(base, progress))
            except MachineError as error:
                raise MachineError(f"{error}\n{advice}" if base == DEFAULT_BASE else str(error)) from None
            found = self._engine.find_image(base) or {}
        digests = sorted(d for d in found.get("RepoDigests") or () if not d.startswith("localhost/"))
        if self._engine.has_containerd_store:  # `docker tag` alone adds a digest there.
            digests = [digest for digest in digests if repository_of(digest) == repository_of(base)]
        return base, base if "sha256:" in base else next(iter(digests), found["Id"])

    def base_to_lock(self, recipe: Recipe, image: BuiltImage, progress: Progress) -> str:
        """A digest that no registry has would send other machines there in vain, so the base's id is taken."""
        if "@" not in image.base or image.base == recipe.base or is_published(self._engine, image.base, progress):
            return image.base
        progress.log(f"warning: no registry has {recipe.base or DEFAULT_BASE}, so it is locked by its local id")
        if (found := self._engine.find_image(image.base)) is None:
            raise MachineError(f"the base image {image.base} was removed while it was being locked")
        return str(found["Id"])

    def has_public_base(self, recipe: Recipe, image: BuiltImage) -> bool:
        if recipe.base is None or repository_of(image.base) in (BOOTSTRAPPED_REPOSITORY, repository_of(DEFAULT_BASE)):
            return True
        try:  # An empty login stands in place of the one that `docker login` stored.
            return "@" in image.base and bool(self._engine.api.inspect_distribution(image.base, auth_config={}))  # type: ignore[no-untyped-call]
        except (docker.errors.DockerException, OSError):
            return False

    def pull(self, name: str, progress: Progress) -> None:
        run_streaming(self._engine, lambda api: api.pull(name, stream=True, decode=True), f"pulling {name}", progress)

    def _build(
        self, recipe: Recipe, base: str, tag: str, network: HostNetwork, progress: Progress, refresh: bool
    ) -> None:
        from pipeline.runtimes.links import serve_files

        own = {name: Path(self._store.path(entry.value)) for name, entry in recipe.linked_files.items()}
        with self._store.temporary() as path, serve_files(network.linked_files() | own) as links:
            self._write_context(path, recipe, base, network)
            with path.open("rb") as context:

                def build(api: docker.APIClient) -> Iterator[dict[str, Any]]:
                    return api.build(
                        fileobj=context,
                        custom_context=True,
                        tag=tag,
                        rm=True,
                        forcerm=True,
                        nocache=refresh,
                        decode=True,
                        network_mode="host",
                        use_config_proxy=False,
                        buildargs={"ftp_proxy": _build_variables(recipe, network, links)},
                    )

                with claiming_layers(recipe, base, self._store, progress) as watched:
                    run_streaming(self._engine, build, "building the image", watched, WorkFailed)

    def _write_context(self, path: Path, recipe: Recipe, base: str, network: HostNetwork) -> None:
        # The builder's layer cache must miss when the packages would come from elsewhere.
        indexes = [without_credentials(url) for url in (recipe.index_url or "", *recipe.extra_index_urls)]
        origins = digest_of([package_sources(network), *indexes, recipe.linked_files])
        contents = {f"{SETS}/{name}/origins": origins.encode() for name in set_names(recipe)}
        contents[f"{OWN_FOLDER}/base/host-ca.pem"] = network.certificates
        contents[f"{OWN_FOLDER}/resolved"] = str(time.time()).encode()
        contents["Dockerfile"] = f"FROM {base}\n{recipe.dockerfile}".encode()
        with tarfile.open(path, "w") as archive:
            for name in sorted({*contents, *recipe.files}):
                member, entry = tarfile.TarInfo(name), recipe.files.get(name)
                data = contents.get(name) or (self._store.read(entry.value) if entry and entry.is_file else b"")
                member.size, member.mode = len(data), 0o755 if entry and entry.kind == "exec" else 0o644
                if entry and entry.kind == "link":
                    member.type, member.linkname = tarfile.SYMTYPE, entry.value
                archive.addfile(member, io.BytesIO(data))

    def describe(self, tag: str, found: dict[str, Any], base: str) -> BuiltImage:
        """`found` is the image's data from `docker inspect`."""
        image, digests = found["Id"], tuple(found.get("RepoDigests") or ())
        cache_file = self._store.folder / "images" / f"{image.removeprefix('sha256:')}.json"
        try:
            inventory = msgspec.json.decode(cache_file.read_bytes(), type=Inventory)
        except (OSError, msgspec.DecodeError):
            inventory = msgspec.json.decode(self.read(image, f"{IMAGE_FOLDER}/inventory.json"), type=Inventory)
            if _REFRESHES in (found["Config"].get("Labels") or ()):
                inventory.resolved = float(self.read(image, f"{IMAGE_FOLDER}/resolved") or 0)
            self._store.write(cache_file, msgspec.json.encode(inventory))
        return BuiltImage(tag=tag, id=image, base=base, digests=digests, **msgspec.structs.asdict(inventory))

    def read(self, image: str, path: str) -> bytes:
        """A file of an image, or nothing if it has none. It uses a container that is created but never started."""
        api = self._engine.api
        with self._engine.translating_errors("reading the image"):
            container = api.create_container(image, ["true"], labels=self._labels, use_config_proxy=False)
            try:
                chunks, status = api.get_archive(container, path)
                if target := (status or {}).get("linkTarget"):
                    chunks, _ = api.get_archive(container, path := target)
                with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                    file = archive.extractfile(os.path.basename(path))
                    return file.read() if file else b""
            except docker.errors.NotFound:
                return b""
            finally:
                api.remove_container(container, force=True, v=True)


def repository_of(image: str) -> str:
    """Without its tag and digest, and as short as Docker writes it."""
    return re.sub(r":[^/]*$", "", image.partition("@")[0]).removeprefix("docker.io/").removeprefix("library/")


def _build_variables(recipe: Recipe, network: HostNetwork, links: str | None) -> str:
    """The variables for every RUN line, as a base64 script that images/base/shell decodes."""
    variables = network.proxies | pip_variables(network, recipe, [links] if links else [])
    known = network.proxies.get("no_proxy") or network.proxies.get("NO_PROXY")
    if links and network.proxies and known != "*":  # "*" counts only where it stands alone.
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [known, "localhost"])))
    if network.certificates:
        variables |= dict.fromkeys(CA_VARIABLES, f"{IMAGE_FOLDER}/host-ca.pem")
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return base64.b64encode(script.encode()).decode()
