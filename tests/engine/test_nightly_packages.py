"""`pre` and `refresh` under [image]."""

import time

import pytest

from pipeline.model.flags import Flags
from pipeline.planning import lockfile
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.support.inprocess import call
from tests.support.packages import make_wheel
from tests.support.servers import serving


def recipes(project, config):
    return plan_project(
        load(project.configure(config).root), ["image-cpu"], Flags(), Store(project.cache), print
    ).images


def test_a_target_can_turn_pre_off_and_a_lock_wins_over_refresh(offline):
    plain = recipes(offline, image := '[image]\npip = ["a"]\n')["cpu"]
    assert recipes(offline, f"{image}pre = true")["cpu"].files != plain.files
    assert recipes(offline, f"{image}pre = true\n[targets.cpu]\nimage.pre = false")["cpu"] == plain
    assert recipes(offline, f'{image}refresh = "1.5d"')["cpu"].refresh == 36 * 3600
    entry = lockfile.LockedImage(plain.asked, "base", {"project": ("a==1",)}, {})
    offline.write({lockfile.NAME: lockfile.encode(lockfile.Lock(images={"cpu": entry}))})
    locked = recipes(offline, f'{image}refresh = "1d"')["cpu"]
    assert (locked.refresh, locked) == (None, recipes(offline, image)["cpu"])


@pytest.mark.parametrize("value", ['"daily"', '"1"', '"0d"', "true"])
def test_a_bad_refresh_is_refused(offline, value):
    assert "image.refresh" in call(offline.configure(f"[image]\nrefresh = {value}"), "run", "image-cpu", expect=2)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["docker", "host"])
def test_an_old_image_gets_the_newest_nightly(project, tmp_path, runtime):
    def versions(refresh):
        step = '[steps.build]\nimage.pip = ["np-tool"]\nrun = "true"\n'
        image = f'[image]\npip = ["np-night"]\npre = true\nfind-links = ["{server.url}/"]\nrefresh = "{refresh}"\n'
        images = project.configure(step + image).run("build-cpu", "--runtime", runtime).record["images"]
        return {version for each in images.values() for name, version in each["packages"].items() if "night" in name}

    for name, version in (("np_tool", "1"), ("np_night", "1"), ("np_night", "2.dev1")):
        make_wheel(tmp_path / "wheels", name, version)
    with serving(tmp_path / "wheels") as server:
        assert versions("1d") == {"2.dev1"}
        make_wheel(tmp_path / "wheels", "np_night", "2.dev2")
        assert versions("1d") == {"2.dev1"}
        time.sleep(1)
        assert versions("1s") == {"2.dev2"}
