"""What steps see of git: tags, ignore rules, submodules, and the files that `inputs` leaves out."""

import shutil

import pytest

from tests.support.inprocess import call
from tests.support.projects import Project, commit, git, write


def printed(run, project, **flags):
    step = run(project, "look-cpu", **flags)["look"]
    assert step.succeeded, step.reason
    return (project.out("look") / "printed").read_text().strip("\n")


def look(script, keys="git = true"):
    return f"[steps.look]\n{keys}\nrun = '''({script}) > \"$PIPELINE_OUT/printed\" 2>&1'''\n"


DESCRIBE = 'git describe --tags --match "v*" --abbrev=0'


@pytest.mark.slow
@pytest.mark.parametrize("where", ["branch", "pinned commit", "project"])
def test_new_moved_and_deleted_tags_are_seen(run, offline, tmp_path, where):
    repository = offline.root if where == "project" else tmp_path / "up"
    first, second, last = (commit(repository, {"a": text}) for text in "123")
    git(repository, "tag", "v1", first)
    git(repository, "tag", "nightly")
    source = f'[sources.up]\nurl = "../up"\nref = "{"main" if where == "branch" else last}"\n'
    offline.configure(look(DESCRIBE) if where == "project" else source + look(DESCRIBE, 'workdir = "up"'))
    assert printed(run, offline) == "v1"
    for arguments, version in (
        (["-m", "new", "v2", second], "v2"),
        (["-f", "-m", "moved", "v1", last], "v1"),
        (["-d", "v1"], "v2"),
    ):
        git(repository, "tag", *arguments)
        assert printed(run, offline) == version


def test_a_shallow_clone_that_was_deepened_is_seen(run, tmp_path):
    origin = Project(tmp_path / "origin", tmp_path / "cache").configure(look("git rev-list --count HEAD"))
    for _ in range(3):
        commit(origin.root)
    git(tmp_path, "clone", "--depth=1", f"file://{origin.root}", "clone")
    clone = Project(tmp_path / "clone", origin.cache)
    assert printed(run, clone) == "1"
    git(clone.root, "fetch", "--deepen=1")
    assert printed(run, clone) == "2"
    git(clone.root, "fetch", "--unshallow")
    assert printed(run, clone) == "3"


DIRTY = '[steps.gen]\ninputs = ["a"]\nfail-if-dirty = true\nrun = "mkdir made; echo x > made/generated.h"'


@pytest.mark.parametrize(
    ("file", "rule"),
    [
        ("repo/app/.gitignore", "/made/\n"),
        ("repo/.gitignore", "/app/made/*.h\n"),
        ("repo/.git/info/exclude", "generated.h\r\n"),
        ("config/git/ignore", "*.h"),
    ],
)
def test_fail_if_dirty_follows_the_ignore_rules(run, tmp_path, monkeypatch, file, rule):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    project = Project(tmp_path / "repo/app", tmp_path / "cache").configure(DIRTY, {"a": ""})
    commit(tmp_path / "repo")
    for text, status in ((rule, "passed"), ("", "failed"), (rule, "cached")):
        write(tmp_path, {file: text})
        assert run(project, "gen-cpu")["gen"].status == status


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize("file", [".gitignore", ".git/info/exclude"])
def test_a_replay_uses_the_recorded_ignore_rules(project, file):
    commit(project.configure(DIRTY, {"a": ""}).root)
    bundle = project.run("gen-cpu", expect=1).folder / "repro.tar.gz"
    commit(project.root, {file: "generated.h\n"})
    assert "made/generated.h (added)" in project.pipeline("repro", bundle, expect=1).output


def test_files_outside_inputs_do_not_look_deleted_and_deleted_ones_do(run, offline):
    offline.configure(look("git describe --tags --dirty; git status --short", 'git = true\ninputs = ["src"]'))
    commit(offline.root, {"src/a": "", "src/b": "", "docs/é a.md": ""})
    git(offline.root, "tag", "v1.2.0")
    assert printed(run, offline) == "v1.2.0"
    assert printed(run, offline.write({"src/b": None})) == "v1.2.0-dirty\n D src/b"


