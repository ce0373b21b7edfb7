"""`pipeline patches`, which runs the same code as the patch stage, on the host."""

import re
import subprocess

import pytest

from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git, write

TEXT = "".join(f"line {number}\n" for number in range(1, 31))
ONE = TEXT.replace("line 2\n", "first\n")
TWO = ONE.replace("first\n", "second\n")


@pytest.fixture
def patched(offline, up):
    commit(up, {"a.txt": TEXT, "b.txt": TEXT, "dos.txt": b"one\r\ntwo\r\n"})
    return offline.configure('[sources.up]\nurl = "../up.git"\npatches = "patches"')


def edit(project, *flags):
    call(project, "patches", "edit", *flags)
    return project.root / ".pipeline/edit/up"


def test_byte_order_then_a_series_file(patched):
    patched.write(
        {"patches/B.diff": diff("a.txt", TEXT, ONE), "patches/a.patch": diff("a.txt", ONE, TWO), "patches/README": ""}
    )
    assert (edit(patched) / "a.txt").read_text() == TWO
    patched.write({"patches/series": b"\xef\xbb\xbf# the order\r\na.patch \r\n\r\nB.diff -p1 # late\r\n"})
    assert "FAILS    patches/a.patch" in call(patched, "patches", "check", expect=1)
    patched.write({"patches/series": "B.diff\n"})
    assert "does not mention a.patch" in call(patched, "patches", "check", expect=2)
    patched.write({"patches/series": "B.diff\na.patch\nc.patch\n"})
    assert "series:3: there is no patch 'c.patch'" in call(patched, "patches", "check", expect=2)


def test_mail_headers_and_new_renamed_and_binary_files(patched, up):
    git(up, "checkout", "-b", "work")
    git(up, "mv", "b.txt", "c.txt")
    commit(up, {"blob": bytes(range(256)), "new/n.txt": "new\n", "dos.txt": b"one\r\n2\r\n"}, "Do it all\n\nWhy.")
    mail = subprocess.check_output(["git", "format-patch", "-1", "--stdout"], cwd=up)
    git(up, "checkout", "main")
    folder = edit(patched.write({"patches/1.patch": mail}))
    assert git(folder, "rev-parse", "HEAD^{tree}") == git(up, "rev-parse", "work^{tree}")
    assert git(folder, "log", "-1", "--format=%B") == "Do it all\n\nWhy.\n\nPatch: patches/1.patch"


@pytest.mark.parametrize(
    "saved",
    [lambda d: d.replace(b"\n", b"\r\n"), lambda d: b"\xef\xbb\xbf" + d, lambda d: d.rstrip(b"\n")],
    ids=["CRLF", "BOM", "no last newline"],
)
def test_how_an_editor_saved_it_changes_nothing(patched, saved):
    patched.write(
        {"patches/1.patch": saved(diff("a.txt", TEXT, ONE)), "patches/2.patch": saved(diff("n", None, "new\n"))}
    )
    folder = edit(patched)
    assert ((folder / "a.txt").read_bytes(), (folder / "n").read_bytes()) == (ONE.encode(), b"new\n")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda d: d.decode().encode("utf-16"), "it is UTF-16"),
        (lambda d: d.replace(b"\n", b"\r"), "end in CR alone"),
        (lambda d: d.replace(b"\n", b" \n"), "spaces were added"),
    ],
)
def test_an_editors_damage_is_named(patched, saved, cause):
    patched.write({"patches/1.patch": saved(diff("a.txt", TEXT, ONE))})
    assert cause in call(patched, "patches", "check", expect=1)


def test_check_shows_what_survives_a_newer_upstream(patched, up):
    patched.write(
        {
            "patches/1.patch": diff("a.txt", TEXT, ONE),
            "patches/2.patch": diff("b.txt", TEXT, ONE.replace("line 25\n", "late\n")),
            "patches/3.patch": diff("n", None, "new\n"),
            "patches/41.diff": diff("a.txt", ONE, ONE.replace("line 20\n", "draft\n")),
        }
    )
    assert "4 of 4 patches apply or are already upstream" in call(patched, "patches", "check")
    git(up, "checkout", "-b", "next")
    commit(
        up, {"a.txt": ONE.replace("line 20\n", "final\n"), "b.txt": TEXT.replace("line 25\n", "moved\n")}, "It (#41)"
    )
    assert call(patched, "patches", "check", "--ref", "next", expect=1).splitlines()[1:] == [
        "  upstream patches/1.patch: a three-way merge changes nothing in a.txt",
        "  FAILS    patches/2.patch: b.txt: hunk #2 (line 22) does not apply",
        "  applies  patches/3.patch",
        "  FAILS    patches/41.diff: a.txt: hunk #1 (line 17) does not apply",
        "2 of 4 patches apply or are already upstream",
    ]


