"""Today's program opens and runs the files that the released one stored."""

import gzip
import io
import json
import re
import shutil
import tarfile
import zipfile
from xml.etree import ElementTree

import msgspec
import pytest

from pipeline.steps.publish import static_index
from tests.released import sample
from tests.released.support import FIRST, SECOND, each_release, lost, read
from tests.support.inprocess import call
from tests.support.projects import Project

LOCK = read(FIRST / "pipeline.lock")
COMMIT = LOCK["sources"]["words"]["commit"]


def recreate(project):
    sample.create(project.root, (FIRST / "pipeline.lock").read_text())
    return project


def exported(release, suffix):
    """The name and content of a file in the released results.tar."""
    with tarfile.open(release / "results.tar") as archive:
        (member,) = (member for member in archive if member.name.endswith(suffix))
        return member.name.rpartition("/")[2], archive.extractfile(member).read()


def cases(junit):
    """Each test's name, with the kinds of its JUnit elements."""
    found = ElementTree.parse(junit).iter("testcase")
    return sorted((case.get("classname"), case.get("name"), [child.tag for child in case]) for case in found)


@pytest.fixture(scope="module")
def greeter(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    return recreate(Project(folder / "greeter", folder / "cache"))


@pytest.fixture(scope="module")
def locked_run(greeter):
    return greeter.run("ci-cpu", "--locked")


@pytest.mark.slow
def test_a_run_takes_the_commit_and_the_pins_of_the_lock(locked_run):
    """The project's own tests pass only at the locked commit and with the locked six, and neither is the newest."""
    assert read(SECOND / "pipeline.lock") == LOCK
    assert "out of date" not in locked_run.output
    assert locked_run.statuses["test-cpu"] == locked_run.statuses["smoke-cpu"] == "passed"
    assert read(locked_run.folder / "plan.json")["targets"]["cpu"]["sources"]["words"]["ref"] == COMMIT
    assert locked_run.record["images"]["cpu"]["pins"] == LOCK["images"]["cpu"]["pip"]


@pytest.mark.slow
@pytest.mark.each_engine
@each_release
def test_plan_json_keeps_every_field(greeter, locked_run, release):
    old = json.loads((release / "runs/passed/plan.json").read_text().replace("/tmp/project", str(greeter.root.parent)))
    for ours in ("dockerfile", "files", "step_lines"):  # How we build an image may change.
        old["images"]["cpu"].pop(ours, None)
    assert lost(old, read(locked_run.folder / "plan.json"), {"seed"}) == []


@each_release
def test_run_json_keeps_every_field(locked_run, release):
    varying = {"started", "seconds", "seed", "key", "result", "image", "tag", "digests", "packages", "ccache"}
    old, new = read(release / "runs/passed/run.json"), locked_run.record
    image = old["steps"][0]
    assert image["name"] == "image"
    # Whether the image had to be built depends on the machine.
    image |= {field: locked_run.step("image-cpu")[field] for field in ("status", "reason", "log", "why", "findings")}
    old["id"], old["images"]["cpu"]["id"] = new["id"], new["images"]["cpu"]["id"]
    for record in (old, new):
        record["steps"].sort(key=lambda step: step["name"])
    assert lost(old, new, varying) == []


@pytest.mark.slow
@pytest.mark.each_engine
@each_release
def test_the_durations_split_as_before_and_the_shard_merges_with_a_released_one(greeter, locked_run, tmp_path, release):
    released = ["--durations", release / "matrix/test-durations.json", "--import", release / "results.tar"]
    ran = greeter.run("test-cpu", "--locked", "--shard", "1/2", *released)
    tests = ran.step("test-cpu")["findings"]["tests"]["tests"]
    assert [test["id"] for test in tests] == ["tests/test_greeter.py::test_slow"]
    output = call(greeter, "report", ran.folder, release / "runs/jobs/test-cpu-2of2", "--output", tmp_path)
    assert "test-cpu: passed (5 passed, 1 skipped; 2 shards)" in output


@each_release
def test_import_takes_shell_test_and_check_steps_without_running_them(project, release):
    ran = recreate(project).run("publish-cpu", "--locked", "--import", release / "results.tar")
    assert ran.statuses["publish-cpu"] == "passed"
    assert {ran.statuses[f"{step}-cpu"] for step in ("build", "test", "smoke", "check")} == {"cached"}
    published = {file.name: file.read_bytes() for file in project.out("publish").iterdir()}
    assert published == dict([exported(release, ".whl"), exported(release, "test/junit.xml")])


@each_release
@pytest.mark.slow
def test_the_bundle_replays_where_its_image_is_not(project, tmp_path, release):
    """Neither the upstream nor the wheel's dependency exists outside the bundle."""
    recorded = read(release / "runs/failed/run.json")["images"]["cpu"]["id"].encode()
    content = gzip.decompress((release / "repro.tar.gz").read_bytes())
    assert recorded in content
    # The machine that recorded the bundle may still have that image.
    (bundle := tmp_path / "repro.tar.gz").write_bytes(gzip.compress(content.replace(recorded, b"sha256:" + b"0" * 64)))
    project.configure("[steps.other]\nrun = 'true'").run("image-cpu")
    output = project.pipeline("repro", bundle, expect=1).output
    assert "test_scale" in output
    assert output.splitlines()[-1] == "The same failure happened: test-cpu."


@each_release
def test_report_merges_the_jobs_that_the_matrix_expects(offline, tmp_path, release):
    merged, expect = tmp_path / "merged", ("--expect", release / "matrix/matrix.json")
    output = call(offline, "report", release / "runs/jobs", *expect, "--output", merged)
    assert "test-cpu: passed (5 passed, 1 skipped; 2 shards)" in output
    assert "smoke-cpu: passed (1 passed)" in output
    shards = [case for junit in release.glob("runs/jobs/*/results/*/*/junit.xml") for case in cases(junit)]
    assert len(shards) == 7
    assert [case for case in cases(merged / "junit.xml") if case in shards] == sorted(shards)
    assert "test_the_locked_commit_is_patched" in (merged / "report.html").read_text()

    fewer = shutil.copytree(release / "runs/jobs", tmp_path / "fewer", ignore=shutil.ignore_patterns("smoke-cpu"))
    assert "smoke-cpu is lost" in call(offline, "report", fewer, *expect, "--output", merged, expect=1)


@each_release
def test_report_finds_the_same_durations_in_a_passed_run(offline, tmp_path, release):
    call(offline, "report", release / "runs/passed", "--output", tmp_path / "merged")
    assert lost(read(release / "test-durations.json"), read(tmp_path / "merged/test-durations.json")) == []


@each_release
def test_report_fails_on_a_failed_run(offline, tmp_path, release):
    output = call(offline, "report", release / "runs/failed", "--output", tmp_path / "merged", expect=1)
    assert "test-cpu: failed" in output
    assert [name for _, name, kinds in cases(tmp_path / "merged/junit.xml") if "failure" in kinds] == ["test_scale"]


@each_release
def test_matrix_keeps_every_field(offline, tmp_path, release):
    words = ["--locked", "--durations", release / "test-durations.json", "--export", tmp_path / "matrix"]
    printed = call(recreate(offline), "matrix", *words)
    assert printed.endswith((tmp_path / "matrix/matrix.json").read_text())
    for name in ("matrix/matrix.json", "matrix/test-durations.json"):
        assert lost(read(release / name), read(tmp_path / name)) == []


@each_release
def test_check_json_keeps_every_field(offline, release):
    name, content = exported(release, ".whl")
    offline.write({name: content})
    printed = json.loads(call(offline, "check", name, "--static", "--json", "--require-file", "missing.txt", expect=1))
    old = read(release / "check.json")
    printed["checks"] = [new for new in printed["checks"] if new["name"] in {check["name"] for check in old["checks"]}]
    assert lost(old, printed) == []


def test_an_export_is_published_with_every_field_of_the_manifest(offline):
    sample.commit_upstream(offline.root, 1)
    sample.commit(offline.root, sample.FILES | {"pipeline.toml": sample.RELEASE})
    call(offline, "run", "publish", "--import", SECOND / "release/results.tar")
    old, new = read(SECOND / "release/manifest.json"), read(offline.out("publish", "") / "manifest.json")
    assert lost(old, new, {"nox_pipeline", "recipe"}) == []


@pytest.mark.parametrize(
    ("config", "manifest", "reason"),
    [
        (("\nkind = ", "\ninputs = ['greeter']\nkind = "), ("", ""), "which refs and which image were asked for"),
        (("", ""), ('"cacheable":true', '"cacheable":false'), "that its tests ran without --trace"),
        (("", ""), ('"objections":{},', ""), "the flags of its run"),
    ],
)
def test_an_export_that_proves_too_little_is_not_published(offline, tmp_path, config, manifest, reason):
    sample.commit_upstream(offline.root, 1)
    sample.commit(offline.root, sample.FILES | {"pipeline.toml": sample.RELEASE.replace(*config, 2)})
    with tarfile.open(SECOND / "release/results.tar") as old, tarfile.open(tmp_path / "results.tar", "w") as new:
        for member in old:
            data = old.extractfile(member).read()
            if member.name == "manifest.json":
                member.size = len(data := data.decode().replace(*manifest).encode())
            new.addfile(member, io.BytesIO(data))
    output = call(offline, "run", "publish", "--import", tmp_path / "results.tar", expect=2)
    assert f"cannot be published: the export does not show {reason}" in output


def test_a_released_manifest_opens_whole(offline):
    (site := offline.root / "site").mkdir(parents=True)
    shutil.copy(SECOND / "release/manifest.json", site)
    (kept,) = msgspec.to_builtins(static_index.read_earlier("site", offline.root, None))
    assert lost(read(site / "manifest.json")["files"], [kept]) == []
    assert kept["gpu_code"] == "unknown"


def test_the_workflows_checksum_tells_whether_it_was_edited(offline):
    old, path = (SECOND / "release/workflow.yml").read_text(), ".github/workflows/pipeline.yml"
    files = {"pipeline.toml": sample.RELEASE, "noxfile.py": sample.NOXFILE, path: f"{old}# An edit.\n"}
    sample.commit(offline.root, sample.FILES | files)
    assert "was edited by hand" in call(offline, "workflow", expect=2)
    assert "wrote" in call(offline.write({path: old}), "workflow")


@each_release
def test_the_fixtures_name_no_home_folder_and_no_host(release):
    def contents(file):
        if not tarfile.is_tarfile(file):
            yield file.read_bytes()
            return
        with tarfile.open(file) as archive:
            for member in archive:
                yield (stream := archive.extractfile(member)).read()
                if member.name.endswith(".whl"):
                    assert member.name.rpartition("/")[2].startswith("greeter")
                    yield from map((wheel := zipfile.ZipFile(stream)).read, wheel.namelist())

    folders = rb"/(?:home|root|work|tmp/(?!project|report)|opt/(?!pipeline))"  # The image's scripts write /tmp/report.
    private = re.compile(rb"https?://[\w.-]+|(?<![\w.}/])%s[\w/]*" % folders)
    files = [file for file in release.rglob("*") if file.is_file()]
    assert any(map(tarfile.is_tarfile, files))
    assert {(file.name, found) for file in files for data in contents(file) for found in private.findall(data)} == set()
