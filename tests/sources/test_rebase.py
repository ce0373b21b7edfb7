"""`--rebase-onto` builds what would land: the merge of the checkout and the base."""

import os

import pytest

from pipeline.common.errors import ConfigError, WorkFailed
from pipeline.common.progress import Progress
from pipeline.sources.private_clone import PrivateClone
from pipeline.sources.rebase import rebase
from tests.support.projects import commit, git, write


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


def test_a_shallow_clone_is_merged_in_a_copy_with_its_edits(pull_request, tmp_path):
    write(pull_request, {"app/draft": "1\n"})
    before = {path: path.read_bytes() for path in pull_request.rglob("*") if path.is_file()}
    copy, base = rebase(pull_request / "app", "origin/main", tmp_path / "copy", Progress())
    assert sorted(os.listdir(copy)) == ["draft", "fix", "one", "shared"]
    assert git(copy, "log", "--format=%s", f"{base}..HEAD^2").split("\n") == ["Uncommitted changes", "two", "one"]
    assert git(copy, "rev-parse", "HEAD^1") == base
    assert {path: path.read_bytes() for path in pull_request.rglob("*") if path.is_file()} == before


def test_new_attributes_apply_to_every_file_as_in_a_clone_of_the_merge(pull_request, tmp_path):
    commit(pull_request, {"app/.gitattributes": "fix eol=crlf\n"})
    copy, _ = rebase(pull_request, "main", tmp_path / "copy", Progress())
    git(tmp_path, "clone", copy, "landed")
    assert (copy / "app/fix").read_bytes() == (tmp_path / "landed/app/fix").read_bytes() == b"1\r\n"


def test_a_reused_clone_has_the_files_of_a_new_one_whichever_commit_came_before(pull_request, tmp_path):
    plain = git(pull_request, "rev-parse", "HEAD")
    commit(pull_request, {".gitattributes": "one eol=crlf\n"})
    (clone := PrivateClone(pull_request, tmp_path / "copy", Progress())).create()
    for each, expected in ((plain, b"1\n"), (git(pull_request, "rev-parse", "HEAD"), b"1\r\n"), (plain, b"1\n")):
        clone.check_out(each)
        assert (clone.folder / "app/one").read_bytes() == expected


def test_a_conflict_names_its_files_and_a_wrong_ref_is_named(pull_request, tmp_path):
    commit(tmp_path / "origin", {"app/shared": "3\n"})
    with pytest.raises(WorkFailed, match=r"conflicts in: app/shared$"):
        rebase(pull_request, "main", tmp_path / "copy", Progress())
    with pytest.raises(ConfigError, match="'mian'"):
        rebase(pull_request, "mian", tmp_path / "copy", Progress())


def test_what_was_changed_or_resolved_in_a_merge_commit_is_kept(tmp_path):
    commit(root := tmp_path / "repo", {"shared": "1\n"})
    git(root, "branch", "feature")
    commit(root, {"shared": "main\n"})
    git(root, "checkout", "feature")
    commit(root, {"shared": "feature\n"})
    git(root, "merge", "--no-commit", "--strategy=ours", "main")
    head = commit(root, {"shared": "both\n", "made-while-merging": "1\n"})
    assert git(rebase(root, "main", tmp_path / "copy", Progress())[0], "rev-parse", "HEAD") == head
    git(root, "checkout", "main")
    commit(root, {"later": "1\n"})
    git(root, "checkout", "feature")
    copy, _ = rebase(root, "main", tmp_path / "copy", Progress())
    assert git(copy, "ls-files").split() == ["later", "made-while-merging", "shared"]
    assert (copy / "shared").read_text() == "both\n"


def test_the_commit_does_not_depend_on_git_settings_or_on_the_name_of_the_base(pull_request, tmp_path, monkeypatch):
    write(pull_request, {"app/draft": "1\n"})
    first, base = rebase(pull_request, "main", tmp_path / "first", Progress())
    write(tmp_path, {"settings": "[merge]\nff = only\nlog = true\n[pull]\ntwohead = ours\n[user]\nname = x\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    second, _ = rebase(pull_request, base, tmp_path / "second", Progress())
    assert git(first, "rev-parse", "HEAD") == git(second, "rev-parse", "HEAD")


def test_a_submodule_is_at_the_commit_that_the_branch_moved_it_to(tmp_path):
    commit(tmp_path / "lib", {"version": "1"})
    commit(root := tmp_path / "repo")
    git(root, "submodule", "add", tmp_path / "lib", "lib")
    git(root, "branch", "feature", commit(root))
    commit(root, {"fix": ""})
    git(root, "checkout", "feature")
    commit(tmp_path / "lib", {"version": "2"})
    git(root / "lib", "pull")
    commit(root)
    copy, _ = rebase(root, "main", tmp_path / "copy", Progress())
    assert ((copy / "lib/version").read_text(), (copy / "fix").exists()) == ("2", True)
