"""A static index in a real S3 server, and in a folder."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from urllib.parse import unquote

import pytest

from pipeline.common.errors import ConfigError, MachineError
from pipeline.steps.publish.bucket_index import BucketUpload
from pipeline.storage.remote.stores import open_store
from tests.support.packages import make_wheel
from tests.support.s3 import forbidding_what_is_missing, relay
from tests.support.stand_ins import answering
from tests.uploads.support import publish, stored


@pytest.fixture(params=["s3", "folder"])
def url(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else (tmp_path / "the site").as_uri()


def assert_lists(url, wheels):
    found = stored(url)
    assert {each["file"] for each in json.loads(found["manifest.json"])["files"]} == {each.name for each in wheels}
    for wheel in wheels:
        assert found[f"dist/{wheel.name}"] == wheel.read_bytes()
        assert f">{wheel.name}<" in found["simple/a/index.html"].decode()


@pytest.mark.slow
def test_releases_at_once_leave_an_index_with_all_from_which_pip_installs(url, tmp_path, monkeypatch):
    wheels = [make_wheel(tmp_path / "dist", "a", version) for version in ("1+cpu", "2+cpu", "3+cu130", "4")]
    together, send = Barrier(len(wheels), timeout=60), BucketUpload.send
    monkeypatch.setattr(BucketUpload, "send", lambda self: (together.wait(), send(self))[1])
    with ThreadPoolExecutor(len(wheels)) as pool:
        assert set(pool.map(lambda wheel: publish(f"url = '{url}'", wheel), wheels)) == {"1 uploaded"}
    assert_lists(url, wheels)

    def website(request):
        """As a bucket's website does: index.html for a folder, and the stored type."""
        name = unquote(request.path[1:]) + ("index.html" if request.path.endswith("/") else "")
        found = open_store(url, writable=False).get(name)
        headers = dict(found.attributes)
        return 200, bytes(found.bytes()), headers

    pip = [sys.executable, "-m", "pip", "--isolated", "install", "-q", "--disable-pip-version-check", "--no-cache-dir"]
    with answering(website) as site:
        for version, page, wanted in (("1+cpu", "simple/cpu", "a<2"), ("3+cu130", "simple", "a<4")):
            index = f"{url if url.startswith('file:') else site}/{page}"
            subprocess.run([*pip, "-i", index, "-t", tmp_path / version, wanted], check=True)
            assert version in (tmp_path / version / "a.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("releases", [2, 3])
@pytest.mark.parametrize("before", ["dist/", "manifest.json", "simple/a/", "simple/cpu/a/"])
def test_a_release_that_is_overtaken_drops_nothing(bucket, s3, tmp_path, monkeypatch, before, releases):
    """A whole other release happens just before one of its writes."""
    *earlier, slow, fast = (make_wheel(tmp_path / "dist", "a", f"{number}+cpu") for number in range(releases))
    waiting = [fast]

    def overtake(request, send):
        if request.command == "PUT" and before in request.path and waiting:
            publish(f"url = '{bucket}'", waiting.pop())
        return send()

    for wheel in earlier:
        publish(f"url = '{bucket}'", wheel)
    with relay(s3.port, overtake) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        publish(f"url = '{bucket}'", slow)
        assert_lists(bucket, [*earlier, slow, fast])
        assert stored(bucket)["simple/cpu/a/index.html"].count(b"<a ") == releases


@pytest.mark.slow
def test_an_upload_that_fails_at_any_write_links_to_nothing_missing_and_can_go_on(bucket, s3, tmp_path, monkeypatch):
    wheels, writes_left = [make_wheel(tmp_path / "dist", "a", version) for version in ("1", "1+cpu")], []

    def failing(request, send):
        if request.command == "PUT" and not (writes_left and writes_left.pop()):
            return 400, b"<Error><Message>Over quota</Message></Error>"
        return forbidding_what_is_missing(request, send)

    for count in range(9):
        with relay(s3.port, failing) as address, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", address)
            writes_left[:] = [True] * count
            with pytest.raises(MachineError, match="Over quota"):
                publish(f"url = '{bucket}/{count}'", *wheels)
        found = stored(f"{bucket}/{count}")
        assert "manifest.json" not in found or all(f"dist/{wheel.name}" in found for wheel in wheels)
        publish(f"url = '{bucket}/{count}'", *wheels)
        assert stored(f"{bucket}/{count}") == stored(f"{bucket}/0")
    assert_lists(f"{bucket}/0", wheels)


@pytest.mark.parametrize("lost", [None, "dist/a-1-py3-none-any.whl", "the index"])
def test_other_bytes_under_a_published_name_change_nothing(url, tmp_path, lost):
    publish(f"url = '{url}'", make_wheel(tmp_path / "first", "a", "1"))
    for name in stored(url):
        if name == lost or (lost == "the index" and not name.startswith("dist/")):
            open_store(url, writable=True).delete(name)
    before = stored(url)
    with pytest.raises(ConfigError, match="never replaced"):
        publish(f"url = '{url}'", make_wheel(tmp_path, "a", "1+cpu"), make_wheel(tmp_path, "a", "1", code="other = 1"))
    assert stored(url) == before


def test_of_two_releases_with_one_name_the_later_is_refused(url, tmp_path, monkeypatch):
    ours, theirs = (make_wheel(tmp_path / code, "a", "1", code=code) for code in "12")
    send = BucketUpload.send

    def late(self):
        monkeypatch.setattr(BucketUpload, "send", send)
        publish(f"url = '{url}'", theirs)
        send(self)

    monkeypatch.setattr(BucketUpload, "send", late)
    with pytest.raises(ConfigError, match="never replaced"):
        publish(f"url = '{url}'", ours)
    assert_lists(url, [theirs])


@pytest.mark.parametrize(
    ("name", "message"), [("simple/a/index.html", "would drop"), ("manifest.json", "cannot be read")]
)
def test_an_index_that_is_not_ours_is_left_alone(url, tmp_path, name, message):
    open_store(url, writable=True).put(name, b"theirs")
    with pytest.raises(ConfigError, match=message):
        publish(f"url = '{url}'", make_wheel(tmp_path, "a"))
    assert stored(url) == {name: b"theirs"}


def test_a_write_whose_answer_is_lost_is_made_again(bucket, s3, tmp_path, monkeypatch):
    losing = ["dist/", "manifest.json"]

    def lose(request, send):
        answer = send()
        if request.command == "PUT" and losing and losing[0] in request.path:
            raise ConnectionError(losing.pop(0))
        return answer

    with relay(s3.port, lose) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        publish(f"url = '{bucket}'", wheel := make_wheel(tmp_path, "a"))
        assert_lists(bucket, [wheel])
    assert not losing


def test_a_server_that_ignores_conditions_is_refused(bucket, s3, tmp_path, monkeypatch):
    def ignoring(request, send):
        return (200, b"", {"ETag": '"1"'}) if request.command == "PUT" else send()

    with relay(s3.port, ignoring) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        with pytest.raises(MachineError, match="ignores conditional writes"):
            publish(f"url = '{bucket}'", make_wheel(tmp_path, "a"))
