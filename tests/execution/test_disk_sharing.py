"""Steps share what they only read, and no step can change what another gets."""

import os
import random

import pytest

from pipeline.model.trees import Entry
from pipeline.storage.folders import Folder
from pipeline.storage.store import LARGE_FILE, DamagedBlob, Store
from tests.support.diffs import diff
from tests.support.projects import commit

LIST = "find . -name .git -prune -o -mindepth 1 -printf '%P %y %m %l\\n' | sort; grep -r . --exclude-dir=.git | sort"
LOOK = f'({LIST}; git status --short) > "$PIPELINE_OUT/seen"'


@pytest.fixture
def up(tmp_path):
    commit(tmp_path / "up", {"a/x": "a\n", "b/x": "b\n", "module.py": "value = 1\n"})


def configure(project, source="", **scripts):
    steps = (f"[steps.{name}]\nworkdir = 'up'\nrun = '''{script}'''\n" for name, script in scripts.items())
    return project.configure(f'[sources.up]\nurl = "../up"\n{source}\n{"".join(steps)}')


def copies(project):
    return len(list((project.root / ".pipeline").rglob("module.py")))


@pytest.mark.parametrize("source", ["", "project-at = 'a/plugin'"])
def test_steps_that_only_read_a_source_leave_one_copy(run, offline, up, source):
    configure(offline, source, one=LOOK, two=f"{LOOK}; python -c 'import module'", three=LOOK)
    for name in ("one", "two", "three"):
        assert run(offline, f"{name}-cpu")[name].status == "passed"
        assert copies(offline) == 1
    assert len({(offline.out(name) / "seen").read_text() for name in ("one", "two", "three")}) == 1


@pytest.mark.slow
def test_nothing_that_a_step_does_to_its_copy_reaches_a_step_that_does_not_need_it(run, offline, up):
    run(configure(offline, look=LOOK), "look-cpu")
    pristine = (offline.out("look") / "seen").read_text()
    for script in (
        "chmod 600 a/x",
        "chmod 700 a",
        "touch -r a/x $HOME/t; echo c > a/x; touch -r $HOME/t a/x",
        "mv a c; mv b a; mv c b; rm module.py; mkdir empty",
        "mkdir __pycache__; echo 1 > __pycache__/x; git rm -q --cached a/x",
        "cd ..; mv up ../home/up; ln -s ../home/up up",
    ):
        assert run(configure(offline, look=LOOK, meddle=script), "meddle-cpu")["meddle"].status == "passed"
        run(offline, "look-cpu", no_cache=True)
        assert (offline.out("look") / "seen").read_text() == pristine, script


def test_a_copy_passes_on_without_the_last_steps_generated_files_or_patches(run, offline, up):
    offline.configure(f"""
        [sources.up]
        url = "../up"
        patches = "patches"
        [steps.port]
        workdir = "up"
        run = "echo new > generated; echo B > b/x"
        [steps.after]
        needs = ["port"]
        run = "grep B $PIPELINE_SOURCE_UP/b/x"
        [steps.apart]
        workdir = "up"
        run = '''{LOOK}'''
    """).write({"patches/README": ""})
    run(offline, "apart-cpu")
    pristine = (offline.out("apart") / "seen").read_text()
    assert run(offline.write({"patches/1.patch": diff("a/x", "a\n", "A\n")}), "after-cpu")["after"].status == "passed"
    run(offline.write({"patches/1.patch": None}), "apart-cpu", no_cache=True)
    assert (offline.out("apart") / "seen").read_text() == pristine
    assert copies(offline) == 2  # The spare, and the one that `port` wrote to.


def test_a_step_with_a_build_folder_keeps_its_copy_and_its_times(run, offline, up):
    offline.configure("""
        [sources.up]
        url = "../up"
        [steps.build]
        workdir = "up"
        keep = ["$PIPELINE_BUILD"]
        run = "stat -c %y a/x | tee $PIPELINE_BUILD/t > $PIPELINE_OUT/t"
        [steps.other]
        workdir = "up"
        run = "touch a/x"
    """)
    run(offline, "build-cpu")
    before = (offline.out("build") / "t").read_text()
    run(offline, "other-cpu")
    assert run(offline.write({"edit": ""}), "build-cpu")["build"].build == "incremental"
    assert (offline.out("build") / "t").read_text() == before


def large_files(project):
    """How many times the disk holds a large file."""
    files = [file for folder in (project.root, project.cache) for file in folder.rglob("*") if file.is_file()]
    return len({file.stat().st_ino for file in files if file.stat().st_size == LARGE_FILE})


def test_a_large_output_leaves_the_workspace_unless_it_is_kept(run, offline):
    config = f"[steps.make]\noutputs = ['dist/*']\nrun = 'mkdir -p dist; head -c {LARGE_FILE} /dev/zero > dist/big'\n"
    run(offline.configure(config), "make-cpu")
    assert large_files(offline) == 2
    run(offline.configure(config + "keep = ['dist']"), "make-cpu")
    assert large_files(offline) == 3


@pytest.mark.slow
def test_steps_read_a_large_result_from_the_store_and_cannot_change_it(project):
    config = f"""
        [steps.make]
        inputs = ["letter"]
        run = 'head -c {LARGE_FILE} /dev/zero | tr "\\0" $(cat letter) > $PIPELINE_OUT/big'
        [steps.meddle]
        needs = ["make"]
        run = '''
        cd $PIPELINE_STEP_MAKE
        for attempt in "echo x >> big" "chmod +x big" "ln big $HOME/link"; do ! eval "$attempt" || exit 1; done
        '''
        [steps.build]
        needs = ["make"]
        keep = ["$PIPELINE_BUILD"]
        run = '''
        test $PIPELINE_BUILD/first -nt $PIPELINE_STEP_MAKE/big || head -c 1 $PIPELINE_STEP_MAKE/big >> $PIPELINE_BUILD/first
        cp $PIPELINE_BUILD/first $PIPELINE_OUT
        '''
    """  # noqa: E501
    project.configure(config, {"letter": "a"}).run("ci-cpu")
    assert large_files(project) == 2  # In the store, and in .pipeline/out.
    project.write({"edit": ""}).run("build-cpu")
    assert (project.out("build") / "first").read_text() == "a"
    project.write({"letter": "b"}).run("build-cpu")
    assert (project.out("build") / "first").read_text() == "ab"


def test_a_linked_file_has_its_own_mode_and_is_verified(tmp_path):
    store = Store(tmp_path / "cache")
    digest = store.add_bytes(random.Random(1).randbytes(LARGE_FILE))

    def linked(name, kind):
        Folder(tmp_path / name, tmp_path / f"{name}.stamps", store).sync({"file": Entry(kind, digest)}, link=True)
        return (tmp_path / name / "file").stat()

    found = [linked(name, kind) for name, kind in (("a", "exec"), ("b", "file"), ("c", "exec"))]
    assert [status.st_mode & 0o777 for status in found] == [0o755, 0o644, 0o755]
    assert found[0].st_ino == found[2].st_ino == os.stat(store.path(digest)).st_ino
    with open(store.path(digest), "r+b") as blob:
        blob.write(b"damage")
    with pytest.raises(DamagedBlob):
        linked("d", "exec")
