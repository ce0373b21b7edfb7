import os

import pytest

from pipeline.agent.repository import LocalRepository
from pipeline.common.errors import MachineError
from pipeline.sources.git import GitFailed, commit_of, git
from pipeline.sources.host_git import HostGit
from tests.support.projects import commit, write


def test_a_git_hooks_variables_neither_reach_git_nor_leave_our_environment(tmp_path, monkeypatch):
    write(tmp_path / "ours", {"a": "ours"})
    write(tmp_path / "hooked", {"b": "hooked"})
    head, other = commit(tmp_path / "ours"), commit(tmp_path / "hooked")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "hooked/.git"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "hooked/.git/objects"))
    before = dict(os.environ)
    assert commit_of(tmp_path / "ours", "HEAD") == head != other
    assert LocalRepository(tmp_path / "ours").git("cat-file", "blob", "HEAD:a") == "ours"
    assert HostGit(tmp_path / "ours").cat_file("blob", "HEAD:a") == "ours"
    assert dict(os.environ) == before


def test_a_missing_folder_and_a_missing_git_are_told_apart(tmp_path, monkeypatch):
    with pytest.raises(GitFailed, match="nowhere"):
        git(tmp_path / "nowhere", "rev-parse", "HEAD")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MachineError, match="git is not installed"):
        git(tmp_path, "rev-parse", "HEAD")


def test_objects_are_read_whole_and_missing_ones_are_skipped(tmp_path):
    git(tmp_path, "init", "--quiet")
    contents = [b"", b"12\n34\n", b"\0\xff no final newline", b"x" * 300_000]
    names = [git(tmp_path, "hash-object", "-w", "--stdin", stdin=content) for content in contents]
    assert list(HostGit(tmp_path).objects([names[0], "1" * 40, *names[1:]])) == contents
    assert list(HostGit(tmp_path / "nowhere").objects(names)) == []


def test_a_cached_run_imports_neither_gitpython_nor_tenacity_nor_what_builds(offline, up):
    commit(up, {"a": "1"})
    git(up, "tag", "v1")
    step = "[steps.build]\ngit = true\nfail-if-dirty = true\nrun = 'true'"
    commit(offline.root, {"pipeline.toml": f"[sources.up]\nurl = '../up.git'\n{step}"})
    first, second = (offline.run("build-cpu", "--runtime=host", env={"PYTHONPROFILEIMPORTTIME": "1"}) for _ in "12")
    assert second.statuses["build-cpu"] == "cached"
    assert " tenacity\n" not in second.output
    for module in (" git.cmd\n", " pipeline.execution.compiling.compiler_cache\n"):
        assert (module in first.output, module in second.output) == (True, False)


def test_a_command_that_needs_gitpython_says_that_git_is_missing(offline, tmp_path):
    ran = offline.configure("").pipeline("patches", "check", env={"PATH": str(tmp_path)}, expect=3)
    assert ran.output == "pipeline: error: git is not installed, or not on PATH\n"
