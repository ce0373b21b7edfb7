"""Attaching files to a GitHub release, against a stand-in."""

import pytest

from pipeline.common.errors import ConfigError
from pipeline.steps.publish import github_release
from tests.support.packages import make_wheel
from tests.support.projects import commit, git
from tests.uploads.support import publish


@pytest.fixture
def wheels(tmp_path):
    return [make_wheel(tmp_path / "dist", "a", f"1.0rc1+cu{number}") for number in (126, 128, 130)]


@pytest.fixture
def checkout(tmp_path, github):
    (folder := tmp_path / "checkout").mkdir()
    commit(folder, {"file": ""})
    git(folder, "tag", "v1.0rc1")
    github.tags["v1.0rc1"] = git(folder, "rev-parse", "HEAD")
    return folder


def attach(wheels, checkout):
    return publish("github-release = true", *wheels, checkout=checkout)


def test_a_release_is_a_draft_until_an_interrupted_upload_has_ended(github, wheels, checkout):
    for number in range(3):
        github.add_release(tag_name=f"v0.{number}")
    github.failing = {wheels[0].name: 502, wheels[2].name: 403}
    with pytest.raises(ConfigError, match=r"403.*The upload broke off"):
        attach(wheels, checkout)
    assert (github.releases[-1]["draft"], len(github.files())) == (True, 2)
    assert attach(wheels, checkout) == "1 uploaded, 2 there already"
    assert github.files() == {wheel.name: wheel.read_bytes() for wheel in wheels}
    (release,) = github.releases[3:]
    assert (release["tag_name"], release["draft"], release["prerelease"]) == ("v1.0rc1", False, True)
    assert attach(wheels, checkout) == "0 uploaded, 3 there already"
    with pytest.raises(ConfigError, match="is immutable"):
        attach([make_wheel(wheels[0].parent, "a", "1.0rc1+cpu")], checkout)


@pytest.mark.parametrize("lists_digests", [True, False])
def test_other_bytes_replace_nothing_and_a_users_draft_stays_one(github, wheels, checkout, lists_digests):
    github.add_release(tag_name="v1.0rc1", draft=True, body="Notes")
    assert attach(wheels[1:], checkout) == "2 uploaded, the release is still a draft"
    before = github.files()
    for asset in () if lists_digests else github.assets.values():
        asset["digest"] = None
    make_wheel(wheels[0].parent, "a", "1.0rc1+cu130", code="other = 1")
    with pytest.raises(ConfigError, match=r"another file under the name a-1.0rc1\+cu130[^,]*$"):
        attach(wheels, checkout)
    assert (github.files(), github.releases[0]["draft"]) == (before, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda github, checkout, patch: github.tags.clear(), "No commit found"),
        (lambda github, checkout, patch: github.tags.update({"v1.0rc1": "0" * 40}), "not the commit that was built"),
        (lambda github, checkout, patch: git(checkout, "tag", "-d", "v1.0rc1"), "this run has none"),
        (lambda github, checkout, patch: patch.setenv("GITHUB_REF", "refs/heads/main"), "this run has none"),
        (lambda github, checkout, patch: git(checkout, "tag", "v1"), "this run has v1, v1.0rc1"),
        (lambda github, checkout, patch: patch.setenv("GITHUB_TOKEN", ""), "needs GITHUB_TOKEN"),
        (lambda github, checkout, patch: patch.setenv("GITHUB_TOKEN", "wrong"), "Bad credentials"),
        (lambda github, checkout, patch: patch.delenv("GITHUB_REPOSITORY"), "Set GITHUB_REPOSITORY"),
        (lambda github, checkout, patch: patch.setattr(github_release, "FILE_LIMIT", 10), "under 2 GiB"),
    ],
)
def test_what_github_would_refuse_stops_every_upload(github, wheels, checkout, tmp_path, monkeypatch, change, message):
    change(github, checkout, monkeypatch)
    with pytest.raises(ConfigError, match=message):
        publish(f"github-release = true\nurl = '{tmp_path.as_uri()}/site'", *wheels, checkout=checkout)
    assert not github.releases
    assert not (tmp_path / "site/dist").exists()


@pytest.mark.parametrize("origin", ["git@github.com:owner/demo.git", "https://github.com/owner/demo/"])
def test_outside_ci_the_repository_is_the_origin(github, wheels, checkout, monkeypatch, origin):
    monkeypatch.delenv("GITHUB_REPOSITORY")
    git(checkout, "remote", "add", "origin", origin)
    assert attach(wheels[:1], checkout) == "1 uploaded"
