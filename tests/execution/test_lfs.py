"""A step gets the content of a source's Git LFS files, or fails."""

import hashlib
import os
import shutil

import pytest

from tests.support.projects import commit, git
from tests.support.tools import conda_program

CONFIG = """
[sources.up]
url = "../up"
[steps.look]
workdir = "up"
run = '(cat "a b.bin" lib/b.bin plain.txt; git status --short) > "$PIPELINE_OUT/seen"'
"""
ATTRIBUTES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


def pointer(content):
    oid = hashlib.sha256(content.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def commit_to_lfs(repository, name, content):
    oid = hashlib.sha256(content.encode()).hexdigest()
    commit(repository, ATTRIBUTES | {name: pointer(content)})
    (file := repository / f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}").parent.mkdir(parents=True)
    file.write_text(content)


@pytest.fixture
def up(offline, tmp_path):
    commit_to_lfs(tmp_path / "lib", "b.bin", "second\n")
    commit_to_lfs(up := tmp_path / "up", "a b.bin", "first\n")
    git(up, "submodule", "add", tmp_path / "lib", "lib")
    commit(up, {"plain.txt": pointer("no attribute makes this a pointer")})
    offline.configure(CONFIG)
    return up


@pytest.fixture
def git_lfs(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{conda_program('git-lfs').parent}")


def seen(run, project):
    step = run(project, "look-cpu", no_cache=True)["look"]
    assert step.status == "passed", step.reason
    return (project.out("look") / "seen").read_text().removesuffix(pointer("no attribute makes this a pointer"))


def test_it_gets_the_content_also_in_a_submodule_and_after_damage(run, offline, up, git_lfs):
    assert seen(run, offline) == "first\nsecond\n"
    commit_to_lfs(up, "a b.bin", "newer\n")
    (copy,) = offline.cache.glob("mirrors/lib-*/lfs/objects/*/*/*")
    copy.unlink()
    copy.write_text("broken\n")
    assert seen(run, offline) == "newer\nsecond\n"


def test_content_that_the_upstream_lacks_fails_the_step(run, offline, up, git_lfs):
    shutil.rmtree(up / ".git/lfs")
    step = run(offline, "look-cpu")["look"]
    assert (step.succeeded, "lacks the Git LFS content of" in step.reason) == (False, True)
    assert "up/a b.bin" in step.reason


def test_without_git_lfs_it_fails_unless_the_step_asks_for_the_pointers(run, offline, up, tmp_path, monkeypatch):
    commit(tmp_path / "bin", {"git-lfs": "#!/bin/sh\nexit 127\n"})
    (tmp_path / "bin/git-lfs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert "git-lfs is not installed" in run(offline, "look-cpu")["look"].reason
    offline.configure(CONFIG + 'env.GIT_LFS_SKIP_SMUDGE = "1"')
    assert seen(run, offline) == pointer("first\n") + pointer("second\n")