def test_edit_and_save_round_trip(patched):
    untouched = b"Why it is needed.\n\n" + diff("b.txt", TEXT, ONE)
    patched.write(
        {"patches/01-b.patch": untouched, "patches/02-a.patch": b"Subject: Mend a\n\n" + diff("a.txt", TEXT, ONE)}
    )
    folder = edit(patched)
    assert git(folder, "log", "--format=%s", "upstream..").split("\n") == ["Mend a", "Why it is needed."]
    assert "No patch changed" in call(patched, "patches", "save")
    write(folder, {"a.txt": TWO})
    assert "uncommitted" in call(patched, "patches", "save", expect=2)
    git(folder, "commit", "--all", "--amend", "--no-edit")
    commit(folder, {"blob": bytes(range(256))}, "Add a blob")
    assert "unsaved work" in call(patched, "patches", "edit", expect=2)
    assert call(patched, "patches", "save").splitlines() == [
        "updated patches/02-a.patch",
        "added patches/0003-add-a-blob.patch",
        "updated patches/series",
    ]
    assert (patched.root / "patches/01-b.patch").read_bytes() == untouched
    assert (patched.root / "patches/02-a.patch").read_text().startswith("Subject: Mend a\n\ndiff --git")
    tree = git(folder, "rev-parse", "HEAD^{tree}")
    assert git(edit(patched), "rev-parse", "HEAD^{tree}") == tree
    git(folder, "reset", "--hard", "HEAD~")
    assert "removed patches/0003-add-a-blob.patch" in call(patched, "patches", "save")
    assert (patched.root / "patches/series").read_text() == "01-b.patch\n02-a.patch\n"


@pytest.mark.parametrize(
    ("rest", "code"),
    [("", 2), ("# see also fix.patch", 2), ("# fix.patch.old", 2), ("# fix.patch", 0), ("#./fix.patch -p0 # slow", 0)],
)
def test_a_series_file_mentions_a_patch_only_by_its_whole_name(patched, rest, code):
    files = {"cuda-fix.patch": diff("a.txt", TEXT, ONE), "fix.patch": "", "series": f"cuda-fix.patch\n{rest}\n"}
    write(patched.root / "patches", files)
    assert ("does not mention fix.patch" if code else "1 of 1") in call(patched, "patches", "check", expect=code)


def test_save_does_not_undo_an_edit_to_a_patch_file(patched):
    edit(patched.write({"patches/1.patch": diff("a.txt", TEXT, ONE)}))
    patched.write({"patches/1.patch": diff("a.txt", TEXT, TWO)})
    assert "has changed since" in call(patched, "patches", "save", expect=2)


def test_a_submodule_has_its_own_history(patched, up, tmp_path):
    commit(tmp_path / "lib", {"a": TEXT, "gone": "x\n"})
    commit(tmp_path / "lib", {"a": None, "b": "top\n" + ONE, "gone": None})
    git(up, "submodule", "add", "../lib", "lib")
    commit(up)
    patched.write({"patches/1.patch": diff("lib/a", TEXT, ONE) + diff("lib/gone", "x\n", None)})
    assert "upstream patches/1.patch: a three-way merge changes nothing in lib/b" in call(patched, "patches", "check")


FIRST, MODE = diff("a.txt", TEXT, ONE), b"diff --git a/b.txt b/b.txt\nold mode 100644\nnew mode 100755\n"
CONTEXT_DIFF = b"*** a/b.txt\n--- b/b.txt\n***************\n*** 1 ****\n--- 1,2 ----\n  line 1\n+ new\n"


