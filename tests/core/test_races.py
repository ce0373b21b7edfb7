"""What parallel steps and simultaneous runs do to the folders that they share."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.common.network import host_network
from pipeline.model.record import BuiltImage
from pipeline.replay import replayer
from pipeline.replay.clone import Clone
from pipeline.runtimes.base import Command, Mount
from pipeline.runtimes.host import HostRuntime
from pipeline.storage import run_folders
from pipeline.storage.files import real_folder
from pipeline.storage.store import Store
from tests.support.projects import write


def together(work, *arguments, threads=6):
    barrier = threading.Barrier(threads)

    def released():
        barrier.wait()
        return work(*arguments)

    with ThreadPoolExecutor(threads) as pool:
        return [future.result() for future in [pool.submit(released) for _ in range(threads)]]


@pytest.mark.parametrize("before", ["nothing", "file", "link"])
def test_several_make_one_folder(tmp_path, before):
    (outside := tmp_path / "outside").mkdir()
    for number in range(150):
        (root := tmp_path / str(number)).mkdir()
        if before != "nothing":
            (root / "a").touch() if before == "file" else (root / "a").symlink_to(outside)
        assert set(together(real_folder, root, "a/b/c")) == {root / "a/b/c"}
        assert (root / "a/b/c").is_dir()
        assert not list(outside.iterdir())


def test_simultaneous_runs_drop_the_oldest_records(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folders, "KEPT", 10)
    write(tmp_path / "runs", {f"2000{run:04}/logs/{log}": "" for run in range(60) for log in range(10)})
    made = together(run_folders.new_run_folder, tmp_path)
    assert all((folder / "logs").is_dir() for folder in made)
    assert len(list((tmp_path / "runs").glob("[0-9]*"))) == 10


def test_simultaneous_replays_drop_the_oldest_folders(tmp_path):
    def replay(root):
        with replayer._own_folder(Clone(root), str(threading.get_ident())) as folder:
            return folder.is_dir()

    for number in range(10):
        replays = tmp_path / str(number) / ".pipeline/replay"
        write(replays, {f"old-{old}/file": "" for old in range(40)})
        for old in replays.iterdir():
            os.utime(old, (0, 0))
        assert all(together(replay, tmp_path / str(number)))
        assert not list(replays.glob("old-*"))


def test_workers_on_the_host_share_their_mounts(tmp_path):
    write(tmp_path, {"data/file": "seen"})
    runtime = HostRuntime(Store(tmp_path / "cache"), host_network())

    def read(root):
        mounts = [Mount(tmp_path / "data", f"mounts/{number}") for number in range(20)]
        image = BuiltImage(id=sys.prefix, tag="host", base="")
        command = Command(argv=["cat", "mounts/19/file"], image=image, root=root, env={}, mounts=mounts)
        output = []
        runtime.run(command, output.append, lambda: False)
        return b"".join(output)

    for number in range(10):
        (root := tmp_path / str(number)).mkdir()
        assert set(together(read, root)) == {b"seen"}
