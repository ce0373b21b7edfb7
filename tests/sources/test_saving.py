"""What `pipeline patches save` keeps of a commit, and which commits it takes. `git am` says what a patch file holds."""

import subprocess

import pytest

from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git, write

AUTHOR = "Müller, Zoë <zoe@example.invalid>"
MESSAGE = (
    "[GPU] Größen in a subject that is so long that git has to fold it onto a second line\n\n#7 says why.\n\nThanks."
)


@pytest.fixture
def checkout(offline, up):
    """Of one patch from `git format-patch`."""
    commit(up, {"a": "one\n", "b": "one\n"})
    git(up, "switch", "-c", "work")
    write(up, {"a": "ours\n"})
    git(up, "commit", "-am", MESSAGE, "--author", AUTHOR, "--date", "2020-02-03T04:05:06+0100")
    mail = subprocess.check_output(["git", "format-patch", "-1", "--stdout", "--add-header=Forwarded: no"], cwd=up)
    git(up, "switch", "main")
    offline.configure('[sources.up]\nurl = "../up.git"\npatches = "patches"', {"patches/1.patch": mail})
    call(offline, "patches", "edit")
    return offline.root / ".pipeline/edit/up"


def as_git_reads(file, up):
    git(up, "am", "--keep-non-patch", file)
    return git(up, "log", "-1", "--format=%an <%ae>|%aI|%B")


def test_a_reworded_patch_and_a_new_one_keep_their_authors(offline, up, checkout):
    original = f"{AUTHOR}|2020-02-03T04:05:06+01:00|{MESSAGE}"
    assert git(checkout, "log", "-1", "--format=%an <%ae>|%aI|%B") == f"{original}\n\nPatch: patches/1.patch"
    git(checkout, "commit", "--amend", "-m", f"{MESSAGE} Again.\n\nPatch: patches/1.patch")
    write(checkout, {"b": "second\n"})
    git(checkout, "commit", "-am", "Change b\n\nPatch: 7", "--author=B <b@example.invalid>", "--date=@1600000000 +0200")
    call(offline, "patches", "save")
    assert as_git_reads(first := offline.root / "patches/1.patch", up) == f"{original} Again."
    assert "Forwarded: no" in first.read_text()
    second = as_git_reads(offline.root / "patches/0002-change-b.patch", up)
    assert second == "B <b@example.invalid>|2020-09-13T14:26:40+02:00|Change b\n\nPatch: 7"


def test_another_author_is_saved_and_an_editor_takes_no_line_out(offline, up, checkout):
    git(checkout, "-c", "core.commentChar=#", "commit", "--amend", "--no-edit", "--cleanup=strip")
    assert call(offline, "patches", "save") == "No patch changed.\n"
    git(checkout, "commit", "--amend", "--no-edit", "--author=B <b@example.invalid>")
    call(offline, "patches", "save")
    assert as_git_reads(offline.root / "patches/1.patch", up).startswith("B <b@example.invalid>|2020-02-03")


def test_a_rewritten_mbox_still_names_the_author_of_each_mail(offline, up, checkout):
    git(up, "switch", "work")
    commit(up, {"b": "second\n"}, "The second mail")
    offline.write({"patches/1.patch": subprocess.check_output(["git", "format-patch", "-2", "--stdout"], cwd=up)})
    git(up, "switch", "main")
    call(offline, "patches", "edit")
    write(checkout, {"b": "amended\n"})
    git(checkout, "commit", "--all", "--amend", "--no-edit")
    call(offline, "patches", "save")
    saved = as_git_reads(offline.root / "patches/1.patch", up)
    assert saved.startswith(AUTHOR)
    assert all(words in saved for words in ("From: tests <tests@example.invalid>", "The second mail"))


