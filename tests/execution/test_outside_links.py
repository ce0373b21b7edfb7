"""Without a container, a symbolic link could give a build any file of the machine."""

import pytest

from tests.support.projects import commit, write

CONFIG = """
sources.up.url = "../up"
[steps.build]
mounts.data = "../data"
run = 'cat link $PIPELINE_SOURCE_UP/link >$PIPELINE_OUT/wheel || true'
"""


@pytest.mark.parametrize("where", ["project", "up"])
@pytest.mark.parametrize("target", ["{}/outside/key", "{}/outside", "../" * 30 + "{}/outside/key"])
def test_a_link_out_of_the_workspace_is_refused(run, offline, tmp_path, where, target):
    write(tmp_path, {"outside/key": "private", "data/file": "", "up/file": ""})
    offline.configure(CONFIG)
    (tmp_path / where / "link").symlink_to(target.format(tmp_path))
    commit(tmp_path / "up"), commit(offline.root)
    step = run(offline, "build-cpu")["build"]
    assert step.exit_code == 2
    assert f"link leads to {tmp_path}/outside" in step.reason


def test_a_link_to_an_input_or_to_nothing_is_no_obstacle(run, offline, tmp_path):
    commit(tmp_path / "up", {"file": "upstream"})
    write(tmp_path, {"data/file": ""})
    offline.configure(CONFIG)
    links = {"link": "../sources/up/file", "data": tmp_path / "data", "gone": tmp_path / "gone", "null": "/dev/null"}
    for name, target in (links | {"loop": "loop"}).items():
        (offline.root / name).symlink_to(target)
    assert run(offline, "build-cpu")["build"].status == "passed"
    assert (offline.out("build") / "wheel").read_text() == "upstream"