def test_a_sparse_checkout_with_a_filter_is_as_clean_as_it_is_for_the_user(run, tmp_path):
    project = Project(tmp_path / "repo/app", tmp_path / "cache").configure(look("cat big; git status --short"))
    commit(tmp_path / "repo", {"app/big": "pointer\n", "app/far/a": "", "app/.gitattributes": "big filter=store"})
    git(project.root, "config", "filter.store.clean", "sed s/content/pointer/")
    project.write({"big": "content\n"})
    git(tmp_path / "repo", "sparse-checkout", "set", "--no-cone", "/*", "!far")
    assert not (project.root / "far").exists()
    assert printed(run, project) == "content"
    assert printed(run, project.write({"big": "edited\n"})) == "edited\n M big"


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_replay_has_the_projects_submodule(project, tmp_path):
    name = commit(tmp_path / "sub", {"s.h": ""})
    commit(project.configure('[steps.look]\ngit = true\ninputs = []\nrun = "git submodule status; false"').root)
    git(project.root, "submodule", "add", tmp_path / "sub", "sub")
    commit(project.root)
    bundle = project.run("look-cpu", expect=1).folder / "repro.tar.gz"
    assert f"]  {name} sub" in project.pipeline("repro", bundle, expect=1).output
    git(project.root, "submodule", "deinit", "sub")
    shutil.rmtree(project.root / ".pipeline/replay", ignore_errors=True)
    assert "see the submodule as not initialised" in project.pipeline("repro", bundle, expect=1).output


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["", 'inputs = ["a"]', 'inputs = ["third/sub/s.h"]'])
def test_the_projects_submodules_look_as_they_do_in_the_checkout(run, offline, tmp_path, inputs):
    commit(tmp_path / "inner", {"i.h": ""})
    commit(tmp_path / "sub", {"s.h": ""})
    git(tmp_path / "sub", "submodule", "add", tmp_path / "inner", "inner")
    commit(tmp_path / "sub")
    script = "git status --short; git submodule update --init --recursive; git submodule status --recursive | cut -c-41"
    commit(offline.configure(look(script, f"git = true\n{inputs}")).root, {"a": ""})
    git(offline.root, "submodule", "add", tmp_path / "sub", "third/sub")
    git(offline.root, "submodule", "update", "--init", "--recursive")
    commit(offline.root)
    assert printed(run, offline) == "\n".join(f" {git(tmp_path / n, 'rev-parse', 'HEAD')}" for n in ("sub", "inner"))


def test_an_empty_submodule_and_an_lfs_pointer_get_a_warning(run, offline, tmp_path):
    commit(tmp_path / "sub", {"s.h": ""})
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    offline.configure(look("git status --short", 'git = true\ninputs = ["!unused.bin"]'))
    commit(offline.root, {"model.bin": pointer, "unused.bin": pointer})
    git(offline.root, "submodule", "add", tmp_path / "sub", "third/sub")
    commit(offline.root)
    assert "submodule" not in call(offline, "run", "look-cpu", "--dry-run").replace(str(tmp_path), "")
    git(offline.root, "submodule", "deinit", "third/sub")
    output = call(offline, "run", "look-cpu", "--runtime", "host")
    assert "warning: the submodule third/sub is empty" in output
    assert "warning: steps get a Git LFS pointer in place of the content of model.bin." in output
    assert (offline.out("look") / "printed").read_text() == ""


def test_a_tracked_folder_that_became_a_link_is_a_link(run, offline):
    commit(offline.configure(look("readlink a", "")).root, {"a/x": "", "b/x": ""})
    shutil.rmtree(offline.root / "a")
    (offline.root / "a").symlink_to("b")
    assert printed(run, offline) == "b"


@pytest.mark.parametrize(
    "hide",
    [
        ["update-index", "--assume-unchanged", "a"],
        ["update-index", "--skip-worktree", "a"],
        ["config", "filter.constant.clean", "echo committed"],
    ],
    ids=lambda arguments: arguments[1],
)
def test_a_local_source_is_taken_as_it_is_on_disk_whatever_git_overlooks(run, offline, tmp_path, hide):
    attributes = "a filter=constant" * (hide[0] == "config")
    commit(up := tmp_path / "up", {"a": "committed\n", "b": "", ".gitattributes": attributes})
    git(up, *hide)
    git(up, "config", "core.fileMode", "false")
    write(up, {"a": "is edited\n"})
    (up / "b").chmod(0o755)
    offline.configure('[sources.up]\nurl = "../up"\n' + look("cat a; test -x b", 'workdir = "up"'))
    assert printed(run, offline, sources=[("up", str(up))]) == "is edited"
