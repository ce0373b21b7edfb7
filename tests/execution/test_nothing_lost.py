"""No command loses a file of the user's. The long form of the seeded test is a benchmark."""

import json
import shutil

import pytest

from pipeline.common.errors import ConfigError
from pipeline.common.locations import CACHE_MARKER
from pipeline.execution.recording import exchange
from pipeline.runtimes.daemon import Daemon
from pipeline.storage import ownership, run_folders
from pipeline.storage.workspaces import Workspaces
from tests.support import planted_files
from tests.support.inprocess import call
from tests.support.projects import Project, commit, git, write
from tests.support.removal_rule import offences

BUILD = "[steps.build]\nrun = 'find . -type f >$PIPELINE_OUT/seen'"


@pytest.mark.slow
def test_planted_files_outlive_random_commands(monkeypatch, tmp_path):
    planted_files.use_the_host(monkeypatch)
    world = planted_files.sequences(tmp_path, 1, 5)
    assert world.losses == []
    never_passed = set(planted_files.COMMANDS) - {name for name, code in world.exits if code == 0}
    assert never_passed <= {"run, failing", "repro", "check", "run --export, anywhere"}


@pytest.mark.parametrize(
    ("fix", "command"), [("backups", "analyze -o"), ("results", "clean"), ("cache", "clean --cache")]
)
def test_a_loss_is_found_when_a_fix_is_taken_out(monkeypatch, tmp_path, fix, command):
    planted_files.use_the_host(monkeypatch)
    world = planted_files.World(tmp_path, 1)
    with planted_files.WITHOUT_FIX[fix]():
        world.run("run")
        while not world.losses and world.exits.total() < 50:
            world.run(command)
    assert world.losses


@pytest.mark.parametrize(
    "source",
    [
        *("path.unlink()", "a.replace(b)", "path.write_text('')", "open(path, 'w')", "path.open(mode='r+b')"),
        *("import os; map(os.remove, paths)", "from shutil import rmtree as drop; drop(path)"),
        "from pipeline.storage import files; files.write_atomically(path, b'')",
    ],
)
def test_the_lint_rule_finds_each_way_to_lose_a_file(source):
    harmless = "text.replace('a', 'b'); names.remove(name); open(path, 'ab'); open(path, 'x'); replace(job, gpus=0)"
    assert [line for line, _ in offences(f"{harmless}\n{source}")] == [2]


def test_only_a_file_that_is_as_we_wrote_it_is_replaced_without_a_backup(monkeypatch, tmp_path):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
    write(folder := tmp_path / "folder", {"file": "theirs"})
    (folder / "file").chmod(0o600)
    (link := tmp_path / "link").symlink_to(folder / "file")
    for data in (b"first", b"second"):
        ownership.write_file(link, data)
    link.write_text("edited")
    ownership.write_file(link, b"third")
    link.write_text("checked")
    ownership.write_file(link, b"fourth", replaces=b"checked")
    found = {file.name: file.read_text() for file in folder.iterdir()}
    assert found == {"file": "fourth", "file.~1~": "theirs", "file.~2~": "edited"}
    assert link.is_symlink()
    assert link.stat().st_mode & 0o777 == 0o600


def test_a_folder_with_other_files_gets_a_cache_inside_it(run, offline):
    mine = {"ccache/a/b/entry": "another tool's", "hosts": "mine", "lock": "", "tmp/0123456789abcdef": "mine"}
    write(offline.cache, mine)
    run(offline.configure(BUILD), "build-cpu")
    assert run(offline, "build-cpu")["build"].status == "cached"
    call(offline, "clean", "--cache")
    assert run(offline, "build-cpu")["build"].status == "passed"
    assert {name: (offline.cache / name).read_text() for name in mine} == mine
    assert {path.name for path in offline.cache.iterdir()} == {"ccache", "hosts", "lock", "tmp", "nox-pipeline"}


