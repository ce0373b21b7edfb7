"""A patch is skipped only on evidence, and its hunks never land in a function that only looks like theirs."""

import re
import subprocess

import pytest

from pipeline.agent import patching
from pipeline.agent.repository import LocalRepository
from pipeline.agent.upstream import Upstream
from tests.support.diffs import diff
from tests.support.projects import commit, git, write


def function(name, guard=False, b="b()", c="c()"):
    extra = "  guard();\n" if guard else ""
    return f"void {name}(){{\n  a();\n  {b};\n  {c};\n{extra}  d();\n  e();\n  f();\n}}\n"


F1, F2, GUARDED1, GUARDED2 = function("f1"), function("f2"), function("f1", True), function("f2", True)
CHANGED1, TOP = function("f1", b="b(1)"), "".join(f"int v{number};\n" for number in range(9))
TEXT = "".join(f"line {number}\n" for number in range(20))


def staged(up):
    """The working tree's changes as a patch. They are then undone."""
    git(up, "add", "--all")
    data = subprocess.check_output(["git", "diff", "--cached", "--binary", "-M"], cwd=up)
    git(up, "reset", "--hard")
    return data


def apply(up, data):
    top = {"path": "", "commit": git(up, "rev-parse", "HEAD"), "tags": {}, "mirror": str(up / ".git")}
    upstream = Upstream(LocalRepository(up.parent / "scratch"), {"repositories": [top], "edits": []})
    return *patching.apply(upstream, data, 1), upstream


@pytest.mark.parametrize("form", ["git", "diff -u"])
@pytest.mark.parametrize(
    ("history", "outcome", "result"),
    [
        ([F1 + GUARDED2], "applied", GUARDED1 + GUARDED2),
        ([F1 + F2, TOP + F1 + F2], "applied", TOP + GUARDED1 + F2),
        ([F1 + GUARDED2, CHANGED1 + GUARDED2], "failed", None),
        ([F1, CHANGED1 + GUARDED2], "failed", None),
        ([F1 + F2, CHANGED1 + F2], "applied", function("f1", True, b="b(1)") + F2),
        ([F1 + F2, function("f1", c="c(1)") + F2], "failed", None),
        ([F1 + F2, GUARDED1 + F2], "contained", None),
        ([F1 + F2, TOP + GUARDED1 + F2], "contained", None),
        ([F1 + F2, GUARDED1 + F2, function("f1", True, c="c(1)") + F2], "contained", None),
        ([F1, GUARDED1, F1], "applied", GUARDED1),
        ([F1, GUARDED1, function("f1", c="c(1)")], "failed", None),
        ([F1 + TOP, TOP + F1], "applied", TOP + GUARDED1),
        ([F1, GUARDED1, GUARDED1.replace("guard()", "guard(1)")], "failed", None),
        ([F1, GUARDED1, GUARDED1.replace("  ", "\t")], "contained", None),
        ([F1, GUARDED1, GUARDED1.replace("guard()", "guard(\n  )")], "contained", None),
    ],
    ids=range(15),
)
def test_twin_functions(up, form, history, outcome, result):
    commit(up, {"a.c": history[0]})
    write(up, {"a.c": history[0].replace(F1, GUARDED1)})
    data = staged(up) if form == "git" else diff("a.c", history[0], history[0].replace(F1, GUARDED1))
    for text in history[1:]:
        commit(up, {"a.c": text})
    found, _, upstream = apply(up, data)
    assert (found, upstream.file("a.c").text.decode()) == (outcome, result or history[-1])


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (CHANGED1 + GUARDED2, "failed"),
        (GUARDED1 + F2, "contained"),
        (CHANGED1 + F2, "failed"),
        (GUARDED2, "failed"),
        (F2 + GUARDED1, "failed"),
        (F2 + CHANGED1, "failed"),
    ],
    ids=range(6),
)
def test_twin_functions_without_history(up, text, outcome):
    commit(up, {"a.c": text})
    found, _, upstream = apply(up, re.sub(rb"@@\n", b"@@ void f1(){\n", diff("a.c", F1, GUARDED1)))
    assert (found, upstream.file("a.c").text.decode()) == (outcome, text)


def test_a_deletion_needs_a_commit_that_deleted_the_file(up):
    commit(up, {"gone": "x\n", "moved": TEXT})
    deleted = commit(up, {"gone": None, "moved": None, "there": TEXT})
    assert apply(up, diff("gone", "x\n", None))[:2] == ("contained", f"commit {deleted[:12]} deleted gone")
    assert apply(up, diff("never", "x\n", None))[:2] == ("failed", "never: does not exist upstream")
    assert apply(up, diff("moved", TEXT, None))[1].endswith("upstream renamed moved to there")


