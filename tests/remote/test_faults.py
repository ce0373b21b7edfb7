"""A remote that is down, slow, full or damaged costs a warning, and never a failure or a wrong result."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from pipeline.common.compression import zstd
from pipeline.model.trees import Entry
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.cache import RemoteCache
from pipeline.storage.remote.packing import Damaged, pack, unpack
from pipeline.storage.results import Result
from pipeline.storage.store import Store
from tests.remote.support import CONFIG, FILES, logs, outcomes
from tests.support.disks import small_disk
from tests.support.projects import wait_for
from tests.support.s3 import Link, free_port, s3_server, variables

IMPATIENT = "[cache]\nremote-timeout = 0.3\n"


def assert_built_despite(team, project, warning, env=None, **flags):
    steps = team.run(project, env, **flags)
    assert (steps["build"].status, steps["build"].remote, steps["use"].succeeded) == ("passed", "failed", True)
    assert (project.out("use") / "twice").read_bytes() == (project.root / "value").read_bytes() * 2
    assert logs(project).count("warning:") == 1
    assert warning in logs(project)


def noise(size):
    return {"value": random.Random(0).randbytes(size)}


def test_a_remote_that_is_down(team):
    ci, laptop = team.start(CONFIG, FILES)
    assert_built_despite(team, ci, "could not read the remote cache", variables(free_port()), push_cache=True)
    assert_built_despite(team, laptop, "NoSuchBucket", {"PIPELINE_REMOTE_CACHE": "s3://absent/x"})


@pytest.mark.slow
@pytest.mark.parametrize(("after", "pause"), [(0, 3600), (20_000, 3600), (20_000, 0.01)], ids=["mute", "stall", "drip"])
def test_a_slow_remote(team, s3, after, pause):
    """To wait for the whole result would take three hours or more."""
    ci, laptop = team.start(CONFIG, noise(1 << 20))
    team.run(ci, push_cache=True)
    with Link(s3.port, down=after, pause=pause) as link:
        assert_built_despite(team, laptop.configure(IMPATIENT + CONFIG), "silent for 0.3 s", variables(link.port))


def test_a_full_shared_folder(team):
    ci, laptop = team.start(CONFIG, noise(1 << 20))
    with small_disk(shared := team.folder / "shared", "size=64k"):
        team.env["PIPELINE_REMOTE_CACHE"] = shared.as_uri()
        assert_built_despite(team, ci, "No space left", push_cache=True)
        assert outcomes(team.run(laptop))["build"] == ("passed", None)


@pytest.mark.slow
def test_a_full_s3_server(team):
    ci, laptop = team.start(CONFIG, noise(6 << 20))
    with small_disk(disk := team.folder / "disk", "size=4m"), s3_server(disk) as full:
        team.env |= variables(full.port)
        assert_built_despite(team, ci, "could not write the remote cache", push_cache=True)
        assert outcomes(team.run(laptop))["build"] == ("passed", None)


DAMAGE = {
    "cut short": lambda data, other: data[: len(data) // 2],
    "emptied": lambda data, other: b"",
    "other content": lambda data, other: zstd.compress(zstd.decompress(data)[:-1] + b"2"),
    "another result": lambda data, other: other,
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_result_is_built_and_pushed_again(team, damage):
    ci, laptop = team.start(CONFIG, FILES)
    steps = team.run(ci, push_cache=True)
    name, other = (f"results/{steps[step].key}" for step in ("build", "use"))
    intact = team.read(name)
    team.objects.put(name, DAMAGE[damage](intact, team.read(other)), use_multipart=False)
    assert_built_despite(team, laptop, "is damaged, and is not used")
    team.run(laptop, push_cache=True, no_cache=True)
    assert team.read(name) == intact


def test_no_damage_to_an_object_gives_another_result(tmp_path):
    store, file, chance = Store(tmp_path / "cache"), tmp_path / "object", random.Random(1)
    result = Result(files={name: Entry("file", store.add_bytes(name.encode() * 30)) for name in "ab"})
    pack(file, "name", result, result.blobs(), store)
    packed, refused = file.read_bytes(), 0
    for number in range(300):
        data = bytearray(zstd.decompress(packed) if number % 2 else packed)
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        file.write_bytes(zstd.compress(data) if number % 2 else data)
        try:
            assert unpack(file, "name", Result, other := Store(tmp_path / str(number))) == result
            assert other.read(result.files["b"].value) == b"b" * 30
        except Damaged:
            refused += 1
    assert refused > 200


def test_a_result_cannot_write_outside_its_folder(team):
    ci, laptop = team.start(CONFIG, FILES)
    name, store = f"results/{team.run(ci, push_cache=True)['build'].key}", Store(ci.cache)
    result = Result(files={"../escaped": Entry("file", store.add_bytes(b"1"))})
    pack(file := team.folder / "object", name, result, result.blobs(), store)
    team.objects.put(name, file)
    assert_built_despite(team, laptop, "its files are not as listed")
    assert not list(laptop.root.rglob("escaped"))


@pytest.mark.parametrize("kind", ["s3", "folder"])
def test_two_writers_of_one_key_leave_one_whole_result(team, monkeypatch, kind):
    """The results are large enough to be uploaded in parts. A third machine reads all the while."""
    for name, value in team.env.items():
        monkeypatch.setenv(name, value)
    url = team.env["PIPELINE_REMOTE_CACHE"] if kind == "s3" else (team.folder / "shared").as_uri()
    stores = [Store(team.folder / str(number)) for number in range(3)]
    *writers, reader = (RemoteCache(Bucket(url, 120, writable=True), store, Event()) for store in stores)
    results = [
        Result(files={"file": Entry("file", stores[n].add_bytes(random.Random(n).randbytes(9 << 20)))}) for n in (0, 1)
    ]
    with ThreadPoolExecutor() as pool:
        pushes = [pool.submit(writers[n].push_result, "step", "key", results[n], {}) for n in (0, 1)]
        while not all(push.done() for push in pushes):
            assert reader.fetch_result("key") in (None, *results)
    assert [push.exception() for push in pushes] == [None, None]
    assert reader.fetch_result("key") in results


@pytest.mark.slow
@pytest.mark.parametrize("sent", [1 << 20, 18 << 20])
def test_a_killed_writer_leaves_nothing_that_is_read(team, s3, sent):
    ci, laptop = team.start(CONFIG, noise(20 << 20))
    arguments = ("run", "build-cpu", "--runtime=host")
    with Link(s3.port, up=sent) as link, ci.start(*arguments, "--push-cache", env=variables(link.port)) as writer:
        wait_for(link.throttled.is_set, writer)
        writer.kill()
    assert not team.names()
    assert ci.run(*arguments[1:], "--push-cache").step("build-cpu")["remote"] == "pushed"
    assert laptop.run(*arguments[1:]).step("build-cpu")["remote"] == "fetched"
    assert (laptop.out("build") / "value").read_bytes() == (laptop.root / "value").read_bytes()


@pytest.mark.slow
def test_the_command_ends_while_a_request_still_hangs(team, s3):
    _, laptop = team.start(IMPATIENT + CONFIG, FILES)
    with Link(s3.port, down=0) as link:
        output = laptop.run("ci-cpu", "--runtime=host", env=variables(link.port)).output
    assert "warning: could not read the remote cache" in output
    assert "remote cache failed" in output
