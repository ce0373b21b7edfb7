import os
import shutil

import pytest

from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import Project, commit

CONFIG = """
[options]
debug = false
unused = 1
[sources.up]
url = "../up.git"
patches = "patches"
[steps.build]
inputs = ["src"]
options = ["debug"]
pass-env = ["CFLAGS"]
run = 'cat src/a "$PIPELINE_SOURCE_UP/u" > "$PIPELINE_OUT/result"'
"""


def built(project, tmp_path):
    commit(tmp_path / "up.git", {"u": "1\n"})
    project.configure(CONFIG, {"src/a": "a\n", "src/b": "", "README": "", "patches/1.patch": diff("u", "1\n", "2\n")})
    (project.root / "src/link").symlink_to("a")
    project.run("build-cpu")
    return project


def test_a_result_is_restored_in_another_checkout_without_a_container(project, tmp_path):
    shutil.copytree(built(project, tmp_path).root, tmp_path / "other", symlinks=True, ignore=lambda *_: [".pipeline"])
    other = Project(tmp_path / "other", project.cache).write({"README": "edited"})
    ran = other.run("build-cpu", "--set", "unused=2")
    assert ran.statuses == {"image-cpu": "cached", "clone-cpu": "passed", "patch-cpu": "cached", "build-cpu": "cached"}
    assert (other.out("build") / "result").read_text() == "a\n2\n"
    assert not list(other.root.glob(".pipeline/work/*/*/root"))
    assert other.run("build-cpu", "--no-cache").statuses["build-cpu"] == "passed"


def test_why_names_each_input_that_changed(project, tmp_path):
    built(project, tmp_path)
    project.write({"patches/1.patch": b"A new header.\n\n" + diff("u", "1\n", "2\n")})
    assert "build-cpu is cached" in call(project, "why", "build-cpu")
    project.configure(
        CONFIG.replace("cat ", "cat  "), {"src/b": None, "src/c": "", "patches/1.patch": diff("u", "1\n", "3\n")}
    )
    (project.root / "src/a").chmod(0o755)
    (project.root / "src/link").unlink()
    (project.root / "src/link").symlink_to("c")
    output = call(project, "why", "build-cpu", "--set", "debug=true", env={"CFLAGS": "-O3"})
    assert output.partition("build-cpu would run:\n")[2].split("\n  ") == [
        "  steps.build.run changed",
        "patch patches/1.patch changed",
        "variable CFLAGS was added",
        "option debug changed from False to True",
        "file src/a changed",
        "file src/b was removed",
        "file src/c was added",
        "file src/link changed",
        "patched tree of up changed\n",
    ]
    assert (project.out("build") / "result").read_text() == "a\n2\n"


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_reader_stays_cached_when_the_result_is_the_same(project):
    project.configure(
        """
        [steps.build]
        run = 'grep -v "#" a > "$PIPELINE_OUT/a"'
        [steps.test]
        needs = ["build"]
        inputs = []
        run = "true"
        """,
        {"a": "code\n"},
    )
    project.run("test-cpu")
    ran = project.write({"a": "code\n# comment\n"}).run("test-cpu")
    assert (ran.statuses["build-cpu"], ran.statuses["test-cpu"]) == ("passed", "cached")
    assert project.write({"a": "other\n"}).run("test-cpu").step("test-cpu")["why"] == ["result of build changed"]


@pytest.mark.slow
@pytest.mark.each_engine
def test_only_changed_files_get_new_timestamps_and_each_option_has_its_folder(project, tmp_path):
    commit(tmp_path / "up.git", {"u": "1\n", "v": "1\n", "w": "1\n"})
    project.configure(
        """
        [options]
        debug = false
        [sources.up]
        url = "../up.git"
        patches = "patches"
        [steps.build]
        inputs = ["src"]
        keep = ["kept", "$PIPELINE_BUILD"]
        run = '''
        mkdir -p kept; test -e kept/stamp || touch -d 1990-01-01 kept/stamp
        find src "$PIPELINE_SOURCE_UP"/* -type f -newer kept/stamp -printf '%f\\n' | sort > "$PIPELINE_OUT/newer"
        ls "$PIPELINE_BUILD" > "$PIPELINE_OUT/before"
        touch kept/stamp "$PIPELINE_BUILD/object"; test ! -e litter; touch litter
        '''
        """,
        {
            "src/a": "1",
            "src/b": "1",
            "patches/1.patch": diff("u", "1\n", "2\n"),
            "patches/2.patch": diff("v", "1\n", "2\n"),
        },
    )

    def newer(files, *flags):
        project.write(files).run("build-cpu", *flags)
        return (project.out("build") / "newer").read_text().split(), bool((project.out("build") / "before").read_text())

    everything = ["a", "b", "u", "v", "w"], False
    assert newer({}) == everything
    assert newer({}, "--set", "debug=true") == everything
    assert newer({"src/a": "2", "patches/1.patch": diff("u", "1\n", "3\n")}) == (["a", "u"], True)
    assert newer({"src/b": None}) == (["a", "u", "v", "w"], False)
    assert newer({"patches/3.patch": diff("w", "1\n", None)}) == (["a", "u", "v"], False)


def test_ccache_serves_c_and_cxx_and_the_summary_says_so(project):
    project.configure('[steps.build]\nrun = "cc -c a.c; c++ -c b.cpp"', {"a.c": "int a;", "b.cpp": "int b;"})
    assert project.run("build-cpu").step("build-cpu")["ccache"] == [0, 2]
    assert "ccache 2/2 hits (100%)" in project.run("build-cpu", "--no-cache").output


@pytest.mark.slow
@pytest.mark.each_engine
def test_the_cache_keeps_to_its_limit_by_dropping_the_oldest(project):
    project.configure("""
        [cache]
        max-size = "2.5m"
        [options]
        n = 0
        [steps.build]
        run = 'head -c 1000000 /dev/urandom > "$PIPELINE_OUT/blob"'
    """)
    statuses = [project.run("build-cpu", "--set", f"n={n}").statuses["build-cpu"] for n in (1, 2, 1, 3, 1, 2)]
    assert statuses == ["passed", "passed", "cached", "passed", "cached", "passed"]
    assert sum(file.stat().st_size for file in project.cache.rglob("*") if file.is_file()) <= 2.5 * 2**20


def test_clean_by_target_or_whole(project):
    project.configure('[targets.a]\n[targets.b]\n[steps.build]\nrun = "touch $PIPELINE_OUT/x"').run(
        "build-a", "build-b"
    )
    call(project, "clean", "a")
    assert [os.listdir(project.root / ".pipeline" / kind) for kind in ("out", "work")] == [["b"], ["b"]]
    assert "Did you mean" in call(project, "clean", "bb", expect=2)
    call(project, "clean", "--cache")
    assert not (project.root / ".pipeline/out").exists()
    assert project.run("build-b").statuses["build-b"] == "passed"