@pytest.mark.parametrize(
    ("before", "ignored", "after"),
    [
        (b"", b"Binary files a/bin and b/bin differ\n", FIRST),
        (FIRST, b"Only in b: newfile\n", b""),
        (MODE, b"Only in b: newfile\n", b""),
        (FIRST, b"+more\n", b""),
        (FIRST, b"+more\n", MODE),
        (FIRST + b" line 6\n", b"-line 7\n", b""),
        (FIRST, CONTEXT_DIFF, b""),
        (FIRST + b"diff a/b.txt b/b.txt\n", b"1a2\n> new\n", b""),
    ],
    ids=range(8),
)
def test_a_change_that_git_would_pass_over_is_named(patched, before, ignored, after):
    patched.write({"patches/1.patch": before + ignored + after})
    named = f"line {len(before.splitlines()) + 1} ({ignored.splitlines()[0].decode()})"
    assert named in call(patched, "patches", "check", expect=1)
    assert (edit(patched) / "1.patch.rej").read_bytes() == before + ignored + after


@pytest.mark.parametrize("options", [[], ["--no-signature"], ["--attach"], ["--cover-letter"]], ids=str)
def test_the_text_between_the_mails_of_an_mbox_is_no_change(patched, up, options):
    git(up, "checkout", "-b", "work")
    message = "Work\n\n- one\n+ two\nOnly in CI: three\nnew mode 100755"
    for files in ({"a.txt": ONE}, {"b.txt": None, "c.txt": TEXT}, {"blob": b"\0"}, {"a.txt": TWO}):
        commit(up, files, message)
    mbox = subprocess.check_output(["git", "format-patch", "main", "--stdout", *options], cwd=up)
    git(up, "checkout", "main")
    folder = edit(patched.write({"patches/1.patch": mbox}))
    assert git(folder, "rev-parse", "HEAD^{tree}") == git(up, "rev-parse", "work^{tree}")


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_diff_that_a_commit_message_quotes_is_not_applied(patched, gap):
    folder = edit(patched.write({"patches/1.patch": FIRST}))
    quoted = diff("b.txt", TEXT, ONE).decode()
    commit(folder, {"n": "new\n"}, f"Add n{gap}{quoted}\nOnly in b: x\n\n---\nThe end.")
    tree = git(folder, "rev-parse", "HEAD^{tree}")
    call(patched, "patches", "save")
    assert git(edit(patched), "rev-parse", "HEAD^{tree}") == tree
    assert all(words in git(folder, "log", "-1", "--format=%B") for words in ("+first", "The end."))


def test_a_patch_cannot_move_a_submodule(patched, up, tmp_path):
    old = commit(tmp_path / "lib", {"a": "1\n"})
    git(up, "submodule", "add", "../lib", "lib")
    commit(up)
    new = commit(tmp_path / "lib", {"a": "2\n"})
    header = f"diff --git a/lib b/lib\nindex {old[:7]}..{new[:7]} 160000\n".encode()
    patched.write({"patches/1.patch": header + diff("lib", *(f"Subproject commit {each}\n" for each in (old, new)))})
    assert "1.patch: lib is a submodule, and a patch cannot move" in call(patched, "patches", "check", expect=1)
    git(up, "submodule", "update", "--remote")
    commit(up)
    assert "the submodule lib is at the patch's commit" in call(patched, "patches", "check")


def test_a_patch_that_adds_a_submodule_fails(patched, up):
    git(up, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},third_party/new")
    patched.write({"patches/1.patch": f"{git(up, 'diff', '--cached')}\n".encode()})
    assert "the submodule third_party/new that it adds would stay empty" in call(patched, "patches", "check", expect=1)


def test_check_says_whether_it_took_a_pull_requests_head(patched, up):
    patched.write({"patches/1.patch": diff("a.txt", TEXT, ONE)})
    git(up, "checkout", "-b", "proposed")
    git(up, "update-ref", "refs/pull/7/head", head := commit(up, {"b.txt": ONE}))
    git(up, "checkout", "main")
    assert f"up at the head of pull request #7 ({head[:12]})" in call(patched, "patches", "check", "--ref=#7")
    squashed = commit(up, {"b.txt": ONE}, "Squashed (#7)")
    assert re.search(rf"up at \w+ \({squashed[:12]}\)", call(patched, "patches", "check", "--ref=#7"))


