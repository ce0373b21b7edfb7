"""Failures are recorded, and then replayed in another clone after everything has moved on."""

import json
import subprocess

import pytest

from tests.replay.recorded import FILES, clone_of, patch, publish_upstream, verdict
from tests.support.projects import commit, git

AFTER_ANOTHER = """
    seen = []
    def test_first(): seen.append(1)
    def test_second(): assert not seen
"""

KINDS = {
    "patch": ("patch-cpu", {"patches/2.patch": patch(7, 8)}, "patches/2.patch"),
    "compile": ("build-cpu", {"ops.c": FILES["ops.c"] + "int broken = missing;\n"}, "ops.c:4:14: error"),
    "test": ("test-cpu", {"patches/1.patch": patch(1, 3)}, "test_answer (failed)"),
    "order": ("test-cpu", {"test_ops.py": AFTER_ANOTHER}, "test_second (failed)"),
    "crash": ("test-cpu", {"test_ops.py": "def test_peek(ops):\n    ops.peek(None)\n"}, "test_peek (crashed)"),
    "check": ("check-cpu", {"ops.c": FILES["ops.c"] + "// flags: -Wl,-rpath,/home/builder/lib\n"}, "rpath"),
}


def replayed_steps(clone):
    (latest,) = clone.root.glob(".pipeline/replay/*/runs/latest")
    return {f"{s['name']}-{s['target']}": s for s in json.loads((latest / "run.json").read_text())["steps"]}


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize(
    "kind", [k if k in ("patch", "order") else pytest.param(k, marks=pytest.mark.slow) for k in KINDS]
)
def test_it_fails_the_same_way_in_another_clone(native, server, kind):
    step, files, cause = KINDS[kind]
    commit(native.root, files)
    recorded = native.run("ci-cpu", expect=1)
    assert cause in recorded.step(step)["reason"]
    assert f"to replay: pipeline repro .pipeline/runs/{recorded.folder.name}/repro.tar.gz" in recorded.output

    git(native.root, "reset", "--hard", "HEAD~")  # As a forced push does: no clone gets the commit that failed.
    commit(native.root, {"ops.c": "#error this is not what was recorded\n"})
    publish_upstream(server, "#error nor is this\n")
    clone = clone_of(native).write({"pipeline.toml": "<<<<<<< in the middle of a merge"})

    replayed = clone.pipeline("repro", recorded.folder / "repro.tar.gz", expect=1)
    assert verdict(replayed) == f"The same failure happened: {step}."
    assert replayed_steps(clone)[step]["reason"] == recorded.step(step)["reason"]
    assert "Differences" not in replayed.output
    assert git(clone.root, "status", "--porcelain") == "M pipeline.toml"
    assert not clone.cache.exists()

    if kind == "order":
        alone = clone.pipeline("repro", recorded.folder / "repro.tar.gz", "--only-failed")
        assert verdict(alone) == "The failure did not happen: test-cpu passed."
        assert [test["id"] for test in replayed_steps(clone)[step]["findings"]["tests"]["tests"]] == [
            "test_ops.py::test_second"
        ]


@pytest.mark.slow
def test_the_shard_its_seed_options_and_variables_are_the_recorded_ones(project):
    tests = """
        import os, pytest

        @pytest.mark.parametrize("number", range(4))
        def test_it(number):
            pytest.fail(f"{hash('text')} {os.environ['PIPELINE_OPTION_SCALE']} {os.environ['FROM_THE_HOST']}")
    """
    config = '[options]\nscale = 1\n[steps.test]\nkind = "pytest"\nworkers = 1\npass-env = ["FROM_THE_HOST"]'
    commit(project.configure(config, {"test_it.py": tests}).root)

    def messages(step):
        """In the order in which the tests ran."""
        suite = step["findings"]["tests"]
        said = {test["id"]: test["attempts"][0]["message"] for test in suite["tests"]}
        return [(test, said[test]) for process in suite["processes"] for test in process["tests"]]

    for flags, count in ((["--shard", "2/2"], 2), ([], 4)):
        recorded = project.run("test-cpu", "--set", "scale=5", *flags, env={"FROM_THE_HOST": "then"}, expect=1)
        clone = clone_of(project, f"clone-{count}")
        clone.pipeline("repro", recorded.folder, env={"FROM_THE_HOST": "now"}, expect=1)
        then = messages(recorded.step("test-cpu"))
        assert len(then) == count
        assert then[0][1].endswith(" 5 then")
        assert messages(replayed_steps(clone)["test-cpu"]) == then


@pytest.mark.slow
@pytest.mark.each_engine
def test_edits_try_a_fix_on_top_of_what_was_recorded(native):
    clone = clone_of(native)
    native.write({"patches/1.patch": patch(9, 2), "ops.c": FILES["ops.c"] + "#error uncommitted\n"})
    bundle = native.run("build-cpu", expect=1).folder / "repro.tar.gz"
    assert "none of your edits" in clone.pipeline("repro", bundle, "--edits", expect=2).output

    clone.write({"patches/1.patch": patch(1, 4)})
    fixed = clone.pipeline("repro", bundle, "--edits")
    assert "with your edits to patches/1.patch\n" in fixed.output
    assert verdict(fixed) == "The failure did not happen: patch-cpu passed."

    clone.write({"patches/1.patch": patch(1, 4), "patches/2.patch": patch(5, 6)})
    assert verdict(clone.pipeline("repro", bundle, "--edits", expect=1)) == "It failed, but in another way."


