"""Images in the remote cache, layer by layer. They go in and come out as `docker save` archives, with no engine.

images/NAME     an image's configuration, which names its layers by their hashes
layers/SHA256   one layer's tar file, in zstd. All images that have the layer share it
"""

import gzip
import hashlib
import io
import os
import sys
import tarfile
from pathlib import Path
from typing import IO, cast

import msgspec

from pipeline.common.compression import zstd
from pipeline.common.progress import Progress
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.storage.locks import locked
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.packing import Damaged, fetch_value, push_value
from pipeline.storage.store import Store

_CHUNK = 1 << 20


class NotPushed(Exception):
    """The message says why the image stays on this machine."""


class _Manifest(msgspec.Struct, rename="pascal"):
    """An archive's manifest.json has one for each image."""

    config: str
    layers: list[str]
    repo_tags: list[str] | None = None


class RemoteImages:
    """Every method may raise `RemoteFailed`, and those that fetch may raise `Damaged`."""

    def __init__(self, bucket: Bucket, store: Store, progress: Progress) -> None:
        self._bucket, self._store, self._progress = bucket, store, progress
        self._damaged: set[str] = set()
        """The layers that arrived damaged. A push writes them again."""

    def find(self, name: str) -> SharedImage | None:
        return fetch_value(self._bucket, f"images/{name}", SharedImage, self._store, self._progress.cancelled)

    def lacking_layers(self, layers: list[str]) -> set[str]:
        present = self._bucket.existing([f"layers/{layer}" for layer in {*layers}], self._progress.cancelled)
        return {layer for layer in layers if f"layers/{layer}" not in present or layer in self._damaged}

    def fetch_archive(self, image: SharedImage, tag: str, path: Path) -> None:
        """Write the image as an archive. Only the layers that this machine's cache lacks are downloaded."""
        layers = dict(zip(image.layers, image.sizes, strict=True))
        config = f"{hashlib.sha256(image.config).hexdigest()}.json"
        manifest = _Manifest(config, [f"{layer}.tar" for layer in image.layers], [tag])
        with locked(self._store.lock_path("fetching-layers"), self._progress.cancelled), path.open("xb") as archive:
            kept = {layer for layer in layers if self._kept(layer).exists()}
            self._download(layers.keys() - kept)
            for name, data in ((config, image.config), ("manifest.json", msgspec.json.encode([manifest]))):
                _add_member(archive, name, len(data), io.BytesIO(data), self._progress)
            for layer, size in layers.items():
                added = self._add_layer(archive, layer, size)
                if not added and layer in kept:  # The damage may be only in this machine's copy.
                    self._download({layer})
                    added = self._add_layer(archive, layer, size)
                if not added:
                    self._damaged.add(layer)
            archive.write(bytes(2 * tarfile.BLOCKSIZE))
        if damaged := self._damaged & layers.keys():
            raise Damaged(f"its layer {min(damaged)[:12]} has the wrong hash")

    def _kept(self, layer: str) -> Path:
        return self._store.folder / "layers" / layer

    def _download(self, layers: set[str]) -> None:
        if expired := self.lacking_layers(list(layers)):
            raise Damaged(f"its layer {min(expired)[:12]} is missing")
        self._progress.log(f"layers to fetch from the remote cache: {len(layers)}")
        (self._store.folder / "layers").mkdir(exist_ok=True)
        with self._store.temporary() as arrivals:
            arrivals.mkdir()
            targets = {f"layers/{layer}": arrivals / layer for layer in layers}
            for name in self._bucket.download(targets, self._progress.cancelled):
                targets[name].replace(self._kept(targets[name].name))
                self._store.grew = True

    def _add_layer(self, archive: IO[bytes], layer: str, size: int) -> bool:
        """If the layer is not intact, it is dropped, and the archive stays as it was."""
        start = archive.tell()
        try:
            with zstd.ZstdFile(self._kept(layer)) as content:
                if _add_member(archive, f"{layer}.tar", size, cast(IO[bytes], content), self._progress) == layer:
                    os.utime(self._kept(layer))  # Marks it as recently used, for pruning.
                    return True
        except (zstd.ZstdError, EOFError, FileNotFoundError):
            pass
        self._kept(layer).unlink(missing_ok=True)
        archive.truncate(archive.seek(start))
        return False

    def push_archive(self, name: str, path: Path, built: BuiltImage, outgoing: Outgoing) -> SharedImage:
        """Nothing is written unless all of it may leave. The image goes last, so that its layers are there first."""
        cancelled = self._progress.cancelled
        with locked(self._store.lock_path("pushing-layers"), cancelled), self._store.temporary() as folder:
            folder.mkdir()
            try:
                image = self._unpack(path, folder, built, outgoing)
            except (tarfile.TarError, KeyError, ValueError, EOFError, zstd.ZstdError, msgspec.DecodeError) as error:
                raise NotPushed(f"the engine's archive of it cannot be read: {error!r}") from None
            files = {f"layers/{file.stem}": file for file in folder.glob("*.zst")}
            self._progress.log(f"layers to push to the remote cache: {len(files)} of {len(image.layers)}")
            self._bucket.upload(files, cancelled)
            push_value(self._bucket, f"images/{name}", image, self._store, cancelled)
        return image

    def _unpack(self, path: Path, folder: Path, built: BuiltImage, outgoing: Outgoing) -> SharedImage:
        """Leaves LAYER.zst in the folder for each layer that the remote lacks."""
        with tarfile.open(path) as archive:
            [manifest] = msgspec.json.decode(_member(archive, "manifest.json").read(), type=list[_Manifest])
            (folder / "config").write_bytes(config := _member(archive, manifest.config).read())
            if outgoing.holds_secret(folder / "config") or outgoing.names_secret(built.base):
                raise NotPushed("a secret is in its configuration")
            layers, sizes = SharedImage.layers_in(config), []
            lacking = self.lacking_layers(layers)
            for number, (layer, member) in enumerate(zip(layers, manifest.layers, strict=True), 1):
                with (plain := folder / "layer").open("wb") as file:
                    if _copy(_decompressed(_member(archive, member)), file, self._progress) != layer:
                        raise ValueError(f"layer {number} has the wrong hash")
                    sizes.append(file.tell())
                if layer in lacking:
                    if outgoing.holds_secret(plain):
                        raise NotPushed(f"a secret is in its layer {number} of {len(layers)}")
                    with plain.open("rb") as file, zstd.ZstdFile(folder / f"{layer}.zst", "w") as packed:
                        _copy(file, cast(IO[bytes], packed), self._progress)
        return SharedImage(config=config, sizes=tuple(sizes), base=built.base, resolved=built.resolved)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if (file := archive.extractfile(name)) is None:
        raise KeyError(name)
    return file


