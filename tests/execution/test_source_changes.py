"""What a step does to its copy of a source reaches the steps that need it, and nothing else does."""

import pytest

from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import Project, commit, git

LIST = "find . -name .git -prune -o -mindepth 1 -printf '%P %y %l\\n' | sort; grep -r . --exclude-dir=.git | sort"


def configure(project, needs, **scripts):
    text = '[sources.up]\nurl = "../up"\n'
    for name, script in (scripts | {"look": ":"}).items():
        text += f"[steps.{name}]\nworkdir = 'up'\ninputs = []\nneeds = {needs.get(name, [])}\n"
        text += f"run = '''{script}\n({LIST}) > \"$PIPELINE_OUT/seen\"'''\n"
    return project.configure(text)


def seen(project, step="look"):
    return (project.out(step) / "seen").read_text()


@pytest.fixture(autouse=True)
def up(tmp_path):
    commit(tmp_path / "up", {"aten/cuda/k.cu": "kernel\n", "stale.py": "stale\n", "a/x": "a\n", "b/x": "b\n"})
    return tmp_path / "up"


def test_deletions_and_moves_reach_the_next_step_and_so_does_their_end(run, offline):
    before = None
    for script in (
        "rm stale.py; mv aten/cuda aten/musa; echo new > gen.txt",
        "mv a c; mv b a; mv c b; mkdir empty; rm aten/cuda/k.cu",
        "rm stale.py; mkdir stale.py; echo in > stale.py/in; rm -r a; ln -s b a",
        "rm -r b; echo file > b",
        "true",
    ):
        run(configure(offline, {"look": ["port"]}, port=script), "look-cpu")
        assert seen(offline) == seen(offline, "port") != before, script
        before = seen(offline)


def test_a_later_steps_change_wins_in_whatever_order_they_are_needed(run, offline):
    needs = {"edit": ["make"], "idle": ["make"], "look": ["edit", "idle", "make"]}
    scripts = {"make": "echo 1 > g; echo 1 > h; rm stale.py", "edit": "rm g; echo 2 > h; echo back > stale.py"}
    run(configure(offline, needs, **scripts, idle="true"), "look-cpu")
    assert seen(offline) == seen(offline, "edit") != seen(offline, "idle")


def test_a_deleted_submodule_leaves_nothing(run, offline, up, tmp_path):
    commit(tmp_path / "lib", {"l": "l\n"})
    git(up, "submodule", "add", tmp_path / "lib", "lib")
    commit(up)
    run(configure(offline, {"look": ["port"]}, port="git submodule status | grep '^ '; rm -rf lib"), "look-cpu")
    assert seen(offline) == seen(offline, "port")
    assert "lib d" not in seen(offline)


def test_deletions_travel_with_an_export(run, offline, tmp_path):
    run(configure(offline, {"look": ["port"]}, port="mv aten ported"), "port-cpu", export=tmp_path / "export")
    other = configure(Project(tmp_path / "other", tmp_path / "cache2"), {"look": ["port"]}, port="mv aten ported")
    assert run(other, "look-cpu", imports=[tmp_path / "export"])["port"].status == "cached"
    assert seen(other) == seen(offline, "port")


def test_new_attributes_apply_to_files_that_did_not_change(run, offline):
    offline.configure(
        '[sources.up]\nurl = "../up"\npatches = "patches"\n[steps.look]\nworkdir = "up"\noutputs = ["a/x"]\nrun = ":"'
    )
    for rule, content in (("text", b"a\n"), ("text eol=crlf", b"a\r\n"), ("-text", b"a\n")):
        run(offline.write({"patches/1.patch": diff(".gitattributes", None, f"x {rule}\n")}), "look-cpu")
        assert (offline.out("look") / "a/x").read_bytes() == content


def test_two_independent_changes_to_one_file_are_refused(offline, run, tmp_path):
    commit(tmp_path / "both", {"f": ""})
    script = "echo {0} >>f; mkdir -p __pycache__; echo {0} >__pycache__/f"
    step = ('[steps.{0}]\nworkdir = "up"\nneeds = {1}\nrun = "' + script + '"\n').format
    steps = (
        step("a", []) + step("b", []) + step("after", ["a"]) + step("ordered", ["after", "a"]) + step("c", ["a", "b"])
    )
    offline.configure('[sources.up]\nurl = "../both"\n' + steps)
    assert run(offline, "ordered-cpu")["ordered"].succeeded
    output = call(offline, "run", "c-cpu", "--runtime", "host", expect=2)
    assert "a-cpu and b-cpu both changed up/f. Make one need the other" in output
