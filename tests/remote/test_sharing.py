"""What one machine takes from another, and what never leaves a machine."""

import os

import pytest

from pipeline.common.compression import zstd
from pipeline.storage.remote.stores import client_settings
from tests.remote.support import CONFIG, FILES, logs, outcomes
from tests.support.inprocess import call
from tests.support.s3 import KEY_ID, SECRET


@pytest.mark.parametrize("kind", ["s3", "folder"])
def test_a_laptop_takes_what_ci_built(team, kind):
    if kind == "folder":
        team.env["PIPELINE_REMOTE_CACHE"] = (team.folder / "shared folder").as_uri()
    ci, laptop = team.start(CONFIG, FILES)
    assert outcomes(team.run(ci, push_cache=True)) == dict.fromkeys(("build", "use"), ("passed", "pushed"))
    assert outcomes(team.run(laptop)) == dict.fromkeys(("build", "use"), ("cached", "fetched"))
    assert (laptop.out("use") / "twice").read_text() == "11"
    assert os.readlink(laptop.out("build") / "link") == "value"
    assert (laptop.out("build") / "value").stat().st_mode & 0o100
    assert outcomes(team.run(laptop)) == dict.fromkeys(("build", "use"), ("cached", None))


def test_a_run_only_reads_unless_it_is_told_to_push(team):
    ci, _ = team.start(CONFIG, FILES)
    assert outcomes(team.run(ci))["build"] == ("passed", None)
    assert not team.names()
    assert outcomes(team.run(ci, push_cache=True))["build"] == ("cached", "pushed")
    assert len(team.names("results")) == 2
    assert outcomes(team.run(ci, push_cache=True))["build"] == ("cached", None)


def test_an_incremental_result_is_built_clean_before_it_is_pushed(team):
    config = "[steps.build]\nrun = 'cat value >> $PIPELINE_BUILD/all; cp $PIPELINE_BUILD/all $PIPELINE_OUT/'"
    ci, laptop = team.start(f"{config}\nkeep = ['$PIPELINE_BUILD']", FILES)
    team.run(ci)
    assert team.run(ci.write({"value": "2"}))["build"].build == "incremental"
    pushed = team.run(ci, push_cache=True)["build"]
    assert (pushed.status, pushed.build, pushed.remote) == ("passed", "clean", "pushed")
    assert team.run(laptop.write({"value": "2"}))["build"].remote == "fetched"
    assert (laptop.out("build") / "all").read_text() == "2"


def test_nothing_made_with_a_secret_is_pushed(team):
    ci, _ = team.start(CONFIG.replace("[steps.build]", '[steps.build]\nsecrets = ["TOKEN"]\ncache = true'), FILES)
    for status in ("passed", "cached"):
        steps = team.run(ci, {"TOKEN": "hunter2hunter2"}, push_cache=True)
        assert outcomes(steps) == dict.fromkeys(("build", "use"), (status, None))
        assert logs(ci).count("not pushed to the remote cache: a secret") == 2
    assert not team.names()


def test_credentials_reach_no_step_log_record_or_object(team):
    script = f"env > $PIPELINE_OUT/env; echo {SECRET[:9]}''{SECRET[9:]}"
    ci, _ = team.start(f'[steps.build]\nrun = "{script}"')
    assert team.run(ci, push_cache=True)["build"].remote == "pushed"
    assert "AWS_" not in (ci.out("build") / "env").read_text()
    assert "***" in logs(ci)
    wrong = team.run(ci, {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-wrong"}, push_cache=True)["build"]
    assert (wrong.status, wrong.remote) == ("cached", "failed")
    files = [file for folder in (ci.root, ci.cache) for file in folder.rglob("*") if file.is_file()]
    contents = [file.read_bytes() for file in files] + [zstd.decompress(team.read(name)) for name in team.names()]
    assert not [content for content in contents if SECRET.encode() in content or KEY_ID.encode() in content]


def test_with_no_remote_a_dummy_cloud_key_is_not_masked(team):
    ci, _ = team.start("[steps.build]\nrun = 'echo testing'")
    team.run(ci, {"PIPELINE_REMOTE_CACHE": "", "AWS_ACCESS_KEY_ID": "testing"})
    assert "testing" in logs(ci)


def test_a_failure_is_not_covered_by_a_remote_pass(team):
    ci, laptop = team.start(f"[steps.build]\nrun = 'test ! -e {team.folder}/broken'")
    team.run(ci, push_cache=True)
    (team.folder / "broken").touch()
    assert team.run(laptop, no_cache=True)["build"].status == "failed"
    assert team.run(laptop)["build"].status == "failed"
    assert team.names("results")
    assert team.run(ci, no_cache=True, push_cache=True)["build"].status == "failed"
    assert not team.names("results")


def test_why_explains_a_remote_miss(team, run):
    ci, laptop = team.start(CONFIG, FILES)
    assert "the remote cache has no result of this step" in team.run(laptop, mode="explain")["build"].why
    team.run(ci, push_cache=True)
    team.run(ci.write({"value": "2"}), push_cache=True)
    run.image["packages"] = {"deb:gcc": "13"}
    assert team.run(laptop, mode="explain")["build"].why[1:] == [
        "since the nearest result in the remote cache, package deb:gcc changed from 12 to 13"
    ]


@pytest.mark.parametrize(
    ("value", "message"),
    [("", "there is no remote cache"), ("s3://me:hunter2@bucket/x", "no credentials in it"), ("/a/folder", "file:///")],
)
def test_a_missing_or_malformed_remote_is_refused(offline, value, message):
    offline.configure(CONFIG, FILES)
    output = call(offline, "run", "ci-cpu", "--push-cache", env={"PIPELINE_REMOTE_CACHE": value}, expect=2)
    assert message in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("s3://b", "AWS_ACCESS_KEY_ID"),
        ("gs://b", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://b", "AZURE_STORAGE_TOKEN"),
    ],
)
def test_without_credentials_requests_are_unsigned(url, variable):
    """Signing them would make the library ask a cloud's metadata address. No client is made here."""
    assert client_settings(url, {})["skip_signature"]
    assert "skip_signature" not in client_settings(url, {variable: "x"})
