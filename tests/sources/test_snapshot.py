import os
import time

from pipeline.model.config.file import Config
from pipeline.model.project import Project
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