@pytest.mark.parametrize(
    "change",
    [
        lambda up: write(up, {"new": "1\n", "empty": ""}),
        lambda up: write(up, {"blob": b"\0two", "other": b"\0"}),
        lambda up: (up / "a").chmod(0o755),
        lambda up: (up / "a").rename(up / "é b"),
        lambda up: write(up, {"a": None, "b": TEXT + "no newline"}),
        lambda up: ((up / "a").unlink(), (up / "a").symlink_to("blob")),
    ],
    ids=["new", "binary", "mode", "rename", "rename and edit", "file to link"],
)
def test_each_kind_of_change_applies_until_upstream_takes_it(up, change):
    commit(up, {"a": TEXT, "blob": b"\0one"})
    change(up)
    data = staged(up)
    outcome, _, upstream = apply(up, data)
    tree = upstream.repository.git("write-tree")
    change(up)
    commit(up)
    assert (outcome, tree) == ("applied", git(up, "rev-parse", "HEAD^{tree}"))
    assert apply(up, data)[0] == "contained"


def test_several_commits_in_one_patch_and_a_patch_that_is_only_partly_upstream(up):
    one, two = TEXT.replace("line 9", "one"), TEXT.replace("line 9", "two")
    data = diff("a", TEXT, one) + diff("a", one, two)
    commit(up, {"a": TEXT})
    assert apply(up, data)[2].file("a").text.decode() == two
    commit(up, {"a": TOP + two})
    assert apply(up, data)[0] == "contained"
    outcome, detail, _ = apply(up, data + diff("n", None, "new\n"))
    assert (outcome, detail.split("; ")[-1]) == ("failed", "upstream has only a part of it, in a")


@pytest.mark.parametrize(("upstream", "outcome"), [("taken", "contained"), ("changed", "failed")])
def test_twin_methods_of_one_class(up, upstream, outcome):
    def module(first, second):
        return f"class A:\n    def f(self):\n{first}\n    def g(self):\n{second}"

    plain = "".join(f"        {name}()\n" for name in "abcdef")
    guarded = plain.replace("c()\n", "c()\n        guard()\n")
    commit(up, {"a.py": module(plain, plain)})
    commit(up, {"a.py": TOP + module(guarded if upstream == "taken" else plain.replace("c()", "c(1)"), plain)})
    assert apply(up, diff("a.py", module(plain, plain), module(guarded, plain)))[0] == outcome


def test_hunks_out_of_order_apply_as_in_git(up):
    commit(up, {"a": TEXT})
    late, early = diff("a", TEXT, TEXT.replace("line 15", "late")), diff("a", TEXT, TEXT.replace("line 5", "early"))
    result = apply(up, late + early[early.index(b"@@") :])[2].file("a").text.decode()
    assert result == TEXT.replace("line 15", "late").replace("line 5", "early")


@pytest.mark.parametrize("how", ["edited", "added to", "a new file"])
def test_an_index_line_counts_only_if_the_hunks_agree_with_it(up, how):
    taken = {"new": "five\n"} if how == "a new file" else {"a": TEXT.replace("line 5", "five")}
    commit(up, {"a": TEXT})
    write(up, taken)
    data, more = staged(up), diff("a", TEXT, TEXT.replace("line 15", "more"))
    commit(up, taken)
    assert apply(up, data)[1].endswith("is identical to the patch's result")
    by_hand = data + more[more.index(b"@@") :] if how == "added to" else data.replace(b"+five", b"+FIVE")
    assert apply(up, by_hand)[0] == "failed"


@pytest.mark.parametrize(
    ("before", "after", "later"),
    [
        ("use(p);\n", "if (p) use(p);\n", "use(ptr);\n"),
        ("free(p);\n", "", "free(ptr);\n"),
        ("use(p);\nlock();\n", "lock();\nuse(p);\n", "use(ptr);\nlock(1);\n"),
    ],
    ids=["a changed line", "a removed line", "a new order"],
)
def test_a_patch_fails_if_upstream_took_it_and_rewrote_its_lines(up, before, after, later):
    before, after, later = (TEXT.replace("line 9\n", lines) for lines in (before, after, later))
    commit(up, {"a": before})
    took = commit(up, {"a": after})
    commit(up, {"a": after + "more\n"})
    commit(up, {"a": later})
    outcome, detail, _ = apply(up, diff("a", before, after))
    assert outcome == "failed"
    assert re.search(f"commit {took[:12]} took the change to a.*delete the patch", detail)
