"""What a publish step writes and uploads."""

import hashlib
import shutil
import subprocess
import sys

import pytest

from pipeline.common.errors import ConfigError
from pipeline.common.progress import Progress
from pipeline.steps.publish.remote_index import Client, existing
from pipeline.steps.publish.upload import ServerUpload
from tests.release.support import LOGIN, RELEASED, contents, manifest
from tests.support.packages import make_wheel
from tests.support.projects import commit, git
from tests.support.servers import serving
from tests.uploads.support import described


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_interrupted_upload_goes_on_and_never_replaces_a_file(run, demo, index, monkeypatch):
    url, stored = index
    project, twine = demo(f'url = "{url}"'), ServerUpload._run

    def wrong_password_for_second_file(self, arguments, failure):
        if arguments[1] == "upload" and arguments[-1] == RELEASED[1]:
            self._env["TWINE_PASSWORD"] = "wrong"
        twine(self, arguments, failure)

    with monkeypatch.context() as patch:
        patch.setattr(ServerUpload, "_run", wrong_password_for_second_file)
        reason = run(project, "publish")["publish"].reason
        assert "failed after 1 of 3 files: the server answered 403 Forbidden Error: 403 Forbidden Sorry" in reason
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