@pytest.mark.parametrize("move", ["pull --rebase", "pull --no-rebase --no-edit"])
def test_the_upstreams_commits_never_become_patches(offline, up, checkout, move):
    git(up, "switch", "-c", "side")
    commit(up, {"c": "theirs\n"}, "On the side")
    git(up, "switch", "main")
    commit(up, {"b": "theirs\n"})
    git(up, "merge", "--no-edit", "side")
    commit(checkout, {"d": "ours\n"}, "Add d")
    git(checkout, *move.split(), up, "main")
    if "--no-rebase" in move:
        assert "Undo the merge" in call(offline, "patches", "save", expect=2)
        git(checkout, "rebase", "upstream")
        assert "copied 2 of the upstream's commits" in call(offline, "patches", "save", expect=2)
    else:
        assert f"--to {git(up, 'rev-parse', 'HEAD')}" in call(offline, "patches", "save")
        assert git(checkout, "log", "--format=%s", "upstream..").split("\n") == ["Add d", MESSAGE.split("\n")[0]]
    saved = [file.read_text() for file in (offline.root / "patches").glob("*.patch")]
    assert ["+ours" in text and "theirs" not in text for text in saved] == [True] * (1 if "--no-rebase" in move else 2)


@pytest.mark.parametrize("file", ["a", "b"])
@pytest.mark.parametrize("committing", ["--no-edit", "--message=Update", "--amend --no-edit"])
def test_a_squash_merge_of_the_upstream_is_no_patch(offline, up, checkout, file, committing):
    commit(up, {file: "theirs\n"})
    newest = commit(up, {"c": "theirs\n"})
    git(checkout, "fetch", up, "main")
    git(checkout, "merge", "--squash", "--strategy-option=ours", "FETCH_HEAD")
    git(checkout, "commit", *committing.split())
    assert f"--to {newest}" in call(offline, "patches", "save", expect=2)
    assert not any("theirs" in each.read_text() for each in (offline.root / "patches").iterdir())


def test_squashed_commits_of_the_users_or_cherry_picked_ones_are_a_patch(offline, up, checkout):
    commit(up, {"b": "theirs\n"}, "Fix"), commit(up, {"c": "theirs\n"}, "Fix more")
    git(checkout, "fetch", up, "main")
    git(checkout, "switch", "-c", "mine")
    commit(checkout, {"b": "mine\n"}, "Try")
    for command in ("switch patches", "merge --squash mine", "commit -m Mine"):
        git(checkout, *command.split())
    assert "added patches/0002-mine.patch" in call(offline, "patches", "save")
    for command in ("cherry-pick -Xtheirs upstream..FETCH_HEAD", "reset --soft HEAD~2", "commit -m Both"):
        git(checkout, *command.split())
    assert "added patches/0003-both.patch" in call(offline, "patches", "save")


def test_a_cherry_picked_commit_of_the_upstream_is_a_patch(offline, up, checkout):
    fix = commit(up, {"b": "theirs\n"}, "Fix")
    git(checkout, "fetch", up, "main")
    for command in (f"switch --detach {fix}", "switch patches", f"cherry-pick {fix}", "rebase --force-rebase upstream"):
        git(checkout, *command.split())
    assert "added patches/0002-fix.patch" in call(offline, "patches", "save")


def test_a_patch_that_the_rebase_drops_stays_for_the_pinned_commit(offline, up, checkout):
    git(checkout, "pull", "--rebase", up, "work")
    assert "kept patches/1.patch" in call(offline, "patches", "save")
    assert [file.name for file in (offline.root / "patches").iterdir()] == ["1.patch"]


def test_a_commit_of_the_users_under_the_patches_is_a_patch(offline, checkout):
    git(checkout, "switch", "--detach", "upstream")
    git(checkout, "rebase", commit(checkout, {"b": "mine\n"}, "First"), "patches")
    assert "added patches/0002-first.patch" in call(offline, "patches", "save")
    assert "+mine" in (offline.root / "patches/0002-first.patch").read_text()


@pytest.mark.parametrize("author", ["", "<>", "... <->", "a@example.invalid", "=?nothing?q?x?= <a@example.invalid>"])
def test_a_damaged_author_or_date_is_no_obstacle(offline, checkout, author):
    header = f"From: {author}\nDate: Thu, 1 Jan 1901 25:00:00\nSubject: Why\n\n".encode()
    call(offline.write({"patches/1.patch": header + diff("a", "one\n", "two\n")}), "patches", "edit")
    assert call(offline, "patches", "save") == "No patch changed.\n"
