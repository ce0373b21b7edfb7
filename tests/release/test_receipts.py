"""What the gate, --import and `publish` make of results that are not quite what was asked for."""

import json
import shutil

import pytest
from msgspec.structs import replace

from pipeline.devices.base import Gpu
from pipeline.model.receipts import Receipt, compare
from pipeline.planning.receipts import receipt_for_inputs
from pipeline.steps.testing.filters import filter_of
from pipeline.steps.testing.settings import PytestStep
from tests.release.split_release import CONFIG, SplitRelease
from tests.release.support import FILES, RELEASED, manifest
from tests.support.diffs import diff
from tests.support.inprocess import call
from tests.support.projects import commit, git

pytestmark = pytest.mark.usefixtures("run")

SHARD = "test-cpu-2of2"


@pytest.fixture
def release(offline, tmp_path, monkeypatch):
    return SplitRelease(offline, tmp_path, monkeypatch)


@pytest.mark.slow
def test_jobs_that_really_ran_otherwise_are_refused_and_a_repeated_one_is_not(release, run):
    def refused(by_gate, by_publish):
        assert by_gate in release.gate(1)
        assert by_publish in release.publish(2)
        release.restore()

    release.run("cpu", "--set", "strict=false")
    refused("the options differ", "the options differ")
    release.project.write({"demo.py": "EDITED = 1\n"})
    release.run("cpu")
    git(release.project.root, "checkout", "demo.py")
    refused("the project's files differ", "the project's files differ")
    release.run(SHARD, "--without-gpu")
    refused("--without-gpu may skip tests", "the selection")
    release.run(SHARD, env={"GTEST_FILTER": "-*"})
    refused("filtered by 'GTEST_FILTER=-*'", "Shard 2/2 did not pass")
    packages, run.image["packages"] = run.image["packages"], {"deb:gcc": "13"}
    release.run("test-cpu-1of2")
    release.run(SHARD)
    refused("differ in the image cpu. Let all jobs pull one image", "differ in the image cpu")

    run.image["packages"] = packages
    release.run(SHARD, "--no-cache", "--workers", "2", env={"GITHUB_RUN_ATTEMPT": "2", "GTEST_COLOR": "yes"})
    assert release.exit_codes() == (0, 0)
    (entry,) = manifest(release.project.out("publish", "")).values()
    assert entry["built_from"]["image"]["recipe"] == release.seen["cpu"][2].image["recipe"]


@pytest.mark.slow
def test_an_import_must_be_of_the_ref_and_the_image_that_are_asked_for_now(release):
    def publish(old="", new="", expect=2):
        commit(release.project.configure(CONFIG.replace(old, new)).root)
        return call(release.project, "run", "publish", "--import", release.jobs, expect=expect)

    built = git(release.upstream, "rev-parse", "HEAD")
    git(release.upstream, "branch", "other")
    assert "the sources' URLs or refs differ" in publish('"main"', '"other"')
    assert "the image's settings differ" in publish("[options]", "targets.cpu.image.pip = ['six']\n[options]")
    assert "the runtime differ" in call(
        release.project.configure(CONFIG), "run", "publish", "--import", release.jobs, "--runtime=host", expect=2
    )
    commit(release.upstream, {"more": ""})
    assert f"main has since moved to {git(release.upstream, 'rev-parse', 'HEAD')[:12]}" in publish(expect=0)
    git(release.upstream, "checkout", "--orphan", "rewritten")
    commit(release.upstream, {"more": "again"})
    git(release.upstream, "branch", "-M", "main")
    assert f"add --pin lib={built}" in call(release.project, "run", "publish", "--import", release.jobs, expect=2)
    assert "moved" not in release.publish(0)


@pytest.mark.slow
def test_under_a_lock_only_the_distributions_packages_may_differ(release):
    run, job, inputs, _ = release.seen["cpu"]
    plan = replace(run.plan, images={"cpu": replace(run.plan.images["cpu"], locked_packages={"deb:gcc": "12"})})
    locked, drifted, other = (
        receipt_for_inputs(plan, job, replace(inputs, packages={"deb:gcc": gcc, "pip:six": six}))
        for gcc, six in (("12", "1"), ("13", "1"), ("12", "2"))
    )
    assert compare({locked.step: locked}, [drifted]) == []
    assert [each.names for each in compare({locked.step: locked}, [other])] == [("image cpu",)]


