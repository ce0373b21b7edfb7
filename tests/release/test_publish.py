"""What a publish step writes and uploads."""

import hashlib
import shutil
import subprocess
import sys

import pytest
from pip._internal.models.index import PyPI
from twine.utils import DEFAULT_REPOSITORY

from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.steps.publish import upload
from pipeline.steps.publish.distributions import describe
from pipeline.steps.publish.remote_index import Client, existing
from pipeline.steps.publish.settings import PublishStep
from tests.release.support import LOGIN, RELEASED, contents, manifest
from tests.support.packages import make_wheel
from tests.support.projects import commit, git
from tests.support.servers import serving


def described(path):
    return describe(path.name, str(path), hashlib.sha256(path.read_bytes()).hexdigest())


def test_pip_installs_a_variant_of_an_earlier_release_from_the_static_index(run, demo, tmp_path):
    project, site = demo('add-to = "../site"'), tmp_path / "site"
    out = project.out("publish", "")
    assert "--publish-despite new-index" in run(project, "publish")["publish"].reason
    assert run(project, "publish", publish_despite=["new-index"])["publish"].findings.summary == "3 files"
    assert sorted(contents(out / "dist")) == RELEASED
    wheel = manifest(out)[RELEASED[1]]
    assert wheel["sha256"] == hashlib.sha256((out / "dist" / RELEASED[1]).read_bytes()).hexdigest()
    assert wheel["tested_by"] == {"test-t-b": "2 passed"}
    assert wheel["built_from"]["commit"] == git(project.root, "rev-parse", "HEAD")
    assert wheel["built_from"]["target"]["matrix"] == {"v": "b"}
    assert str(tmp_path) not in (out / "manifest.json").read_text()
    shutil.copytree(out, site)

    commit(project.root, {"demo.py": "ANSWER = 43\n"})
    assert "already has another file under the name demo-1.0+a" in run(project, "publish")["publish"].reason
    assert contents(out) == contents(site)
    commit(project.root, {"VERSION": "1.1"})
    assert run(project, "publish")["publish"].status == "passed"
    shutil.copytree(out, site, dirs_exist_ok=True)
    assert len(manifest(site)) == len(contents(site / "dist")) == 6
    pip = [sys.executable, "-m", "pip", "--isolated", "download", "-q", "--disable-pip-version-check", "demo<1.1"]
    subprocess.run([*pip, "-i", (site / "simple/a").as_uri(), "-d", tmp_path / "got"], check=True)
    assert list(contents(tmp_path / "got")) == [RELEASED[0]]


def test_an_interrupted_upload_goes_on_and_never_replaces_a_file(run, demo, index, monkeypatch):
    url, stored = index
    project, twine = demo(f'url = "{url}"'), upload._twine

    def wrong_password_for_second_file(arguments, folder, env, *rest):
        fails = arguments[0] == "upload" and arguments[-1] == RELEASED[1]
        twine(arguments, folder, env | {"TWINE_PASSWORD": "wrong"} if fails else env, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(upload, "_twine", wrong_password_for_second_file)
        assert "failed after 1 of 3 files" in run(project, "publish")["publish"].reason
    assert (run.record.exit_code, list(contents(stored))) == (3, RELEASED[:1])
    assert not project.out("publish", "").exists()
    summary = run(project, "publish", no_cache=True)["publish"].findings.summary
    assert summary == "3 files, 2 uploaded, 1 there already"
    assert contents(stored) == contents(project.out("publish", "") / "dist")
    assert not any(LOGIN["TWINE_PASSWORD"].encode() in data for data in contents(project.root / ".pipeline").values())

    (stored / RELEASED[0]).unlink()
    before = contents(stored)
    monkeypatch.setenv("SALT", "other")
    assert f"already has another file under the name {RELEASED[1]}" in run(project, "publish")["publish"].reason
    assert contents(stored) == before


@pytest.mark.parametrize(
    ("file", "message"),
    [("a-1+cpu-py3-none-any.whl", "no local version"), ("a-1-py3-none-linux_x86_64.whl", "plain linux tag")],
)
def test_what_pypi_would_refuse_is_refused_before_anything_is_sent(tmp_path, monkeypatch, file, message):
    monkeypatch.setattr(upload, "_twine", None)
    monkeypatch.setattr(upload, "Client", None)
    wheel = make_wheel(tmp_path, "a", file.split("-")[1]).rename(tmp_path / file)
    step = PublishStep(url=DEFAULT_REPOSITORY)
    assert step.simple_url == f"{PyPI.simple_url}/"
    with pytest.raises(ConfigError, match=message):
        upload.upload(step, {}, [described(wheel)], tmp_path, Progress())


def test_an_index_without_hashes_is_compared_by_content_and_gets_the_login_that_it_asks_for(tmp_path):
    ours = [make_wheel(tmp_path / "ours", "a", version) for version in ("1", "2", "3")]
    make_wheel(tmp_path / "simple/a", "a", "1")
    make_wheel(tmp_path / "simple/a", "a", "2", code="other = 1")
    with serving(tmp_path, login="user:word") as server:
        arguments = f"{server.url}/simple/", list(map(described, ours)), tmp_path / "ours"
        found = existing(Client(Progress(), ("user", "word"), [server.url]), *arguments)
        assert found == {ours[0].name: True, ours[1].name: False}
        with pytest.raises(ConfigError, match="401"):
            existing(Client(Progress(), ("user", "word"), ["https://elsewhere.invalid"]), *arguments)
