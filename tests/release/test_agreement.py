"""A release as a whole: its wheels agree with each other, and its tag with its version."""

import subprocess
import zipfile

import pytest

from pipeline.common.errors import WorkFailed
from pipeline.steps.publish.distributions import Distribution, describe
from pipeline.steps.publish.tags import disagreement, tagged_elsewhere, tags_of
from pipeline.steps.wheel.agent import wheel_archive
from tests.release.support import FILES, manifest
from tests.support.packages import make_wheel
from tests.support.projects import REPOSITORY, commit, git

BACKEND = """
import os, pathlib, subprocess
from packages import make_wheel

def build_wheel(folder, *_):
    def builds(source, *flags):
        return subprocess.call(["cc", "-shared", "-fPIC", source, *flags, "-o", f"_{source[:-2]}.so"]) == 0

    builds("core.c")
    cell = os.environ["CELL"]
    if cell != "probe" or builds("probe.c"):
        builds("fast.c", *{"compile": ["-include", "absent.h"], "link": ["-labsent"]}.get(cell, []))
    return make_wheel(folder, "pkg", files={f"pkg/{p}": p.read_bytes() for p in pathlib.Path().glob("*.so")}).name
"""
CONFIG = """
[targets.t]
matrix.v = [{{ name = "whole" }}, {{ name = "{cell}" {keys} }}]
[steps.build]
kind = "wheel"
env.CELL = "{{{{ matrix.v.name }}}}"
local-version = "{{{{ matrix.v.name }}}}"
require-device-code = false
[steps.publish]
kind = "publish"
needs = ["build"]
"""
OTHER_PYTHON, OTHER_DEVICE = ', python = "3.12"', ', device = "cuda", toolkit = "13.0"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "keys", "more", "refusal"),
    [
        (
            "compile",
            OTHER_DEVICE,
            "",
            "lacks pkg/_fast.so, which that of build-t-whole has, because it failed to build",
        ),
        ("link", OTHER_PYTHON, "", "failed to build"),
        ("probe", "", "", "both are for the same device, Python and platform"),
        ("probe", OTHER_DEVICE, "", None),
        ("probe", OTHER_PYTHON, "", None),
        ("compile", "", 'may-differ = ["pkg/_fast.*"]', None),
    ],
)
def test_a_cell_may_lack_a_module_only_if_it_differs_and_did_not_fail_to_build_it(
    run, offline, cell, keys, more, refusal
):
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": BACKEND,
        "packages.py": (REPOSITORY / "tests/support/packages.py").read_bytes(),
        "core.c": "int core() { return 1; }",
        "fast.c": "int fast() { return 2; }",
        "probe.c": "#include <absent.h>",
    }
    commit(offline.configure(CONFIG.format(cell=cell, keys=keys) + more, files).root)
    step = run(offline, "publish", publish_despite=["untested"])["publish"]
    assert refusal in step.reason if refusal else step.status == "passed", step.reason


@pytest.mark.parametrize(
    ("tag", "version", "agrees"),
    [
        ("v1.0", "1.0.0+cu130", True),
        ("demo/1.2.0-rc.1", "1.2.0rc1", True),
        ("py3-demo-v1.0-cu126", "1.0", True),
        ("REL_1_2", "1.2", True),
        ("nightly-20260101", "1.0", True),
        ("v2", "1.0", False),
        ("v1.0", "1.0.1", False),
        ("v1.0.1", "1.0", False),
        ("v11.0", "1.0", False),
        ("v1.0rc1", "1.0", False),
        ("release-1.0", "1.0.dev3", False),
    ],
)
@pytest.mark.parametrize(("variable", "prefix"), [("GITHUB_REF", "refs/tags/"), ("CI_COMMIT_TAG", "")])
def test_the_tag_that_started_the_run_must_name_the_version(
    monkeypatch, tmp_path, variable, prefix, tag, version, agrees
):
    monkeypatch.setenv(variable, prefix + tag)
    found = [Distribution(file="", project="demo", version=version, sha256="", size=0)]
    assert (disagreement(found, tmp_path) is None) == agrees


@pytest.mark.slow
def test_without_a_ci_service_one_tag_of_the_commit_must_name_the_version(run, demo):
    subprocess.run(["git", "tag", "v2.0"], cwd=(project := demo()).root, check=True)
    assert "the tag is v2.0, but the files are demo 1.0" in run(project, "publish")["publish"].reason
    run(project, "publish", publish_despite=["tag"])
    assert all("tag" in each["built_from"]["despite"] for each in manifest(project.out("publish", "")).values())
    subprocess.run(["git", "tag", "v1.0"], cwd=project.root, check=True)
    assert run(project, "publish")["publish"].status == "passed"


