"""Uploads to a stand-in for PyPI, by the real twine and the real pypi-attestations."""

import hashlib
import json
import tarfile
from base64 import b64decode, b64encode
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from pip._internal.models.index import PyPI
from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

from pipeline.common.errors import ConfigError, MachineError
from pipeline.steps.publish import pypi as rules
from pipeline.steps.publish.settings import Destination
from tests.support.packages import make_wheel
from tests.uploads.pypi import stand_in
from tests.uploads.support import described, publish

MIB = 1 << 20


@pytest.fixture
def pypi(tmp_path, monkeypatch):
    with stand_in(tmp_path, monkeypatch) as server:
        server.settings = f"url = '{server.url}/legacy'\nindex-url = '{server.url}/simple'\n"
        identity = {"ACTIONS_ID_TOKEN_REQUEST_URL": f"{server.url}/identity", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "x"}
        for name, value in {"GITHUB_ACTIONS": "true", "TWINE_PASSWORD": "", **identity}.items():
            monkeypatch.setenv(name, value)
        yield server


def test_pypi_without_its_last_slash_is_pypi():
    for url in (DEFAULT_REPOSITORY, TEST_REPOSITORY):
        assert Destination(url=url.rstrip("/")).upload_url == url
    assert Destination(url=DEFAULT_REPOSITORY.rstrip("/")).simple_url == f"{PyPI.simple_url}/"


@pytest.mark.slow
def test_trusted_publishing_sends_an_attestation_of_each_file(pypi, tmp_path):
    wheels = [make_wheel(tmp_path / "dist", "a"), make_wheel(tmp_path / "dist", "a", "1.0+cu130")]
    summary = publish(f"{pypi.settings}variants.'cu*'.url = '{tmp_path.as_uri()}/site'", *wheels)
    assert summary == f"1 uploaded to {pypi.url}/simple/, 1 uploaded to {tmp_path.as_uri()}/site"
    assert [file.name for file in (tmp_path / "site/dist").iterdir()] == [wheels[1].name]
    (form,) = pypi.uploads.values()
    assert form["login"] == f"Basic {b64encode(b'__token__:made-up-minted-token').decode()}"
    (attestation,) = json.loads(form["attestations"])
    subject = {"name": wheels[0].name, "digest": {"sha256": hashlib.sha256(wheels[0].read_bytes()).hexdigest()}}
    assert json.loads(b64decode(attestation["envelope"]["statement"]))["subject"] == [subject]


def test_a_failure_to_sign_uploads_nothing(pypi, tmp_path, monkeypatch):
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
    with pytest.raises(MachineError, match=r"(?s)signing failed.*token permissions"):
        publish(pypi.settings, make_wheel(tmp_path, "a"))
    assert not pypi.uploads


def test_the_largest_file_goes_first_and_the_servers_reason_is_shown(pypi, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "made-up-password")
    small = make_wheel(tmp_path, "a").rename(tmp_path / "a-1.0-py2-none-any.whl")
    large = make_wheel(tmp_path, "a", code="#" * 2000)
    monkeypatch.setattr(rules, "FILE_LIMIT", 2000)
    with pytest.raises(ConfigError, match="pypi-limits"):
        publish(pypi.settings, small, large)
    pypi.refusals[small.name] = "Licence &#x27;X&#x27; is missing"
    with pytest.raises(
        MachineError, match="1 of 2 files: the server answered 400 Bad Request Sorry Licence 'X' is miss"
    ):
        publish(pypi.settings, small, large, despite=["pypi-limits"])
    assert "attestations" not in pypi.uploads[large.name]  # PyPI would refuse them with a token.


@pytest.mark.parametrize(
    ("file", "requires", "message"),
    [
        ("a-1+cpu-py3-none-any.whl", [], "local version"),
        ("a-1-py3-none-linux_x86_64.whl", [], "plain linux tag"),
        ("A.b-1-py3-none-any.whl", [], "must be named a_b-1-py3"),
        ("a-1-py3-none-any.whl", ["torch @ https://example.invalid/torch.whl"], "torch from a URL"),
        ("a-1-py3-none-any.whl", ["b\nClassifier: Private :: Do Not Upload"], "Do Not Upload"),
    ],
)
def test_what_pypi_takes_from_nobody(tmp_path, file, requires, message):
    sound = make_wheel(tmp_path, "sound", requires=["torch>=2"])
    wheel = make_wheel(tmp_path, *file.split("-")[:2], requires=requires).rename(tmp_path / file)
    with pytest.raises(ConfigError, match=message) as refusal:
        rules.require_acceptable([described(sound), described(wheel)], tmp_path)
    assert "sound" not in str(refusal.value)


def test_an_sdist_needs_its_normalized_name_and_its_licences(tmp_path):
    metadata = "Metadata-Version: 2.4\nName: a-b\nVersion: 1\nLicense-File: LICENSE\nLicense-File: third/NOTICE\n"
    (tmp_path / "text").write_text(metadata)
    with tarfile.open(path := tmp_path / "a-b-1.tar.gz", "w:gz") as sdist:
        for name in ("PKG-INFO", "LICENSE"):
            sdist.add(tmp_path / "text", f"a-b-1/{name}")
    with pytest.raises(ConfigError, match=r"named a_b-1.tar.gz[^;]*; \S+ lacks its License-File third/NOTICE.$"):
        rules.require_acceptable([described(path)], tmp_path)


@pytest.mark.parametrize(
    ("size", "earlier", "message"),
    [
        (100 * MIB, [("a-0.9.tar.gz", MIB, 400), ("a-1.0.tar.gz", MIB, 13), ("a-0.1-py2.7.egg", MIB, 4000)], None),
        (100 * MIB + 1, [("a-0.9.tar.gz", 99 * MIB, 30)], "limit is 100 MiB"),
        (300 * MIB, [("a-0.9.tar.gz", 200 * MIB, 30)], None),
        (50 * MIB, [("a-0.9.tar.gz", 10200 * MIB, 30)], "limit of 10 GiB"),
        (50 * MIB, [("a-0.9.tar.gz", 20000 * MIB, 30)], None),
        (MIB, [("a-1.0.0.tar.gz", MIB, 15), ("a-1.0-py2-none-any.whl", MIB, 2)], "over 14 days"),
    ],
)
def test_the_limits_of_a_project(tmp_path, size, earlier, message):
    files = [
        {"filename": name, "size": size, "upload-time": (datetime.now(UTC) - timedelta(days)).isoformat()}
        for name, size, days in earlier
    ]
    client = SimpleNamespace(get=lambda url, accept: SimpleNamespace(content=json.dumps({"files": files})))
    with pytest.raises(ConfigError, match=message) if message else nullcontext():
        rules.require_within_limits(client, "", [replace(described(make_wheel(tmp_path, "a")), size=size)])
