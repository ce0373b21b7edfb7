import io
import random
from collections import deque

import pytest

from pipeline.common.disk import DiskFull
from pipeline.common.errors import WorkFailed
from pipeline.common.progress import Progress
from pipeline.runtimes.daemon import Daemon
from pipeline.runtimes.debian import BOOTSTRAPPED
from pipeline.runtimes.docker import streams
from pipeline.runtimes.docker.engine import Engine
from pipeline.sources.mirrors import Mirror
from pipeline.storage.store import Store
from tests.support.disks import small_disk
from tests.support.projects import Project, commit

WORDS = "No space left on device"


def test_a_step_that_only_says_so_has_failed_like_any_other(project):
    ran = project.configure(f'[steps.a]\nrun = "echo {WORDS}; exit 1"').run("a-cpu", expect=1)
    assert (ran.folder / "repro.tar.gz").exists()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"The command '/bin/sh -c echo {WORDS}; false' returned a non-zero code: 1", 1),
        ("write /var/lib/docker/tmp/layer: no space left on device", 3),
    ],
)
def test_an_image_build_believes_the_engine_and_not_the_log(message, expected):
    failure = streams._failure(message, deque([f"cp: {WORDS}"]), WorkFailed, None)
    assert failure.exit_code == expected


@pytest.mark.slow
@pytest.mark.parametrize("full", ["project", "cache"])
def test_a_full_disk_exits_3(engine, tmp_path, nothing_is_left, full):
    with small_disk(tmp_path / full) as remount:
        project = Project(tmp_path / "project", tmp_path / "cache")
        commit(project.configure('[steps.build]\nrun = "head -c 20000000 /dev/zero > $PIPELINE_OUT/big"').root)
        assert WORDS in project.run("build-cpu", expect=3).output
        nothing_is_left(project)
        remount("size=100m")
        assert project.run("build-cpu").statuses["build-cpu"] == "passed"
        assert (project.out("build") / "big").stat().st_size == 20000000


FILLING = {
    "its log": "(yes abc || true) | head -c 40M; sleep 600",
    "silently": "head -c 40M /dev/zero > big 2>/dev/null || exit 1",
    "and cleans up": "head -c 40M /dev/zero > big 2>/dev/null || { sleep 2; rm big; exit 1; }",
    "with inodes": "for n in $(seq 3000); do touch $n 2>/dev/null; done",
}


@pytest.mark.slow
@pytest.mark.parametrize("how", FILLING)
def test_a_step_fills_the_disk(engine, tmp_path, nothing_is_left, how):
    with small_disk(tmp_path / "project", "size=30m,nr_inodes=2000"):
        project = Project(tmp_path / "project", tmp_path / "cache")
        commit(project.configure(f'[steps.fill]\nrun = "{FILLING[how]}"\n[steps.next]\nrun = "true"').root)
        failed = project.run("fill-cpu", expect=3)
        assert "is full" in failed.step("fill-cpu")["reason"]
        nothing_is_left(project)
        project.run("next-cpu")


@pytest.mark.slow
def test_a_fetch_fills_the_disk(tmp_path):
    commit(tmp_path / "up", {"big": random.Random(0).randbytes(3 << 20)})
    with small_disk(tmp_path / "cache", "size=2m"), pytest.raises(DiskFull):
        Mirror(str(tmp_path / "up"), Store(tmp_path / "cache"), Progress()).fetch("main")


@pytest.mark.slow
def test_an_image_build_fills_the_engines_disk(api, tmp_path):
    def build(script):
        dockerfile = io.BytesIO(f"FROM {BOOTSTRAPPED}\nRUN {script}".encode())

        def start(client):
            return client.build(fileobj=dockerfile, decode=True, forcerm=True, network_mode="host")

        streams.run_streaming(engine, start, "building", Progress(), WorkFailed)

    with small_disk(tmp_path / "engine", f"size={3 * api.inspect_image(BOOTSTRAPPED)['Size']}"):
        (daemon := Daemon(tmp_path / "engine")).start()
        try:
            engine = Engine(daemon.host)
            list(engine.api.load_image(api.get_image(BOOTSTRAPPED)))
            assert engine.info["DockerRootDir"].startswith(str(tmp_path))
            with pytest.raises(WorkFailed):
                build(f"echo {WORDS}; false")
            with pytest.raises(DiskFull):
                build("cat /dev/zero > /big 2>/dev/null; sleep 2; rm /big; false")
        finally:
            daemon.stop()
