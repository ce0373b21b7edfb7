import hashlib
import shutil
import tarfile

import pytest

from tests.support.diffs import diff
from tests.support.projects import commit, git, write

SOURCE = '[sources.up]\nurl = "../up.git"\n'


@pytest.mark.slow
@pytest.mark.each_engine
def test_submodules_history_patches_and_the_project_inside_its_upstream(project, tmp_path, up):
    commit(tmp_path / "inner", {"deep.txt": "deep\n"})
    commit(tmp_path / "lib", {"lib.txt": "lib\n"})
    git(tmp_path / "lib", "submodule", "add", "../inner", "inner")
    lib = commit(tmp_path / "lib")
    commit(up, {"a.txt": "1\n"})
    git(up, "submodule", "add", "../lib", "third/lib")
    pinned = commit(up)
    git(up, "tag", "v1")
    commit(up, {"a.txt": "too new\n"})
    project.configure(
        SOURCE
        + """
        pin-file = ".pin"
        project-at = "plugin"
        patches = ["patches", { path = "patches/fp64", when = "options.fp64" }]
        [options]
        fp64 = false
        [steps.look]
        workdir = "up"
        run = '''
        { cat a.txt third/lib/inner/deep.txt plugin/.pin; echo "$PIPELINE_SRC"; git describe --tags
          git rev-parse HEAD; git -C third/lib rev-parse HEAD
          git diff --name-only --ignore-submodules; } > "$PIPELINE_OUT/seen"
        '''
        """,
        {
            ".pin": "tags/v1\n",
            "patches/1.patch": diff("a.txt", "1\n", "2\n") + diff("third/lib/inner/deep.txt", "deep\n", "patched\n"),
            "patches/fp64/1.patch": diff("a.txt", "2\n", "64\n"),
        },
    )
    rest = ["patched", "tags/v1", "/pipeline/sources/up/plugin", "v1", pinned, lib, "a.txt"]
    project.run("look-cpu")
    assert (project.out("look") / "seen").read_text().split() == ["2", *rest]
    project.run("look-cpu", "clone-cpu", "patch-cpu", "--set", "fp64=true")
    assert (project.out("look") / "seen").read_text().split() == ["64", *rest]
    assert [(project.out(stage) / "up/a.txt").read_text() for stage in ("clone", "patch")] == ["1\n", "64\n"]


def test_a_failed_series_names_every_patch_and_nothing_is_built(project, up):
    commit(up, {"a.txt": "1\n"})
    patches = {
        "patches/1.patch": diff("a.txt", "0\n", "2\n"),
        "patches/2.patch": diff("a.txt", "1\n", "3\n"),
        "patches/3.patch": diff("none.txt", "1\n", "2\n"),
    }
    ran = project.configure(SOURCE + 'patches = "patches"\n[steps.build]\nrun = "true"', patches).run(
        "ci-cpu", expect=1
    )
    assert ran.step("patch-cpu")["reason"].splitlines()[1:] == [
        "patches/1.patch: a.txt: hunk #1 (line 1) does not apply",
        "patches/3.patch: none.txt: does not exist upstream",
    ]
    assert (ran.statuses["patch-cpu"], ran.statuses["build-cpu"]) == ("failed", "skipped")


def test_every_skipped_patch_is_in_the_closing_summary_also_when_cached(project, up):
    commit(up, {"a.txt": "1\n", "gone": "x\n"})
    deleted = commit(up, {"a.txt": "2\n", "gone": None})
    patches = {"p/1.patch": diff("a.txt", "1\n", "2\n"), "p/2.patch": diff("gone", "x\n", None)}
    project.configure(SOURCE + 'patches = "p"\n[steps.build]\nrun = "true"', patches)
    for status in ("passed", "cached"):
        ran = project.run("build-cpu")
        row = [line for line in ran.output.splitlines() if "patch-cpu" in line][-1]
        assert ran.statuses["patch-cpu"] == status
        assert row.endswith(
            "0 applied; already upstream: p/1.patch (a three-way merge changes nothing in a.txt), "
            f"p/2.patch (commit {deleted[:12]} deleted gone)"
        )