def test_an_entry_that_the_comparison_does_not_know_is_a_difference():
    plan = {"a": Receipt(step="a", asked={"old": "1"})}
    assert compare(plan, [plan["a"]]) == []
    for asked in ({"old": "1", "new": "1"}, {}):
        assert [each.despite for each in compare(plan, [Receipt(step="a", asked=asked)])] == [None]
    assert "b ran, and was not planned" in compare(plan, [Receipt(step="b")])[0].text


@pytest.mark.parametrize(
    ("env", "arguments", "spoils"),
    [
        ({}, ["--trace"], True),
        ({"PYTEST_ADDOPTS": "--trace"}, [], True),
        ({"PYTEST_ADDOPTS": "--tb"}, ["-kone"], True),
        ({"PYTEST_PLUGINS": "skip_all"}, [], True),
        ({"GTEST_REPEAT": "0"}, [], True),
        ({"PYTHONOPTIMIZE": "1"}, [], True),
        ({"PYTEST_ADDOPTS": "-v", "CTEST_OUTPUT_ON_FAILURE": "1", "GTEST_FILTER": "", "CC": "cc"}, ["-x"], False),
    ],
)
def test_what_is_not_known_to_be_harmless_spoils_a_test_run(env, arguments, spoils):
    assert bool(filter_of(PytestStep(pass_env=tuple(env)), env, arguments)) == spoils
    assert not filter_of(PytestStep(), env, [])  # The configuration's own variables define the suite.


@pytest.mark.parametrize(
    ("old", "new", "flags", "reason"),
    [
        ('install = ["build"]', 'needs = ["build"]', [], "untested"),
        ("not options.quick or ", "", [], "untested"),
        ("scripts = {", "env.GTEST_FILTER = '{{ options.quick }}'\nscripts = {", ["--set=quick=true"], "filtered"),
        ('two.run = "true"', 'two = { run = "true", when = "not options.quick" }', ["--set=quick=true"], "narrowed"),
    ],
)
def test_the_plan_shows_what_would_stay_untested(demo, old, new, flags, reason):
    project = demo(edit=(old, new))
    if flags:  # So that they leave out no whole job.
        project.write({"pipeline.toml": (project.root / "pipeline.toml").read_text().replace('"a", "b"', '"a"')})
        assert f"({reason})" not in call(project, "run", "publish", "--dry-run")
    assert f"against publishing ({reason})" in call(project, "run", "publish", "--dry-run", *flags)


def test_a_test_whose_debugger_has_no_input_does_not_pass(run, offline):
    offline.configure("[steps.test]\nkind = 'pytest'\nargs = ['--trace']", {"test_a.py": "def test_a():\n    1 / 0"})
    assert run(offline, "test-cpu")["test"].status == "failed"


def test_a_wheel_is_tested_only_by_a_step_that_installed_its_bytes(run, offline):
    """A shell step makes two, and a step that runs once installs the one that fits."""
    config = """
        [steps.build]
        run = '''
        python -c 'import backend, os; backend.build_wheel(os.environ["PIPELINE_OUT"], None)'
        (cat $PIPELINE_OUT/*.whl; echo) > $PIPELINE_OUT/demo-1.0-py2-none-any.whl
        '''
        [steps.test]
        kind = "scripts"
        once = true
        install = ["build"]
        scripts.one.run = "true"
        [steps.publish]
        kind = "publish"
        needs = ["build", "test"]
    """
    commit(offline.configure(config, FILES).root)
    assert (
        "no test step in `needs` installed demo-1.0-py2-none-any.whl. To" in run(offline, "publish")["publish"].reason
    )
    run(offline, "publish", publish_despite=["untested"])
    files = manifest(offline.out("publish", "")).values()
    assert [each["tested_by"] for each in files] == [{}, {"test": "1 passed"}]


