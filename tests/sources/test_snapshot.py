import os
import time

import pytest

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.model.config.file import Config
from pipeline.model.project import Project
from pipeline.sources.rebase import rebase
from pipeline.sources.snapshot import snapshot
from tests.support.projects import commit, git, write


def files(root, store):
    return snapshot(Project(root, Config()), store).files


def test_tracked_and_untracked_files_with_submodules_as_they_are_on_disk(tmp_path, store):
    root = tmp_path / "repo"
    commit(tmp_path / "lib", {"lib.c": "1"})
    commit(root, {".gitignore": "*.o\n", "gone": "1", "é a.c": "1"})
    git(root, "submodule", "add", tmp_path / "lib", "lib")
    write(root, {"gone": None, "new": "1", "a.o": "1", "lib/extra.c": "1", ".nox/x": "1"})
    assert sorted(files(root, store)) == [".gitignore", ".gitmodules", "lib/extra.c", "lib/lib.c", "new", "é a.c"]
    assert ".pipeline" not in git(root, "status", "--porcelain")


def test_a_subfolder_a_worktree_an_ignored_folder_and_no_git(tmp_path, store):
    head = commit(tmp_path / "repo", {"sub/a": "1", "other": "1", ".gitignore": "/unpacked\n"})
    git(tmp_path / "repo", "worktree", "add", tmp_path / "tree")
    for plain in ("plain", "repo/unpacked"):
        write(tmp_path / plain, {"a": "1", "env/pyvenv.cfg": "", "__pycache__/a.pyc": ""})
    states = [
        snapshot(Project(tmp_path / f, Config()), store) for f in ("repo/sub", "tree/sub", "plain", "repo/unpacked")
    ]
    assert [(list(s.files), s.commit, s.prefix) for s in states] == [(["a"], head, "sub")] * 2 + [(["a"], None, "")] * 2


def test_an_edit_with_the_same_size_and_timestamp_is_seen(tmp_path, store, monkeypatch):
    write(root := tmp_path / "plain", {"a": "1"})
    monkeypatch.setattr("pipeline.storage.folders._SETTLED_NS", 0)
    time.sleep(0.02)
    before, status = files(root, store), (root / "a").stat()
    write(root, {"a": "2"})
    os.utime(root / "a", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files(root, store) != before


@pytest.fixture
def pull_request(tmp_path):
    """A shallow clone of a branch of two commits, whose base has moved on."""
    origin = tmp_path / "origin"
    commit(origin, {"app/shared": "1\n", "app/old": "1\n"})
    git(origin, "checkout", "-b", "feature")
    commit(origin, {"app/one": "1\n"}, "one")
    commit(origin, {"app/shared": "2\n"}, "two")
    git(origin, "checkout", "main")
    commit(origin, {"app/fix": "1\n", "app/old": None}, "fix")
    git(tmp_path, "clone", "--depth=1", "--branch=feature", f"file://{origin}", "clone")
    return tmp_path / "clone"


def test_a_shallow_clone_is_rebased_in_a_copy_with_its_edits(pull_request, tmp_path):
    write(pull_request, {"app/draft": "1\n"})
    before = {path: path.read_bytes() for path in pull_request.rglob("*") if path.is_file()}
    copy, base = rebase(pull_request / "app", "origin/main", tmp_path / "copy", Progress())
    assert sorted(os.listdir(copy)) == ["draft", "fix", "one", "shared"]
    assert git(copy, "log", "--format=%s", f"{base}..").split("\n") == ["Uncommitted changes", "two", "one"]
    assert {path: path.read_bytes() for path in pull_request.rglob("*") if path.is_file()} == before


def test_a_conflict_names_its_files_and_a_wrong_ref_is_named(pull_request, tmp_path):
    commit(tmp_path / "origin", {"app/shared": "3\n"})
    with pytest.raises(WorkFailed, match=r"conflicts in: app/shared$"):
        rebase(pull_request, "main", tmp_path / "copy", Progress())
    with pytest.raises(ConfigError, match="'mian'"):
        rebase(pull_request, "mian", tmp_path / "copy", Progress())