def test_a_local_checkout_is_used_as_it_is_and_left_alone(project, tmp_path):
    commit(local := tmp_path / "mine", {"a.txt": "1\n", "gone": "", ".gitignore": "*.o\n"})
    write(local, {"a.txt": "2\n", "gone": None, "new": "", "x.o": ""})
    before = {path: path.read_bytes() for path in local.rglob("*") if path.is_file()}
    step = 'patches = "p"\n[steps.look]\nworkdir = "up"\nrun = "(ls; cat a.txt) > $PIPELINE_OUT/seen; rm a.txt"'
    project.configure(SOURCE + step, {"p/1.patch": diff("a.txt", "2\n", "3\n")}).run(
        "look-cpu", "--source", "up=../mine"
    )
    assert (project.out("look") / "seen").read_text().split() == ["a.txt", "new", "3"]
    assert {path: path.read_bytes() for path in local.rglob("*") if path.is_file()} == before


@pytest.mark.slow
@pytest.mark.each_engine
def test_what_a_step_generates_in_a_source_is_seen_by_those_that_need_it(project, up):
    commit(up, {"a.txt": "1\n"})
    project.configure(
        SOURCE
        + """
        [options]
        fp64 = false
        [steps.upstream]
        workdir = "up"
        inputs = []
        options = []
        run = "mkdir gen; echo made > gen/config.h; echo 2 > a.txt"
        [steps.plugin]
        needs = ["upstream"]
        run = 'cat plugin.c "$PIPELINE_SOURCE_UP"/{gen/config.h,a.txt} > "$PIPELINE_OUT/seen"'
        [steps.other]
        inputs = []
        options = []
        run = 'test ! -e "$PIPELINE_SOURCE_UP/gen"; grep 1 "$PIPELINE_SOURCE_UP/a.txt"'
        """,
        {"plugin.c": "one\n"},
    )
    project.run("ci-cpu")
    shutil.rmtree(project.root / ".pipeline")
    for flags in ([], ["--set", "fp64=true"]):
        ran = project.write({"plugin.c": "two\n"}).run("ci-cpu", *flags)
        assert (ran.statuses["upstream-cpu"], ran.statuses["plugin-cpu"]) == ("cached", "passed")
        assert (project.out("plugin") / "seen").read_text().split() == ["two", "made", "2"]


@pytest.mark.slow
@pytest.mark.each_engine
def test_git_gives_a_subfolder_its_history_and_a_rebase_reaches_the_build(project):
    step = """
        [steps.version]
        git = true
        run = "(git describe --tags --dirty --abbrev=0; git ls-files) > $PIPELINE_OUT/seen"
    """
    project.configure(step)
    (project.root / "sub").mkdir()
    (project.root / "pipeline.toml").rename(project.root / "sub/pipeline.toml")
    commit(project.root, {"outside": ""})
    git(project.root, "tag", "v1")
    git(project.root, "branch", "feature")
    commit(project.root, {"sub/fix": ""})
    git(project.root, "tag", "v2")
    git(project.root, "checkout", "feature")
    commit(project.root, {"sub/work": ""})
    seen = project.root / "sub/.pipeline/out/cpu/version/seen"
    project.run("version-cpu", "--config", "sub")
    assert seen.read_text().split() == ["v1", "pipeline.toml", "work"]
    project.run("version-cpu", "--config", "sub", "--rebase-onto", "main")
    assert seen.read_text().split() == ["v2", "fix", "pipeline.toml", "work"]


def test_downloads_are_there_and_read_only(project, tmp_path):
    with tarfile.open(archive := tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.add(__file__, "weights")
    where = f'url = "../model.tar.gz"\nsha256 = "{hashlib.sha256(archive.read_bytes()).hexdigest()}"'
    project.configure(f"""
[downloads.packed]
{where}
[downloads.my-model]
{where}
unpack = true
[steps.use]
run = '''
tar xf "$PIPELINE_DOWNLOAD_PACKED"; cmp weights "$PIPELINE_DOWNLOAD_MY_MODEL/weights"
rm "$PIPELINE_DOWNLOAD_MY_MODEL/weights"
'''
""")
    assert "Read-only file system" in project.run("use-cpu", expect=1).step("use-cpu")["reason"]