def test_a_cache_of_an_older_release_is_recognised_and_the_users_files_in_it_do_not_count(run, offline):
    run(offline.configure(f"[cache]\nmax-size = '1m'\n{BUILD}"), "build-cpu")
    write(offline.cache, {CACHE_MARKER: None, ".gitignore": None, "results/large": bytes(2 << 20), "notes": ""})
    assert "Freed 0.0 MB" in call(offline, "clean", "--max-size", "1m")
    assert run(offline, "build-cpu")["build"].status == "cached"
    call(offline, "clean", "--cache")
    assert [path.name for path in offline.cache.glob("results/*")] == ["large"]


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("place", ["ci-cache", "."])
def test_a_cache_inside_the_project_is_no_input(run, tmp_path, in_git, place):
    project = Project(tmp_path, tmp_path / place).configure(BUILD)
    if in_git:
        commit(tmp_path)
    assert [run(project, "build-cpu")["build"].status for _ in "12"] == ["passed", "cached"]
    assert (project.out("build") / "seen").read_text() == "./pipeline.toml\n"
    assert not (in_git and git(tmp_path, "status", "--porcelain"))


def test_the_private_engine_does_not_start_in_a_folder_with_other_data(monkeypatch, tmp_path):
    monkeypatch.setattr(Daemon, "_launch", lambda *_: pytest.fail("it was started"))
    write(tmp_path, {"data/tmp/mine": ""})
    for _ in range(2):
        with pytest.raises(ConfigError, match="holds other files"):
            Daemon(tmp_path).start()


def test_results_are_put_right_and_what_was_changed_among_them_is_kept(run, offline):
    run(offline.configure(BUILD), "build-cpu")
    write(offline.out("build"), {"seen": "edited", "new/file": "added"})
    assert run(offline, "build-cpu")["build"].status == "cached"
    assert [(file.name, file.read_text()) for file in offline.out("build").iterdir()] == [("seen", "./pipeline.toml\n")]
    shutil.rmtree(offline.root / ".pipeline/work")
    run(offline, "build-cpu")
    call(offline, "clean")
    (backup,) = (offline.root / ".pipeline/backups").iterdir()
    assert [(backup / name).read_text() for name in ("seen", "new/file")] == ["edited", "added"]
    assert not any((offline.root / ".pipeline" / name).exists() for name in ("out", "work", "runs"))


@pytest.mark.parametrize(("used", "code"), [(["cpu"], 3), (["other"], 0), (list(map(str, range(100))), 3)])
def test_clean_refuses_a_target_that_a_run_uses(offline, used, code):
    workspaces = Workspaces(offline.configure(BUILD).root / ".pipeline")
    with workspaces.in_use(), workspaces.targets_in_use(used):
        call(offline, "clean", "cpu", expect=code)
        assert "a run is active" in call(offline, "clean", expect=3)


def test_the_folder_of_a_run_that_is_still_going_is_not_pruned(monkeypatch, tmp_path):
    monkeypatch.setattr(run_folders, "KEPT", 1)
    (slow := tmp_path / "runs/20000101-000000-000000/logs").mkdir(parents=True)
    with run_folders.in_progress(slow.parent):
        run_folders.new_run_folder(tmp_path)
        assert slow.exists()
    run_folders.new_run_folder(tmp_path)
    assert not slow.parent.exists()


@pytest.mark.parametrize("moment", ["before the results", "before the record"])
def test_a_killed_export_does_not_pass(run, offline, monkeypatch, tmp_path, moment):
    export, copy_file = tmp_path / "export", ownership.copy_file
    replaced = (exchange, "export_results") if moment == "before the results" else (ownership, "copy_file")
    run(offline.configure(BUILD), "build-cpu", export=export)

    def killed(source=None, path=None, *_):
        if moment == "before the results" or path.name == "plan.json":
            raise SystemExit
        copy_file(source, path)

    with monkeypatch.context() as patch:
        patch.setattr(*replaced, killed)
        with pytest.raises(SystemExit):
            run(offline, "build-cpu", export=export)
    assert (export / "results.tar").exists() == (moment == "before the record")
    assert "it did not end" in call(offline, "report", export, expect=1)
    call(offline, "run", "build-cpu", "--runtime=host", "--export", export)
    assert json.loads((export / "run/run.json").read_text())["status"] == "passed"
    assert sorted(path.name for path in export.iterdir()) == ["results.tar", "run"]


def test_a_replays_backup_lies_outside_the_folder_that_is_removed(tmp_path):
    state = tmp_path / ".pipeline"
    write(folder := state / "replay/bundle/work/src", {"file": "edited"})
    ownership.set_aside(folder, ["file"], state / "replay/bundle")
    ownership.remove_scratch(state, state / "replay")
    assert [file.read_text() for file in state.glob("backups/*/file")] == ["edited"]
