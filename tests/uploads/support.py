"""Uploading ready files, with no run around it."""

import hashlib
from types import SimpleNamespace

import msgspec

from pipeline.common.progress import Progress
from pipeline.steps.publish.destinations import upload
from pipeline.steps.publish.distributions import describe
from pipeline.steps.publish.settings import PublishStep
from pipeline.storage.remote.stores import open_store


def described(path):
    return describe(path.name, str(path), hashlib.sha256(path.read_bytes()).hexdigest())


def publish(settings, *paths, despite=(), checkout=None):
    """`settings` are the step's keys, in TOML. The files are in one folder. Returns the summary."""
    release = SimpleNamespace(name="publish", env={}, despite=despite, checkout=checkout, progress=Progress(print))
    step = msgspec.toml.decode(settings, type=PublishStep)
    return upload(step, release, list(map(described, paths)), paths[0].parent)


def stored(url):
    store = open_store(url, writable=True)
    names = [each["path"] for each in store.list().collect() if not each["path"].startswith(".")]
    return {name: bytes(store.get(name).bytes()) for name in names}
