"""Ways to get a wrong release. None may reach the index."""

import sys
import zipfile

import pytest

from pipeline import sessions
from pipeline.common.errors import ConfigError
from pipeline.devices.base import Gpu
from pipeline.execution import runner
from pipeline.model.flags import Flags
from pipeline.model.plan import SourcePlan
from pipeline.planning import lockfile
from pipeline.planning.loading import load
from pipeline.reports.base import Reporter
from tests.release.support import RELEASED, contents, manifest
from tests.support.inprocess import call
from tests.support.projects import commit, git

pytestmark = pytest.mark.usefixtures("run")


def refusal(project, *sessions, **flags):
    """Why a run exits 2 before it starts any step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPELINE_CACHE_DIR", str(project.cache))
        flags = Flags(runtime="host", **flags)
        record = runner.run_project(load(project.root), sessions or ["publish"], flags, Reporter()).record
    assert (record.exit_code, record.steps) == (2, [])
    return record.reason


@pytest.mark.parametrize(
    ("flags", "reason", "message"),
    [
        ({"select": [("v", "a")]}, "narrowed", "leaves out build-t-b, test-t-b"),
        ({"settings": [("quick", "true")]}, "narrowed", "leaves out test-t-b"),
        ({"passed_on": ["-k", "one"]}, "filtered", "filtered by -k one"),
        ({"without_gpu": True}, "without-gpu", "may skip tests"),
    ],
)
def test_a_partial_run_is_refused_before_it_builds(demo, flags, reason, message):
    found = refusal(demo(), **flags, publish_despite=["uncommitted"])
    assert message in found
    assert f"--publish-despite {reason}." in found


def test_a_test_that_was_forgotten_in_needs_is_named(demo):
    assert "nothing that it needs tests build-t-b. Add 'test'" in refusal(demo(edit=(', "test"]', "]")))


def test_a_check_does_not_stand_in_for_a_forgotten_test(demo):
    project = demo("[steps.check]\nkind = 'check'\nneeds = ['build']", (', "test"]', ', "check"]'))
    assert "nothing that it needs tests build-t-b. Add 'test'" in refusal(project)


def test_a_wheel_that_passed_no_test_is_refused(run, demo, tmp_path):
    in_a = 'two.run = "test $PIPELINE_MATRIX_V = a"'
    project = demo(edit=('one.run = "true", two.run = "true" }', f'one.run = "false", {in_a} }}\nquarantine = ["*"]'))
    why = (
        f"no test of {RELEASED[1]} passed (test-t-b: 2 quarantined). To publish anyway, add --publish-despite untested"
    )
    assert why in run(project, "publish")["publish"].reason
    assert (run.record.exit_code, project.out("publish", "").exists()) == (2, False)
    run(project, "ci-t", export=tmp_path / "built")
    assert why in run(project, "publish", imports=[tmp_path / "built"])["publish"].reason
    assert run(project, "publish", publish_despite=["untested"])["publish"].findings.summary == "3 files, 1 untested"


@pytest.mark.slow
def test_no_replay_is_offered_for_a_failure_after_publishing(run, demo):
    project = demo("[steps.announce]\nonce = true\nneeds = ['publish']\nrun = 'false'", ('"a", "b"', '"a"'))
    assert run(project, "announce")["announce"].status == "failed"
    assert run.record.replay is None


def test_when_told_it_publishes_without_the_tests_that_need_a_gpu(run, demo, monkeypatch, tmp_path):
    monkeypatch.setattr("pipeline.devices.musa.Musa.find", lambda self: [])
    file = (project := demo(edit=("scripts = {", "gpus = 1\nscripts = {"))).root / "pipeline.toml"
    file.write_text(file.read_text().replace("[targets.t]", "[targets.t]\ndevice = 'musa'"))
    flags = {"without_gpu": True, "publish_despite": ["without-gpu"]}
    run(project, "ci-t", export=tmp_path / "built", without_gpu=True)
    steps = run(project, "publish", imports=[tmp_path / "built"], export=tmp_path / "published", **flags)
    assert (steps["test"].status, steps["publish"].findings.summary) == ("skipped", "3 files, 2 untested")
    assert manifest(project.out("publish", ""))[RELEASED[0]]["built_from"]["despite"] == ["uncommitted", "without-gpu"]


def test_a_gpu_that_was_not_probed_tests_no_wheel(run, demo, monkeypatch):
    monkeypatch.setattr("pipeline.devices.musa.Musa.find", lambda self: [Gpu("musa", "0", "MTT S4000")])
    monkeypatch.setattr("pipeline.devices.musa.Musa.verification_script", lambda self, gpus: "true")
    monkeypatch.setattr("pipeline.devices.musa.Musa.probe_script", lambda self: "echo not probed: no library")
    file = (project := demo(edit=("scripts = {", "gpus = 1\nscripts = {"))).root / "pipeline.toml"
    file.write_text(file.read_text().replace('["a", "b"]', '["a"]\ndevice = "musa"'))
    steps = run(project, "publish")
    assert steps["test"].findings.summary == "2 passed (GPUs not probed: 0)"
    assert "is built for a GPU, and no test that passed with it had one" in steps["publish"].reason
    run(project, "publish", publish_despite=["untested"])
    entry = manifest(project.out("publish", ""))[RELEASED[0]]
    assert (entry["tested_by"], entry["gpu_code"], entry["test_runs"]["test-t-a"]["gpus"]) == ({}, "not run", [])


def test_no_uncommitted_change_is_uploaded(demo, index):
    project = demo(f'url = "{index[0]}"')
    assert "uncommitted changes to new.py" in refusal(project.write({"new.py": ""}))
    git(project.root, "update-index", "--assume-unchanged", "demo.py")
    assert "uncommitted changes to demo.py" in refusal(project.write({"new.py": None, "demo.py": "hidden = 1"}))
    (project.root / ".git").rename(project.root.with_name("moved"))
    assert "not in a git repository" in refusal(project)


@pytest.mark.slow
def test_one_failing_shard_of_one_cell_leaves_the_index_untouched(run, demo, index, tmp_path):
    project = demo(f'url = "{index[0]}"', ('two.run = "true"', 'two.run = "test $PIPELINE_MATRIX_V = a"'))
    assert run(project, "publish", keep_going=True)["publish"].reason == "it needs test-t-b, which failed"
    call(project, "repro", "--runtime=host", "--allow-network", "--allow-credentials", expect=1)
    jobs, codes = tmp_path / "jobs", []
    run(project, "build-t", "wheel-from-sdist-t-a", export=jobs / "build")
    for shard in (1, 2):
        run(project, "test-t", shard=(shard, 2), imports=[jobs / "build"], export=jobs / str(shard), keep_going=True)
        codes.append(run.record.exit_code)
    assert sorted(codes) == [0, 1]
    assert "no results of test-t-b that are whole" in refusal(project, imports=[jobs])
    assert "it needs all shards of test" in refusal(project, shard=(codes.index(0) + 1, 2))
    assert not contents(index[1])
    assert not project.out("publish", "").exists()


@pytest.mark.slow
def test_imported_results_keep_their_flaws_and_their_tests(run, demo, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.execution.recording.exchange.code_digest", lambda: "the builder")
    run(project := demo(), "ci-t", export=tmp_path / "whole")
    assert "publish" not in {step.name for step in run.record.steps}
    steps = run(project, "publish", imports=[tmp_path / "whole"], export=tmp_path / "published")
    assert manifest(project.out("publish", ""))[RELEASED[0]]["built_from"]["nox_pipeline"] == "the builder"
    assert steps["publish"].status == "passed"
    assert "image" not in steps
    assert "builds build-t-a anew" in refusal(project, "build-t", "publish", imports=[tmp_path / "whole"])
    run(project, "ci-t", export=tmp_path / "partial", without_gpu=True)
    assert "is from a run where --without-gpu" in refusal(project, imports=[tmp_path / "partial"])


@pytest.mark.slow
def test_an_incremental_result_is_built_and_tested_again(run, demo):
    run(project := demo(edit=('["a", "b"]', '["a"]')), "build-t")
    commit(project.root, {"demo.py": "ANSWER = 43\n"})
    assert run(project, "test-t")["build"].build == "incremental"
    steps = run(project, "publish")
    assert [(steps[name].status, steps[name].build) for name in ("build", "test")] == [("passed", "clean")] * 2
    with zipfile.ZipFile(project.out("publish", "") / "dist" / RELEASED[0]) as wheel:
        assert wheel.read("demo.py") == b"ANSWER = 43\n# None"
    assert [step.status for step in map(run(project, "publish").get, ("build", "publish"))] == ["cached", "passed"]


@pytest.mark.slow
def test_files_that_do_not_fit_together_are_named(run, demo):
    label = 'env.LABEL = "+{{ matrix.v }}"'
    assert "build-t-a and build-t-b would give wheels with one file name" in refusal(demo(edit=(label, "")))
    reason = run(demo(edit=(f'{label}\npass-env = ["SALT"]', 'env.SALT = "{{ matrix.v }}"')), "publish")[
        "publish"
    ].reason
    assert "build-t-a and build-t-b give different files with the name demo-1.0-py3-none-any.whl" in reason
    assert run.record.exit_code == 2
    reason = run(demo(edit=('kind = "sdist"', 'kind = "sdist"\nenv.VERSION = "0.0"')), "publish")["publish"].reason
    assert "are different versions of one project" in reason


def test_a_filter_in_the_callers_variables_is_refused(demo, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k good")
    assert "filtered by -k good" in refusal(demo(edit=("scripts = {", 'pass-env = ["PYTEST_*"]\nscripts = {')))


def test_only_its_name_starts_it(run, demo, index, monkeypatch):
    project = demo(f'url = "{index[0]}"\n[steps.announce]\nonce = true\nneeds = ["publish"]\nrun = ""')
    for word in ("ci-t", "[!s]*"):
        assert "publish" not in call(project, "run", word, "--dry-run")
    run(project, "ci-t")
    assert run(project, "publish", mode="explain")["publish"].reason == "it would run"
    assert run(project, "announce", mode="lock")["publish"].status == "skipped"
    assert "comes after one" in call(project, "shell", "announce", expect=2)
    assert not contents(index[1])
    monkeypatch.setattr(sys, "argv", ["nox", "-k", "not build"])
    assert not {"publish", "announce"} & sessions._runs(load(project.root).config, "").keys()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("cache = true", "never cached"),
        ("install = ['build']", "takes no `install`"),
        ("url = 'https://me:word@index.invalid/'", "holds a login"),
        ("url = 'index.invalid'", "must be an http or https URL"),
        ("index-url = 'https://index.invalid'", "needs `url`"),
    ],
)
def test_a_mistake_in_the_step_is_named(offline, more, message):
    with pytest.raises(ConfigError, match=message):
        load(offline.configure(f"[steps.publish]\nkind = 'publish'\n{more}").root)


@pytest.mark.parametrize("lacking", ["model.bin", "third"])
def test_a_checkout_that_lacks_content_is_refused(demo, lacking):
    project = demo()
    if lacking == "third":
        (project.root / "third").mkdir()
        git(project.root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},third")
    else:
        project.write({lacking: f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"})
    found = refusal(project, publish_despite=["uncommitted"])
    assert f"empty submodule for {lacking}. To publish anyway, add --publish-despite incomplete." in found


def test_with_locked_a_pin_may_only_repeat_the_lock(demo, monkeypatch):
    project, locked, other = demo('[sources.up]\nurl = "../up"'), "1" * 40, "2" * 40
    asked = lockfile.source_request("../up", SourcePlan(url="../up", ref="HEAD"))
    project.write({lockfile.NAME: lockfile.encode(lockfile.Lock(sources={"up": lockfile.LockedSource(asked, locked)}))})
    monkeypatch.setattr(
        lockfile, "locked_image", lambda lock, key, request, store: lockfile.make_recipe(request, store)
    )
    for pin in (other, "main", "#7"):
        assert f"has up at {locked}" in call(
            project, "run", "publish", "--dry-run", "--locked", f"--pin=up={pin}", expect=2
        )
    call(project, "run", "publish", "--dry-run", "--locked", f"--pin=up={locked}")
    call(project, "run", "publish", "--dry-run", f"--pin=up={other}")
    call(project, "run", "ci-t", "--dry-run", "--locked", f"--pin=up={other}")
