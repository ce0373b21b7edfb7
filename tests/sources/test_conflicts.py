"""`pipeline patches edit` and `save` on an upstream that has moved on: no hunk is lost."""

import json
import os
import random
import re
import shutil
import subprocess

import pytest

from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git, write

TEXT = "".join(f"line {number}\n" for number in range(1, 31))
OURS, THEIRS = TEXT.replace("line 2\n", "upstream\n"), TEXT.replace("line 2\n", "vendor\n")
SEEDS = int(os.environ.get("PIPELINE_TEST_PATCH_SEEDS", 12))


@pytest.fixture
def patched(offline, up):
    commit(up, {"a": TEXT, "b": TEXT.upper()})
    return offline.configure('[sources.up]\nurl = "../up.git"\npatches = "patches"')


def edit(project):
    call(project, "patches", "edit")
    return project.root / ".pipeline/edit/up"


def patch_files(project):
    return {file.name: file.read_bytes() for file in (project.root / "patches").iterdir()}


def test_a_hunk_follows_its_renamed_file_while_another_conflicts(patched, up):
    patched.write({"patches/1.patch": diff("a", TEXT, THEIRS) + diff("b", TEXT.upper(), TEXT.upper() + "VENDOR\n")})
    commit(up, {"a": OURS, "b": None, "c": TEXT.upper()})
    folder = edit(patched)
    assert git(folder, "status", "--porcelain").split("\n") == ["UU a", "M  c"]
    assert "conflicts in: a" in call(patched, "patches", "save", expect=2)
    git(folder, "commit", "--all", "--amend", "--no-edit")
    assert "conflict markers in a" in call(patched, "patches", "save", expect=2)
    write(folder, {"a": THEIRS})
    git(folder, "commit", "--all", "--amend", "--no-edit")
    assert call(patched, "patches", "save").splitlines() == ["updated patches/1.patch", "  it no longer changes b"]
    folder = edit(patched)
    assert ((folder / "a").read_text(), (folder / "c").read_text()) == (THEIRS, TEXT.upper() + "VENDOR\n")


def test_mergetool_gets_three_versions_and_later_patches_follow(patched, up):
    later = THEIRS.replace("line 4\n", "later\n")
    patched.write({"patches/1.patch": diff("a", TEXT, THEIRS), "patches/2.patch": diff("a", THEIRS, later)})
    commit(up, {"a": OURS})
    edit(patched)
    folder = edit(patched)  # Conflicts that nobody has touched are not unsaved work.
    tool = 'cat "$BASE" "$LOCAL" "$REMOTE" > ../seen; cp "$REMOTE" "$MERGED"'
    git(folder, "-c", f"mergetool.t.cmd={tool}", "-c", "mergetool.keepBackup=false", "mergetool", "-y", "--tool=t")
    assert (folder.parent / "seen").read_text() == TEXT + OURS + THEIRS
    assert "unsaved work" in call(patched, "patches", "edit", expect=2)
    git(folder, "-c", "core.editor=true", "rebase", "--continue")
    assert call(patched, "patches", "save").splitlines() == ["updated patches/1.patch"]
    assert (edit(patched) / "a").read_text() == later


@pytest.mark.parametrize(
    ("patch", "upstream", "status"),
    [
        (diff("n", None, "vendor\n"), {"n": "upstream\n"}, "AA n"),
        (diff("a", TEXT, THEIRS), {"a": None}, "DU a"),
        (diff("a", TEXT, None), {"a": OURS}, "UD a"),
        (diff("a", OURS, THEIRS), {}, "UU a"),
        (diff("never", TEXT, THEIRS), {}, "DU never"),
        (diff("a", TEXT, THEIRS), {"a": OURS, ".gitattributes": "* merge=union\n"}, "UU a"),
    ],
    ids=["both add", "upstream deletes", "the patch deletes", "no base", "no file", "a merge driver"],
)
def test_each_kind_of_conflict_is_in_git_status(patched, up, patch, upstream, status):
    commit(up, upstream)
    assert git(edit(patched.write({"patches/1.patch": patch})), "status", "--porcelain") == status


@pytest.mark.parametrize("patch", [diff("never", "x\n", None), diff("a/b", None, "x\n"), b"no diff\n"])
def test_what_cannot_be_merged_is_left_as_a_rej_file(patched, patch):
    folder = edit(patched.write({"patches/1.patch": patch}))
    assert [file.read_bytes() for file in folder.glob("*.rej")] == [patch]
    assert ".rej. Apply it by hand" in call(patched, "patches", "save", expect=2)


@pytest.mark.parametrize("how", ["--abort", "--quit"])
def test_an_abandoned_rebase_deletes_no_patch(patched, how):
    patched.write({"patches/1.patch": diff("a", OURS, THEIRS), "patches/2.patch": diff("n", None, "new\n")})
    before, folder = patch_files(patched), edit(patched)
    git(folder, "rebase", how)
    git(folder, "reset", "--hard")
    assert "was abandoned" in call(patched, "patches", "save", expect=2)
    assert patch_files(patched) == before


