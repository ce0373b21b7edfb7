"""Where real object stores and CI differ from what obstore expects."""

import json
import os
from urllib.parse import parse_qs

import pytest

from pipeline.storage.remote.stores import open_store
from tests.remote.support import CONFIG, FILES, logs, outcomes
from tests.support.s3 import forbidding_what_is_missing, relay, s3_server, variables
from tests.support.stand_ins import answering, only_loopback


def test_forbidden_is_a_miss_only_for_a_reader_who_can_read_what_is_there(team, s3):
    ci, laptop = team.start(CONFIG, FILES)
    with relay(s3.port, forbidding_what_is_missing) as url:
        env = {"AWS_ENDPOINT_URL": url}
        assert outcomes(team.run(ci, env, push_cache=True))["use"] == ("passed", "pushed")
        assert outcomes(team.run(laptop.write({"value": "2"}), env))["use"] == ("passed", None)
        assert "warning" not in logs(laptop)
        assert team.run(laptop.write(FILES), env)["use"].remote == "fetched"
        no_key = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "")
        assert team.run(laptop.write({"value": "3"}), env | no_key)["build"].remote == "failed"
        assert "AccessDenied" in logs(laptop)


@pytest.mark.parametrize("variable", ["", "us-west-2"])
def test_the_bucket_is_asked_for_its_region(tmp_path, monkeypatch, variable):
    with s3_server(tmp_path, region="eu-west-1") as server:
        for name, value in {**variables(server.port), "AWS_REGION": variable}.items():
            monkeypatch.setenv(name, value)
        (store := open_store("s3://cache/x", writable=True)).put("name", b"1")
        assert store.get("name").bytes() == b"1"


def test_an_empty_variable_is_unset(s3, monkeypatch):
    empty, seen = dict.fromkeys(("AWS_SESSION_TOKEN", "AWS_SKIP_SIGNATURE", "AWS_DEFAULT_REGION"), ""), []
    with relay(s3.port, lambda request, send: seen.append(request.headers) or send()) as url:
        for name, value in {**variables(s3.port), "AWS_ENDPOINT_URL": url, **empty}.items():
            monkeypatch.setenv(name, value)
        open_store("s3://cache/empty", writable=True).put("name", b"1")
    assert "x-amz-security-token" not in seen[-1]
    assert "/us-east-1/" in seen[-1]["Authorization"]
    assert os.system('test "${AWS_SESSION_TOKEN-unset}" = ""') == 0


def test_googles_external_account_is_exchanged_for_a_token(tmp_path, monkeypatch):
    def google(request):
        if request.path == "/identity":
            return 200, {"value": "from-github"}
        if request.path == "/exchange":
            return 200, {
                "access_token": f"for-{parse_qs(request.body.decode())['subject_token'][0]}",
                "expires_in": 900,
            }
        headers = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        return 200, request.headers["Authorization"].encode(), headers

    only_loopback(monkeypatch.setattr)
    with answering(google) as url:
        key = {
            "type": "external_account",
            "audience": "made-up",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{url}/exchange",
            "credential_source": {
                "url": f"{url}/identity",
                "format": {"type": "json", "subject_token_field_name": "value"},
            },
        }
        (file := tmp_path / "key.json").write_text(json.dumps(key))
        env = {"GOOGLE_APPLICATION_CREDENTIALS": str(file), "GOOGLE_BASE_URL": url, "GOOGLE_SERVICE_ACCOUNT_KEY": ""}
        own_metadata = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), url.removeprefix("http://"))
        for name, value in {**env, **own_metadata, "NO_PROXY": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        assert open_store("gs://bucket", writable=False).get("name").bytes() == b"Bearer for-from-github"