def _decompressed(layer: IO[bytes]) -> IO[bytes]:
    """The containerd image store saves layers compressed. An image names them by their uncompressed content."""
    start = layer.read(4)
    layer.seek(0)
    if start == b"\x28\xb5\x2f\xfd":
        return cast(IO[bytes], zstd.ZstdFile(layer))
    return cast(IO[bytes], gzip.GzipFile(fileobj=layer)) if start.startswith(b"\x1f\x8b") else layer


def _add_member(archive: IO[bytes], name: str, size: int, content: IO[bytes], progress: Progress) -> str | None:
    """Returns the content's SHA-256, or None if it has another size."""
    (header := tarfile.TarInfo(name)).size = size
    archive.write(header.tobuf())
    end = archive.tell() + size
    digest = _copy(content, archive, progress, size)
    if archive.tell() != end:
        return None
    archive.write(bytes(-size % tarfile.BLOCKSIZE))
    return digest


def _copy(source: IO[bytes], target: IO[bytes], progress: Progress, most: int = sys.maxsize) -> str:
    """Returns the SHA-256 of what was copied."""
    digest = hashlib.sha256()
    while chunk := source.read(min(_CHUNK, most)):
        progress.check()
        digest.update(chunk)
        most -= target.write(chunk)
    return digest.hexdigest()
