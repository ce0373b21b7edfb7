"""When a run takes the remote's image, builds its own, or pushes it. A stand-in takes the place of the engine."""

import hashlib
import json
import sys
import time

import pytest

from pipeline.model.record import BuiltImage
from pipeline.runtimes.host import HostRuntime
from tests.remote.support import logs
from tests.remote.test_images import tar

CONFIG = '[steps.build]\nrun = "true"\n[image]\nbase = "own:latest"\nrefresh = "1h"\n'


class Engine:
    """It never has an image. Each that it builds has one layer, and the number of the build as its version."""

    def __init__(self, monkeypatch):
        self.builds, self.base, self.age, self.is_public = 0, "own@1", 0, True
        methods = {"image": self.build, "save_image": self.save, "load_shared_image": self.load}
        methods |= {"named_base": lambda *_, **__: self.base, "has_public_base": lambda *_: self.is_public}
        for name, method in (methods | {"find_shared_image": lambda *_: None}).items():
            monkeypatch.setattr(HostRuntime, name, staticmethod(method))
        monkeypatch.setattr(HostRuntime, "SHARES_IMAGES", True)

    def build(self, *_, **__):
        self.builds += 1
        return self.described(self.builds, self.base, time.time() - self.age), True

    def described(self, number, base, resolved):
        return BuiltImage(tag=str(number), id=sys.prefix, base=base, packages={"a": str(number)}, resolved=resolved)

    def save(self, image, archive, progress):
        layer = tar({"number": image.tag.encode()})
        config = {"number": image.tag, "rootfs": {"diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}}
        manifest = b'[{"Config": "config", "Layers": ["layer"]}]'
        archive.write_bytes(tar({"manifest.json": manifest, "config": json.dumps(config).encode(), "layer": layer}))

    def load(self, recipe, shared, fetch, progress):
        return self.described(json.loads(shared.config)["number"], shared.base, shared.resolved)


@pytest.fixture
def stand_in(team, monkeypatch):
    return Engine(monkeypatch)


def image(team, project, **flags):
    step = team.run(project, **flags)["image"]
    return step.image, step.remote


def test_one_on_another_base_or_older_than_refresh_is_not_taken_and_only_a_pusher_replaces_it(team, stand_in):
    ci, laptop = team.start(CONFIG)
    assert image(team, ci, push_cache=True) == ("1", "pushed")
    assert image(team, laptop) == ("1", "fetched")
    stand_in.base, stand_in.age = "own@2", 4000
    assert image(team, laptop) == ("2", None)
    assert image(team, ci, push_cache=True) == ("3", "pushed")
    stand_in.age = 0
    assert image(team, laptop) == ("4", None)
    assert "older than `refresh`" in logs(laptop)
    assert image(team, ci, push_cache=True) == ("5", "pushed")
    stand_in.base = None
    assert image(team, laptop) == ("5", "fetched")


@pytest.mark.parametrize("private", ["base", "index"])
def test_one_that_needed_a_login_is_pushed_only_on_request(team, stand_in, private):
    stand_in.is_public = private != "base"
    env = {"PIP_INDEX_URL": "http://me:made-up-Kd7LpR2s@127.0.0.1:9/simple"} if private == "index" else {}
    ci, _ = team.start(CONFIG)
    assert image(team, ci, push_cache=True, env=env) == ("1", None)
    assert team.names("images") + team.names("layers") == []
    ci.configure(f'{CONFIG}[cache]\nremote-images = "all"')
    assert image(team, ci, push_cache=True, env=env) == ("2", "pushed")
    assert image(team, ci.configure(f'{CONFIG}[cache]\nremote-images = "none"'), env=env) == ("3", None)