@pytest.mark.parametrize(
    ("tags", "own", "agrees"),
    [
        ("stable-2.0", ["stable-2.0"], False),
        ("demo-extras/2.0 py-1.0", ["py-1.0"], True),
        ("other-v1.0 demo-v1.0", ["demo-v1.0"], True),
        ("other-v1.0 demo-v2.0", ["demo-v2.0"], False),
        ("other-v1.0 version-2.0", ["version-2.0"], False),
    ],
)
def test_the_projects_own_tag_goes_before_others_on_the_commit(tmp_path, tags, own, agrees):
    commit(tmp_path)
    for tag in tags.split():
        git(tmp_path, "tag", tag)
    found = [Distribution(file="", project="demo", version="1.0", sha256="", size=0)]
    assert (tags_of(found, tmp_path), disagreement(found, tmp_path) is None) == (own, agrees)


@pytest.mark.slow
@pytest.mark.parametrize(("in_sdist", "agrees"), [(">= 3.8.0", True), (">=3.9", False), ("", False)])
def test_the_files_of_a_project_require_the_same_python(run, demo, in_sdist, agrees):
    project = demo(edit=('"a", "b"', '"a"'))
    backend = FILES["backend.py"].replace("% VERSION)", f'.replace(">=3.8", "{in_sdist}") % VERSION)')
    step = run(project.write({"backend.py": backend}), "publish")["publish"]
    assert (step.exit_code, "requires Python >=3.8" in (step.reason or "")) == ((0, False) if agrees else (2, True))
    run(project, "publish", publish_despite=["requires-python"])
    for each in manifest(project.out("publish", "")).values():
        assert ("requires-python" in each["built_from"]["despite"]) != agrees


@pytest.mark.parametrize(
    ("tag", "version", "edited", "refused"),
    [
        ("v1.0", "1.0", "demo/code", True),
        ("1.0.0", "1.0", "demo/code", True),
        ("releases/Demo-1_0", "1.0", "demo/code", True),
        ("other-v1.0", "1.0", "demo/code", False),
        ("v1.0rc1", "1.0", "demo/code", False),
        ("v1.0", "1.0+g1234567", "demo/code", False),
        ("v1.0", "1.0", "other/code", False),
    ],
)
def test_a_version_that_has_a_tag_is_built_from_its_files(tmp_path, tag, version, edited, refused):
    commit(tmp_path, {"demo/code": "1"})
    git(tmp_path, "tag", "-m", "release", tag)
    commit(tmp_path, {edited: "2"})
    found = [Distribution(file="", project="demo", version=version, sha256="", size=0)]
    assert bool(tagged_elsewhere(found, tmp_path / "demo")) == refused
    git(tmp_path, "tag", "fixed-v1.0")
    assert tagged_elsewhere(found, tmp_path / "demo") is None


@pytest.mark.slow
def test_a_commit_after_the_tag_is_not_uploaded_as_that_version(run, demo, tmp_path):
    git((project := demo()).root, "tag", "v1.0")
    commit(project.root, {"notes": "later"})
    assert run(project, "publish")["publish"].status == "passed"
    project = demo(f'url = "file://{tmp_path}/index"')
    assert "the tag v1.0 is on a commit with other files" in run(project, "publish")["publish"].reason


@pytest.mark.parametrize(
    ("more", "refusal"),
    [("", "the sdist gives another rules.py than build-cpu does"), ('may-differ = ["rules.py"]', None)],
)
def test_the_sdist_gives_the_code_of_the_project_though_generated_files_may_differ(run, offline, more, refusal):
    backend = FILES["backend.py"].replace(
        '"demo.py": Path', '"rules.py": Path("rules.py").read_text(), "demo.py": Path'
    )
    config = """
[steps.sdist]
kind = "sdist"
prepare = "echo changed | tee rules.py demo.py"
[steps.build]
kind = "wheel"
[steps.publish]
kind = "publish"
needs = ["build", "sdist"]
"""
    commit(offline.configure(config + more, FILES | {"backend.py": backend, "rules.py": "A = 1"}).root)
    step = run(offline, "publish", publish_despite=["untested"])["publish"]
    assert refusal in step.reason if refusal else step.status == "passed", step.reason


@pytest.mark.parametrize(("content", "refusal"), [(b"changed", "does not have the hash"), (None, "which it lacks")])
def test_a_wheel_that_was_changed_after_its_record_was_written_is_refused(tmp_path, content, refusal):
    wheel_archive.unpack(wheel := make_wheel(tmp_path, "demo", files={"a, b.py": "1"}), tmp_path / "unpacked")
    wheel_archive.pack(tmp_path / "unpacked", wheel)
    assert describe(wheel.name, str(wheel), "").project == "demo"
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | {"a, b.py": content}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in filter(members.get, members):
            archive.writestr(name, members[name])
    with pytest.raises(WorkFailed, match=refusal):
        describe(wheel.name, str(wheel), "")
