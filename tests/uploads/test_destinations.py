"""Variants that go to different places."""

import pytest

from pipeline.common.errors import ConfigError
from pipeline.planning.loading import load
from tests.release.support import LOGIN, RELEASED, contents
from tests.support.inprocess import call
from tests.support.packages import make_wheel
from tests.support.projects import git
from tests.support.s3 import SECRET
from tests.uploads.support import publish, stored


@pytest.mark.slow
def test_one_run_publishes_to_a_server_a_bucket_and_github(run, demo, index, bucket, github, monkeypatch):
    monkeypatch.setenv("OWN_PASSWORD", LOGIN["TWINE_PASSWORD"])
    monkeypatch.setenv("OWN_USERNAME", LOGIN["TWINE_USERNAME"])
    monkeypatch.setenv("TWINE_PASSWORD", "for-another-server")
    variant = f"variants.a = {{ url = '{index[0]}', login = 'OWN', github-release = false }}"
    project = demo(f"url = '{bucket}'\ngithub-release = true\n{variant}")
    git(project.root, "tag", "v1.0")
    github.tags["v1.0"] = git(project.root, "rev-parse", "HEAD")
    step = run(project, "publish")["publish"]
    assert step.status == "passed", step.reason
    built = contents(project.out("publish", "") / "dist")
    assert contents(index[1]) == {RELEASED[0]: built.pop(RELEASED[0])}
    assert github.files() == built
    assert {name[5:]: data for name, data in stored(bucket).items() if name.startswith("dist/")} == built
    kept = b"".join(contents(project.root / ".pipeline").values())
    assert not any(secret.encode() in kept for secret in (SECRET, github.token, LOGIN["TWINE_PASSWORD"]))


@pytest.mark.parametrize("settings", ["github-release = true", "variants.a.url = 'file:///nowhere'"])
def test_every_kind_of_upload_needs_a_commit(demo, settings):
    project = demo(settings).write({"new": ""})
    assert "--publish-despite uncommitted" in call(project, "run", "publish", "--runtime=host", expect=2)


def test_a_variant_goes_to_every_entry_that_matches_and_a_glob_must_match(tmp_path):
    wheels = [make_wheel(tmp_path / "dist", "a", version) for version in ("1", "1+cpu", "1+cu130")]
    sites = {glob: tmp_path / str(number) for number, glob in enumerate(("*", "cu*", "rocm*"))}
    settings = "\n".join(f"variants.'{glob}'.url = '{site.as_uri()}'" for glob, site in sites.items())
    with pytest.raises(ConfigError, match=r"'rocm\*' matches no local version. There are: cpu, cu130"):
        publish(settings, *wheels)
    assert not sites["*"].exists()
    publish(settings, *wheels, despite=["narrowed"])
    assert [len(contents(site / "dist")) for site in sites.values()] == [2, 1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("url = 's3://me:hunter2@bucket/x'", "no credentials in it"),
        ("url = 'file://relative'", "file:///FOLDER"),
        ("url = '/srv/wheels'", "file:///FOLDER"),
        ("url = 's3://bucket'\nindex-url = 'https://a.invalid'", "to name a server"),
        ("url = 'https://a.invalid'\nvariants.cpu.url = 'https://b.invalid'", "would get one password"),
        ("variants.cpu = { url = 'https://b.invalid', login = 'a b' }", "`login` must be"),
    ],
)
def test_wrong_settings(offline, settings, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        load(offline.configure(f"[steps.publish]\nkind = 'publish'\n{settings}").root)
    assert "hunter2" not in str(refusal.value)