def test_a_patch_that_the_rebase_empties_keeps_its_file(patched, up):
    both = THEIRS.replace("line 20\n", "taken\n")
    patched.write({"patches/1.patch": diff("a", TEXT, THEIRS), "patches/2.patch": diff("a", THEIRS, both)})
    commit(up, {"a": OURS.replace("line 20\n", "taken\n")})
    write(folder := edit(patched), {"a": both})
    git(folder, "add", "a")
    assert "kept patches/2.patch as it is" in call(patched, "patches", "save")
    assert "upstream patches/2.patch" in call(patched, "patches", "check")


def test_save_keeps_a_patch_that_changes_nothing_or_has_a_trailer_of_its_own(patched):
    nothing = diff("a", TEXT, THEIRS) + diff("a", THEIRS, TEXT)
    patched.write({"patches/1.patch": nothing, "patches/2.patch": b"Why\n\nPatch: 7\n\n" + diff("n", None, "new\n")})
    edit(patched)
    assert call(patched, "patches", "save") == "No patch changed.\n"


def test_a_checkout_with_the_released_state_file_is_saved(patched):
    folder = edit(patched.write({"patches/1.patch": diff("a", TEXT, THEIRS)}))
    state = json.loads((file := folder / ".git/pipeline-edit.json").read_text())
    patches = {name: {k: each[k] for k in ("file", "message", "diff")} for name, each in state["patches"].items()}
    file.write_text(
        json.dumps({key: state[key] for key in ("base", "head", "folders", "version")} | {"patches": patches})
    )
    assert call(patched, "patches", "save") == "No patch changed.\n"
    write(folder, {"a": OURS})
    git(folder, "commit", "--all", "--amend", "--no-edit")
    assert call(patched, "patches", "save") == "updated patches/1.patch\n"


def change_at_random(folder, chance, mark):
    """Every line that this writes is unique, and starts with `mark`."""
    for _ in range(chance.randint(1, 3)):
        files = sorted(file for file in folder.iterdir() if file.is_file())
        kind = chance.choice(["insert", "replace", "replace", "remove", "create", "rename", "delete"])
        line, free = f"{mark}{chance.getrandbits(40)}\n", folder / f"new{chance.randrange(3)}"
        if kind == "create" or not files:
            free.write_text(free.read_text() + line if free.exists() else line)
        elif kind == "delete":
            chance.choice(files).unlink()
        elif kind == "rename":
            chance.choice(files).rename(folder / f"{mark}{chance.getrandbits(20)}")
        else:
            lines = (file := chance.choice(files)).read_text().splitlines(True)
            at = chance.randrange(len(lines) + 1)
            lines[at : at + (kind != "insert")] = [] if kind == "remove" else [line]
            file.write_text("".join(lines))


def lines_in(folder):
    return {line for file in folder.iterdir() if file.is_file() for line in file.read_text().splitlines()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_edit_then_save_keeps_every_hunk_or_reports_it(patched, up, seed):
    chance = random.Random(seed)
    start = commit(up, {name: "".join(f"{name}{n}\n" for n in range(12)) for name in "abc"})
    original, commits = lines_in(up), []
    for number in range(chance.randint(1, 3)):
        change_at_random(up, chance, "vendor")
        commits.append(commit(up))
        data = subprocess.check_output(["git", "show", "--format=", chance.choice(["-M", "--no-renames"])], cwd=up)
        if data:
            patched.write({f"patches/{number}.patch": re.sub(rb"(?m)^index .*\n", b"", data) if seed % 2 else data})
    added, removed = lines_in(up) - original, original - lines_in(up)
    git(up, "reset", "--hard", chance.choice([start, start, commits[0]]))
    taken = lines_in(up)
    change_at_random(up, chance, "upstream")
    commit(up)
    added -= taken - lines_in(up)  # Upstream took these lines and then removed them.
    if seed % 3 == 0:  # An upstream without history, such as an imported release.
        shutil.rmtree(up / ".git")
        commit(up)

    before, folder, reported = patch_files(patched), edit(patched), set()
    while (folder / ".git/rebase-merge").exists():
        conflicts = git(folder, "diff", "--name-only", "--diff-filter=U").split()
        if conflicts:
            assert conflicts[0] in call(patched, "patches", "save", expect=2)
        assert patch_files(patched) == before
        # Without history, a renamed file is a missing one. Its conflict stands for all of its lines.
        reported |= {line for line in original if line[0] in conflicts and not (up / line[0]).exists()}
        for file in (folder / name for name in conflicts if (folder / name).exists()):  # Keep both sides.
            reported |= set(file.read_text().splitlines())
            file.write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", file.read_text()))
        git(folder, "add", "--all")
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", "rebase", "--continue"]
        subprocess.run(command, cwd=folder, env=os.environ | {"GIT_EDITOR": "true"}, capture_output=True)
    if rejected := "".join(file.read_text() for file in folder.glob("*.rej")):
        assert ".rej" in call(patched, "patches", "save", expect=2)
        assert patch_files(patched) == before
        reported |= {line[1:] for line in rejected.splitlines()}
    else:
        tree = git(folder, "rev-parse", "HEAD^{tree}")
        call(patched, "patches", "save")
        call(patched, "patches", "check")
        assert git(edit(patched), "rev-parse", "HEAD^{tree}") == tree
    assert added <= lines_in(folder) | (reported if rejected else set())
    assert removed & lines_in(folder) <= reported or rejected