@pytest.mark.slow
@pytest.mark.each_engine
def test_an_edit_of_the_step_itself_counts(project):
    commit(project.configure('[steps.lint]\nrun = "false"').root)
    project.run("lint-cpu", expect=1)
    commit(project.configure('[steps.lint]\nrun = "true"').root)
    assert verdict(project.pipeline("repro", expect=1)) == "The same failure happened: lint-cpu."
    assert verdict(project.pipeline("repro", "--edits")) == "The failure did not happen: lint-cpu passed."


@pytest.mark.slow
def test_a_rebased_pull_request_comes_with_its_history(project):
    step = "[steps.lint]\ngit = true\nrun = 'echo error: $(cat *.txt) $(git log --no-merges --format=%s | sort); false'"
    commit(project.configure(step).root, message="first")
    git(project.root, "branch", "topic")
    commit(project.root, {"base.txt": "base\n"}, "second")
    git(project.root, "checkout", "topic")
    commit(project.root, {"topic.txt": "topic\n"}, "third")
    recorded = project.run("lint-cpu", "--rebase-onto", "main", expect=1)
    assert recorded.step("lint-cpu")["reason"].endswith("base topic first second third")

    git(project.root, "checkout", "main")
    git(project.root, "branch", "-D", "topic")
    replayed = clone_of(project).pipeline("repro", recorded.folder, expect=1)
    assert verdict(replayed) == "The same failure happened: lint-cpu."


@pytest.mark.slow
def test_a_large_project_leaves_its_committed_files_to_git(project, tmp_path):
    project.configure("[steps.sum]\nrun = 'sha256sum big small; false'")
    stale = commit(project.root)
    clone = clone_of(project)
    commit(project.root, {"big": bytes(range(256)) * (17 << 12), "small": "committed"})
    recorded = project.write({"small": "edited"}).run("sum-cpu", expect=1)
    assert (recorded.folder / "repro.tar.gz").stat().st_size < 50_000

    replayed = clone.pipeline("repro", recorded.folder, expect=1)
    assert verdict(replayed) == "The same failure happened: sum-cpu."
    assert (recorded.folder / "logs/sum-cpu.log").read_text().splitlines()[0] in replayed.output
    assert git(clone.root, "rev-list", "--all") == stale


@pytest.mark.slow
@pytest.mark.each_engine
def test_an_upstream_on_the_recording_machine_travels_in_the_bundle(project, tmp_path):
    commit(tmp_path / "lib", {"lib.h": "committed\n"})
    git(tmp_path / "lib", "tag", "--annotate", "v1", "-m", "v1")
    (tmp_path / "lib/new.h").write_text("edited\n")
    step = "[steps.show]\nworkdir = 'lib'\nrun = 'echo $(cat lib.h new.h) $(git describe); false'"
    commit(project.configure(f'[sources.lib]\nurl = "../nowhere"\n{step}').root)
    recorded = project.run("show-cpu", "--source", f"lib={tmp_path / 'lib'}", expect=1)
    (tmp_path / "lib").rename(tmp_path / "moved")
    replayed = clone_of(project).pipeline("repro", recorded.folder, expect=1)
    assert "committed edited v1" in replayed.output
    assert verdict(replayed) == "The same failure happened: show-cpu."


@pytest.mark.slow
def test_the_dependencies_of_wheels_come_without_the_network(project):
    files = {
        "pyproject.toml": '[project]\nname = "tiny"\nversion = "1"\ndependencies = ["six"]\n',
        "tiny.py": "import six\n",
    }
    config = """
        [steps.build]
        run = 'python -m build --wheel --no-isolation --outdir "$PIPELINE_OUT"'
        [steps.use]
        install = ["build"]
        run = "cd /; python -c 'import tiny; exit(tiny.six.__name__ + \\" is here\\")'"
    """
    commit(project.configure(config, files).root)
    recorded = project.run("use-cpu", expect=1)
    replayed = clone_of(project).pipeline("repro", recorded.folder, expect=1)
    assert "six is here" in replayed.output
    assert verdict(replayed) == "The same failure happened: use-cpu."


@pytest.mark.slow
def test_scripts_and_ctest_replay_only_what_failed_and_have_their_command_at_hand(project):
    cmake = "project(p NONE)\nenable_testing()\nadd_test(good true)\nadd_test(bad false)\n"
    config = """
        [steps.scripts]
        kind = "scripts"
        scripts.good.run = "echo the good one"
        scripts.bad.run = "echo the bad one; false"
        [steps.cpp]
        kind = "ctest"
        prepare = 'cmake -S . -B "$PIPELINE_BUILD"'
    """
    project.configure(config, {"CMakeLists.txt": cmake})
    for step, words in (("scripts-cpu", "the bad one"), ("cpp-cpu", "bad (Failed)")):
        project.run(step, expect=1)
        process = project.start("repro", "--only-failed", "--shell", stdin=subprocess.PIPE)
        replayed, _, in_the_shell = process.communicate("echo opened; rerun\n")[0].partition("opened\n")
        assert "good" not in replayed
        assert words in in_the_shell
        assert in_the_shell.endswith(f"The same failure happened: {step}.\n")