@pytest.mark.parametrize("flags", [[], ["--force"]], ids=str)
def test_another_edit_keeps_all_that_is_not_the_series(patched, up, flags):
    commit(up, {".gitignore": "*.notes\n"})
    folder = edit(patched.write({"patches/1.patch": FIRST}))
    git(folder, "switch", "-c", "idea")
    commit(folder, {"b.txt": "on a branch\n"})
    git(folder, "switch", "patches")
    write(folder, {"b.txt": "stashed\n", "todo.notes": "ignored\n", ".git/hooks/pre-push": "a hook\n"})
    git(folder, "stash")
    commit(up, {"new.txt": "new\n"})
    edit(patched, *flags)
    assert [git(folder, "show", f"{ref}:b.txt") for ref in ("idea", "stash")] == ["on a branch", "stashed"]
    found = [(folder / name).read_text() for name in ("todo.notes", ".git/hooks/pre-push", "a.txt", "new.txt")]
    assert found == ["ignored\n", "a hook\n", ONE, "new\n"]
    assert "No patch changed" in call(patched, "patches", "save")
    commit(up, {"todo.notes": "the upstream's\n", ".gitignore": None})
    assert "todo.notes" in call(patched, "patches", "edit", *flags, expect=2)
    assert (folder / "todo.notes").read_text() == "ignored\n"


def test_commits_are_unsaved_work_also_while_another_branch_is_checked_out(patched):
    folder = edit(patched.write({"patches/1.patch": FIRST}))
    commit(folder, {"b.txt": "mine\n"})
    git(folder, "switch", "--detach", "HEAD~")
    assert "unsaved work" in call(patched, "patches", "edit", expect=2)
    write(folder, {"a.txt": "changed\n", "untracked": ""})
    assert git(edit(patched, "--force"), "status", "--porcelain", "--branch") == "## patches"


def test_edit_leaves_a_folder_that_it_did_not_make(patched):
    patched.write({"patches/1.patch": FIRST, ".pipeline/edit/up/mine": "mine"})
    assert "Move it away" in call(patched, "patches", "edit", "--force", expect=2)
    assert (patched.root / ".pipeline/edit/up/mine").read_text() == "mine"


@pytest.mark.parametrize("name", ["kernels/2.patch", "old/deep/2.DIFF", "2-without-a-suffix"])
def test_a_patch_that_no_series_would_apply_is_an_error(patched, name):
    second = diff("b.txt", TEXT, ONE)
    patched.write({f"patches/{each}": second for each in (name, ".pc/2.patch", "1.patch.orig")})
    patched.write({"patches/1.patch": FIRST, "patches/docs/README": "Why.\n"})
    assert f"no series would apply patches/{name}." in call(patched, "run", "patch-cpu", "--dry-run", expect=2)
    for line, count in ((name, 2), (f"# {name}", 1), (f"# {re.sub('/.*', '/', name)}", 1)):
        assert f"{count} of {count}" in call(patched.write({"patches/series": f"1.patch\n{line}"}), "patches", "check")


def test_check_covers_each_series_that_a_target_a_cell_or_a_switch_gives(patched):
    folders = {"cell": "python == '3.12'", "switch": "options.fp64", "never": "options.mode == 'other'"}
    listed = "".join(f', {{ path = "patches/{name}", when = "{when}" }}' for name, when in folders.items())
    config = "[options]\nfp64 = false\nmode = 'plain'\n[targets.cpu]\nmatrix.python = ['3.10', '3.11', '3.12']\n"
    patched.configure(f'{config}[sources.up]\nurl = "../up.git"\npatches = ["patches"{listed}]')
    patched.write({"patches/1.patch": FIRST} | {f"patches/{name}/2.patch": diff("b.txt", ONE, TWO) for name in folders})
    output = call(patched, "patches", "check", expect=1)
    assert output.count("applies  patches/1.patch") == 4
    assert set(re.findall(r"FAILS +patches/(\w+)", output)) == {"cell", "switch"}
    assert "patches/never was not checked" in output
    assert "1 of 1" in call(patched, "patches", "check", "--target=cpu-py3.10", "--set=fp64=false")
