import hashlib
import io
import random
import sys
import tarfile
import zipfile

import pytest

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.progress import Progress
from pipeline.model.config.file import Download
from pipeline.sources.downloads import fetch
from tests.support.projects import write
from tests.support.servers import serving

DATA = random.Random(0).randbytes(1 << 20)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as server:
        yield server


def offer(server, data=DATA, **more):
    write(server.root, {"model.bin": data})
    return Download(**{"url": f"{server.url}/model.bin", "sha256": hashlib.sha256(data).hexdigest()} | more)


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, link in members.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            archive.addfile(member, io.BytesIO())
    return buffer.getvalue()


def zip_of(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


def test_a_broken_transfer_resumes_and_is_then_cached(server, store, monkeypatch):
    monkeypatch.setenv("PIPELINE_STALL_SECONDS", "1")
    server.faults = ["drop", "503", "stall"]
    path, cached = fetch(offer(server), store, Progress())
    assert (path.read_bytes(), cached) == (DATA, False)
    assert [part for _, part in server.requests] == [None, *[f"bytes={len(DATA) // 2}-"] * 3]
    assert fetch(offer(server), store, Progress()) == (path, True)
    assert len(server.requests) == 4


def test_a_partial_file_never_counts_as_whole(server, store):
    server.faults = ["drop"] * 4
    with pytest.raises(MachineError, match="cannot download"):
        fetch(offer(server), store, Progress())
    (partial,) = store.folder.glob("downloads/*/*")
    partial.write_bytes(b"garbage")
    assert fetch(offer(server), store, Progress())[0].read_bytes() == DATA


def test_a_wrong_checksum_and_a_missing_file_are_named_and_not_retried(server, store):
    with pytest.raises(ConfigError, match=hashlib.sha256(DATA).hexdigest()):
        fetch(offer(server, sha256="0" * 64), store, Progress())
    with pytest.raises(ConfigError, match="404"):
        fetch(offer(server, url=f"{server.url}/none"), store, Progress())
    assert len(server.requests) == 2
    assert not list(store.folder.glob("downloads/*/*"))


@pytest.mark.parametrize("archive", [tar_of({"m/weights": None}), zip_of("m/weights")], ids=["tar", "zip"])
def test_an_archive_is_unpacked_and_unpacked_again_when_damaged(server, store, archive):
    folder, _ = fetch(offer(server, archive, unpack=True), store, Progress())
    (folder / "m/weights").unlink()
    assert fetch(offer(server, archive, unpack=True), store, Progress()) == (folder, False)
    assert (folder / "m/weights").is_file()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "archive",
    [tar_of({"../escaped": None}), tar_of({"link": "..", "link/escaped": None}), zip_of("../escaped"), b"text"],
    ids=["tar", "tar link", "zip", "no archive"],
)
def test_an_archive_cannot_leave_its_folder(server, store, tmp_path, archive):
    with pytest.raises(ConfigError, match="cannot unpack"):
        fetch(offer(server, archive, unpack=True), store, Progress())
    assert not list(tmp_path.rglob("escaped"))
    assert not list(store.folder.glob("downloads/*/unpacked"))


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="its own tarfile is used")
def test_unpacking_does_not_need_the_filters_that_python_3_11_2_lacks(server, store, monkeypatch):
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path: None)
    folder, _ = fetch(offer(server, tar_of({"weights": None}), unpack=True), store, Progress())
    assert (folder / "weights").is_file()


def test_without_a_length_only_the_checksum_tells_that_a_transfer_broke(server, store):
    server.gives_length, server.faults = False, ["drop"]
    assert fetch(offer(server), store, Progress())[0].read_bytes() == DATA
    assert [part for _, part in server.requests] == [None, f"bytes={len(DATA) // 2}-"]
    with pytest.raises(ConfigError, match="has sha256"):
        fetch(offer(server, sha256="0" * 64), store, Progress())
