"""Keeps builds that run at the same time from each making, and storing, the layers that they have in common."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pipeline.common.progress import Progress
from pipeline.imaging.dockerfile import copied, instructions
from pipeline.model.plan import Recipe
from pipeline.model.trees import digest_of
from pipeline.storage.locks import locked
from pipeline.storage.store import Store


@contextmanager
def claiming_layers(recipe: Recipe, base: str, store: Store, progress: Progress) -> Iterator[Progress]:
    """Waits until no other build is making one of the recipe's layers. The builder's cache then has it.

    The build must log to the Progress that this yields, which frees each layer when the build is past it.
    """
    held: dict[int, ExitStack] = {}

    def free(before: float = float("inf")) -> None:
        for number in [number for number in held if number < before]:
            held.pop(number).close()

    def log(text: str) -> None:
        if step := re.match(r"Step (\d+)/\d+", text, re.IGNORECASE):
            free(int(step[1]))
        progress.log(text)

    def wait() -> None:
        free()  # The build that we wait for has made the earlier layers.
        progress.log("waiting for another build that makes the same layer")

    try:
        for number, key in _layer_keys(recipe, base):
            lock = ExitStack()
            lock.enter_context(locked(store.lock_path(f"layer-{key[:20]}"), progress.cancelled, wait))
            held[number] = lock
        yield replace(progress, log=log)
    finally:
        free()


def _layer_keys(recipe: Recipe, base: str) -> Iterator[tuple[int, str]]:
    """For each RUN: its number, counting FROM as 1, and a hash that builds share if they share that layer."""
    key = base
    for number, (_, text) in enumerate(instructions(recipe.dockerfile), 2):
        sources = tuple(copied(text))
        key = digest_of([key, text, {path: e for path, e in recipe.files.items() if path.startswith(sources)}])
        if text.startswith("RUN "):
            yield number, key
