"""A result that an old build folder helped to make is marked, and stays in its checkout. --verify-cache checks it."""

import shutil

import pytest

from tests.support.inprocess import call
from tests.support.projects import Project, commit

# Like a build whose target was renamed: `tool` is no longer made, and only an old build folder still has it.
RENAMED = """
[steps.build]
inputs = ["target"]
keep = ["$PIPELINE_BUILD"]
run = 'echo made > "$PIPELINE_BUILD/$(cat target)"; cp "$PIPELINE_BUILD/tool" "$PIPELINE_OUT"'
[steps.use]
needs = ["build"]
run = "true"
"""


def outcome(run, project, step="build", **flags):
    record = run(project, f"{step}-cpu", **flags)[step]
    return record.status, record.build


def clone(project, name):
    shutil.copytree(project.root, root := project.root.with_name(name), ignore=shutil.ignore_patterns(".pipeline"))
    return Project(root, project.cache)


@pytest.fixture
def renamed(run, offline):
    assert outcome(run, offline.configure(RENAMED, {"target": "tool"})) == ("passed", "clean")
    assert outcome(run, offline.write({"target": "tool2"})) == ("passed", "incremental")
    return offline


@pytest.mark.parametrize("keep", ["", 'keep = ["other"]'])
def test_only_a_folder_that_keep_names_survives(run, offline, keep):
    config = RENAMED.replace('keep = ["$PIPELINE_BUILD"]', keep).replace("echo made", "mkdir -p other/x; echo made")
    assert outcome(run, offline.configure(config, {"target": "tool"})) == ("passed", "clean")
    assert outcome(run, offline.write({"target": "tool2"})) == ("failed", "incremental" if keep else "clean")


def test_an_incremental_result_stays_in_its_checkout_and_the_table_says_so(run, renamed):
    assert outcome(run, renamed) == ("cached", "incremental")
    rows = call(renamed, "run", "build-cpu", "--runtime", "host").splitlines()
    assert [row.split()[-1] for row in rows if row.startswith("build-cpu  ")] == ["incremental"]
    assert outcome(run, clone(renamed, "other")) == ("failed", "clean")


def test_a_new_clone_at_the_same_path_is_another_checkout(run, renamed):
    shutil.rmtree(renamed.root / ".pipeline")
    assert outcome(run, renamed) == ("failed", "clean")


def test_a_clean_failure_evicts_the_incremental_pass(run, renamed):
    assert outcome(run, renamed, no_cache=True) == ("failed", "clean")
    assert outcome(run, renamed)[0] == "failed"


def test_a_failure_evicts_a_clean_pass_for_every_checkout(run, offline, tmp_path):
    offline.configure(f'[steps.build]\nrun = "test ! -e {tmp_path}/broken"')
    assert outcome(run, offline) == ("passed", "clean")
    (tmp_path / "broken").touch()
    assert outcome(run, clone(offline, "other"), no_cache=True)[0] == outcome(run, offline)[0] == "failed"


def test_what_is_made_from_an_incremental_result_is_incremental(run, renamed):
    assert outcome(run, renamed, "use") == ("passed", "incremental")


def test_an_export_is_built_clean(run, renamed, tmp_path):
    assert outcome(run, renamed, export=tmp_path / "export") == ("failed", "clean")


def test_a_step_that_leaves_nothing_in_its_build_folders_is_always_clean(run, offline):
    offline.configure('[steps.build]\nkeep = ["kept"]\nrun = "true"', {"kept/tracked": "", "a": "1"})
    assert [outcome(run, offline.write({"a": text})) for text in "12"] == [("passed", "clean")] * 2
    assert outcome(run, clone(offline, "other")) == ("cached", "clean")


@pytest.mark.parametrize("where", ["project", "up"])
def test_a_link_that_points_elsewhere_empties_the_build_folders(run, offline, tmp_path, where):
    commit(tmp_path / "up")
    offline.configure('[sources.up]\nurl = "../up"\n[steps.build]\nkeep = ["kept"]\nrun = "mkdir -p kept/objects"')
    for target in "ab":
        (link := tmp_path / where / "link").unlink(missing_ok=True)
        link.symlink_to(target)
        commit(tmp_path / where)
        assert outcome(run, offline) == ("passed", "clean")


def test_verifying_reports_a_clean_build_that_fails(run, renamed):
    step = run(renamed, "build-cpu", verify_cache=True)["build"]
    assert (step.status, step.verified, run.record.exit_code) == ("failed", "different", 1)


def test_verifying_names_each_difference_and_keeps_the_clean_result(run, offline):
    script = 'cat a >> "$PIPELINE_BUILD/log"; touch "$PIPELINE_BUILD/$(cat a)"; cp "$PIPELINE_BUILD"/* "$PIPELINE_OUT"'
    offline.configure(f"[steps.build]\nkeep = ['$PIPELINE_BUILD']\nrun = '{script}'")
    assert run(offline.write({"a": "1"}), "build-cpu", verify_cache=True)["build"].verified == "nothing cached"
    outcome(run, offline.write({"a": "2"}))
    output = call(offline, "run", "build-cpu", "--runtime", "host", "--verify-cache", expect=1)
    assert "the cached, incremental one: 1 is only in the cached result; log differs" in output
    assert outcome(run, offline) == ("cached", "clean")
    assert (offline.out("build") / "log").read_text() == "2"


def test_verifying_overlooks_the_times_in_wheels_and_in_test_reports(run, offline):
    config = """
        [steps.build]
        run = 'touch -d @$((400000000 + RANDOM * 32768 + RANDOM)) a; python -m zipfile -c "$PIPELINE_OUT/a.whl" a'
        [steps.test]
        kind = "scripts"
        needs = ["build"]
        scripts.one.run = "true"
    """
    run(offline.configure(config, {"a": ""}), "test-cpu")
    steps = run(offline, "test-cpu", verify_cache=True)
    assert [(steps[name].status, steps[name].verified) for name in ("build", "test")] == [("passed", "same")] * 2


def test_verifying_reports_a_test_with_another_verdict(run, offline, tmp_path):
    offline.configure('[steps.test]\nkind = "pytest"', {"test_b.py": "def test_b(): pass"})
    offline.write(
        {"test_a.py": f"import os, pytest\ndef test_a():\n  if os.path.exists('{tmp_path}/s'): pytest.skip()"}
    )
    run(offline, "test-cpu")
    (tmp_path / "s").touch()
    assert "test test_a.py::test_a differs" in run(offline, "test-cpu", verify_cache=True)["test"].reason


def test_verifying_overlooks_the_logs_of_cmake_and_ninja(run, offline):
    script = """cd "$PIPELINE_OUT"; mkdir -p b/CMakeFiles
        for log in .ninja_log b/.ninja_deps b/CMakeFiles/CMakeOutput.log b/own.log; do date +%N >$log; done"""
    run(offline.configure(f"[steps.build]\nrun = '''{script}'''"), "build-cpu")
    assert run(offline, "build-cpu", verify_cache=True)["build"].reason.endswith("one: b/own.log differs")