@pytest.mark.slow
def test_a_wheel_for_a_gpu_is_tested_only_if_a_test_passed_with_one(run, demo, monkeypatch):
    monkeypatch.setattr("pipeline.devices.musa.Musa.find", lambda self: [Gpu("musa", "0", "MTT S4000")])
    monkeypatch.setattr("pipeline.devices.musa.Musa.verification_script", lambda self, gpus: "true")
    project = demo(edit=('matrix.v = ["a", "b"]', 'matrix.v = ["a"]\ndevice = "musa"'))
    assert "is built for a GPU, and no test that passed with it had one" in run(project, "publish")["publish"].reason
    run(project, "publish", publish_despite=["untested"])
    entry = manifest(project.out("publish", ""))[RELEASED[0]]
    assert (entry["tested_by"], entry["gpu_code"], entry["test_runs"]["test-t-a"]["gpus"]) == ({}, "not run", [])

    file = project.root / "pipeline.toml"
    file.write_text(file.read_text().replace('two.run = "true"', 'two = { run = "true", gpus = 1 }'))
    assert run(project, "publish")["test"].reason is None
    entry = manifest(project.out("publish", ""))[RELEASED[0]]
    assert (entry["gpu_code"], entry["test_runs"]["test-t-a"]["gpus"]) == ("ran", ["MTT S4000"])
    assert entry["tested_by"] == {"test-t-a": "2 passed"}


def test_a_release_names_the_mistake_in_a_template_and_passes_over_one_that_is_not_used(offline):
    config = CONFIG + "[targets.cpu.image]\ntemplate = 'image.j2'"
    files = FILES | {"patches/1.patch": diff("value", "old\n", "new\n"), "image.j2": "{% if %}"}
    commit(offline.configure(config, files).root)
    assert "image.j2:1: Expected an expression" in call(offline, "run", "publish", "--dry-run", expect=2)
    block = "{% block extra %}{% if false %}{% include 'unused.j2' %}{% endif %}{% endblock %}"
    commit(offline.root, {"image.j2": "{% extends device_template %}" + block, "unused.j2": "{% if %}"})
    assert "(uncommitted)" not in call(offline, "run", "publish", "--dry-run")


def test_uncommitted_covers_what_git_status_does_not_show(offline, tmp_path):
    def objection():
        lines = call(offline, "run", "publish", "--dry-run").splitlines()
        return next((line.rpartition(" to ")[2] for line in lines if "(uncommitted)" in line), None)

    commit(tmp_path / "vendor", {"value": "committed"})
    config = CONFIG.replace("patches =", 'pin-file = "local-pin"\npatches =')
    config += "[targets.cpu.image]\nrequirements = ['needs.txt']\ntemplate = 'image.j2'\nfind-links = ['links']"
    files = {
        ".gitignore": "local*\nseries\npipeline.lock\n",
        "patches/1.patch": diff("value", "old\n", "new\n"),
        "needs.txt": "-r more.txt",
        "more.txt": "",
        "links/README": "",
        "image.j2": "{% extends device_template %}"
        "{% block extra %}{% include 'local.j2' ignore missing %}{% endblock %}",
    }
    commit(offline.configure(config, FILES | files).root)
    git(offline.root, "-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "vendor"), "vendor")
    commit(offline.root)
    assert objection() is None
    ignored = {
        "patches/local.patch": diff("value", "new\n", "newer\n"),
        "patches/series": "# 1.patch",
        "local-pin": "trial",
        "local.j2": "",
        "links/local-1.0.tar.gz": "",
        "pipeline.lock": json.dumps({"version": 2}),
    }
    for path, text in ignored.items():
        offline.write({path: text})
        assert objection() == path
        offline.write({path: None})
    git(offline.root / "vendor", "update-index", "--skip-worktree", "value")
    offline.write({"vendor/value": "edited"})
    assert objection() == "vendor/value"
    offline.write({"vendor/value": "committed", "more.txt": None})
    (offline.root / "more.txt").symlink_to(shutil.copy(offline.root / "links/README", tmp_path / "outside"))
    commit(offline.root)
    assert objection() == "more.txt"
