"""One image's use of the remote cache. Whatever goes wrong there is a warning, and the image is built as usual.

The remote's image wins over one that this machine built, since only its packages give the keys of the remote's results.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from pipeline.common.machine import architecture
from pipeline.execution.caching.remote_cache import only_warning
from pipeline.execution.recording.privacy import Privacy
from pipeline.execution.state import Run, RunningTask
from pipeline.imaging.recipe import package_sources, recipe_digest
from pipeline.model.record import BuiltImage
from pipeline.model.shared_image import SharedImage
from pipeline.model.trees import digest_of
from pipeline.storage.locks import locked
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.images import NotPushed, RemoteImages


class ImageRemote:
    def __init__(self, run: Run, bucket: Bucket, task: RunningTask, key: str) -> None:
        self._run, self._task, self._key, self._pushes = run, task, key, bucket.writable
        self._recipe = recipe = run.plan.images[key]
        self._runtime = run.runtime(key)
        self._remote = RemoteImages(bucket, run.store, task.progress)
        self._only_warning = partial(only_warning, task, bucket.url, "the image")
        # The base's content is left out, since an empty engine cannot tell it. With a lock, any index gives the same.
        sources = None if recipe.locked_packages else package_sources(run.network)
        self._name = f"{recipe.device}-{digest_of([recipe_digest(recipe), architecture(), sources])[:32]}"
        self._last_used = run.store.folder / "images" / f"shared-{digest_of([bucket.url, self._name])[:32]}.json"

    def image(self, find_or_build: Callable[[], tuple[BuiltImage, bool]]) -> tuple[BuiltImage, bool]:
        """The image, and whether it had to be built."""
        run, task, shared = self._run, self._task, None
        waiting = partial(task.log, "waiting for another run that needs the same image")
        with locked(run.store.lock_path(self._name), run.cancelled, waiting):
            with self._only_warning():
                if (shared := self._remote.find(self._name)) is None:
                    task.log("the remote cache has no image with this Dockerfile, these files and these indexes")
            taken = self._take(shared) if shared else self._take_last_used()
            image, built = (taken, False) if taken else find_or_build()
            if self._pushes:
                with self._only_warning():
                    if self._remote.lacking_layers(shared.layers if shared else []) or not (taken and shared):
                        self._push(image)
        return image, built

    def _take(self, shared: SharedImage) -> BuiltImage | None:
        if not self._fits(shared):
            return None
        progress = self._task.progress
        if not (image := self._runtime.find_shared_image(self._recipe, shared, progress)):
            with self._only_warning():
                fetch = partial(self._remote.fetch_archive, shared)
                image = self._runtime.load_shared_image(self._recipe, shared, fetch, progress)
                self._task.record.remote = "fetched"
        if image:
            self._remember(shared)
        return image

    def _take_last_used(self) -> BuiltImage | None:
        """So that a laptop keeps its image, and with it its results, while the remote is out of reach."""
        with suppress(OSError, msgspec.DecodeError):
            if self._fits(shared := msgspec.json.decode(self._last_used.read_bytes(), type=SharedImage)):
                return self._runtime.find_shared_image(self._recipe, shared, self._task.progress)
        return None

    def _remember(self, shared: SharedImage) -> None:
        self._run.store.write(self._last_used, msgspec.json.encode(shared))

    def _fits(self, shared: SharedImage) -> bool:
        runtime, recipe, log = self._runtime, self._recipe, self._task.log
        if runtime.is_outdated(recipe, shared.resolved):
            log("the remote cache's image is older than `refresh`")
            return False
        # A run that pushes looks for the base itself, or else nobody would notice that its tag has moved.
        if (base := runtime.named_base(recipe, self._task.progress, pull=self._pushes)) not in (None, shared.base):
            log(f"the remote cache's image is built on {shared.base}, and {recipe.base} is {base} here")
            return False
        return True

    def _push(self, image: BuiltImage) -> None:
        run, task = self._run, self._task
        try:
            if self._recipe.remote_images != "all" and (why := Privacy(run).of_image(self._key, image)):
                raise NotPushed(f'{why}. If every reader may have it, set `remote-images = "all"` under [cache].')
            with run.store.temporary() as archive:
                self._runtime.save_image(image, archive, task.progress)
                self._remember(self._remote.push_archive(self._name, archive, image, run.outgoing))
            task.record.remote = "pushed"
        except NotPushed as reason:
            task.log(f"warning: the image is not pushed to the remote cache: {reason}")
            task.record.findings.summary = "not pushed to the remote cache"
