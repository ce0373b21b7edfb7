"""A separate package, installed by pip, adds to nox-pipeline. And the core names nothing that a package could add."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.execution.workspaces.own_code import files_in
from tests.support.naming_rule import offences
from tests.support.packages import make_wheel
from tests.support.projects import write

ENTRY_POINTS = """
[nox_pipeline.kinds]
count = acme.settings:CountStep
misnamed = acme.settings:CountStep
broken = acme.nowhere:Step
shell = acme.settings:CountStep
[nox_pipeline.devices]
npu = acme.device:Npu
[nox_pipeline.runtimes]
echoing = acme.runtime:ECHOING
[nox_pipeline.checks]
no-notes = acme.checks:no_notes
"""
CONFIG = """
[image]
[targets.npu]
device = "npu"
archs = ["Tiger2"]
[steps.count]
kind = "count"
file = "words"
gpus = 1
cache = true
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("plugin"), Path(__file__).parent
    files = {str(f.relative_to(source)): f.read_bytes() for f in source.glob("acme/**/*.*") if f.suffix != ".pyc"}
    wheel = make_wheel(folder, "acme", files=files | {"acme-1.0.dist-info/entry_points.txt": ENTRY_POINTS})
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", folder / "site", wheel], check=True)
    return folder / "site"


def with_plugin(project, site, config=CONFIG):
    project.env |= {"PYTHONPATH": str(site), "ACME_UNITS": "unit7", "PIPELINE_GPU_LOCKS": str(project.root.parent)}
    return project.configure(config, {"words": "a\nb\n"})


@pytest.mark.slow
def test_its_kind_runs_on_its_device_and_runtime_and_its_code_is_in_the_key(offline, site):
    ran = with_plugin(offline, site).run("count-npu", "--runtime", "echoing")
    assert (offline.out("count", "npu") / "count").read_text() == "2 lines on unit7 for tiger2, in no image\n"
    assert "acme runs sh" in ran.output
    assert "counted" in offline.pipeline("report", ran.folder, "--output", "../report").output  # It reads plan.json.
    assert offline.run("count-npu", "--runtime", "echoing").statuses["count-npu"] == "cached"
    (site / "acme/more.py").touch()
    assert offline.run("count-npu", "--runtime", "echoing").statuses["count-npu"] == "passed"


@pytest.mark.slow
def test_its_device_has_an_image_and_a_failure_of_its_kind_replays(project, site):
    with_plugin(project, site).run("count-npu")
    assert (project.out("count", "npu") / "count").read_text() == "2 lines on unit7 for tiger2, in /opt/npu\n"
    bundle = project.write({"words": None}).run("count-npu", expect=1).folder / "repro.tar.gz"
    assert "cannot open words" in project.pipeline("repro", bundle, expect=1).output
    assert "unknown kind 'count'" in project.pipeline("repro", bundle, expect=2, env={"PYTHONPATH": ""}).output


def test_its_check_fails_a_wheel(offline, site, tmp_path):
    wheel = make_wheel(tmp_path, "demo", files={"demo/NOTES": "to do"})
    keys = f'kind = "check"\nstatic = true\nartifacts = ["{wheel}"]\nextra-checks = ["no-notes"]'
    ran = with_plugin(offline, site, f"[image]\n[steps.check]\n{keys}").run("check-cpu", "--runtime", "host", expect=1)
    assert ran.step("check-cpu")["reason"] == "no-notes: demo/NOTES is not meant for users"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"count"', '"cuont"', "steps.count.kind: unknown kind 'cuont'. Did you mean 'count'?"),
        ('"count"', '"misnamed"', "must give a subclass of Step with tag='misnamed'"),
        ('"count"', '"broken"', "the kind 'broken' cannot be loaded from acme.nowhere:Step"),
        ('"count"', '"shell"', "steps.count.file: unknown key for a shell step"),
        ("Tiger2", "80", "targets.npu.archs: '80' is not an NPU architecture"),
    ],
)
def test_a_mistake_is_named(offline, site, old, new, message):
    assert message in with_plugin(offline, site, CONFIG.replace(old, new)).run("count-npu", expect=2).output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        ("step", "def run(context): raise SystemExit(1)", "raised SystemExit(1)"),
        ("step", "def run(context): return False", "`run` of the kind 'count' returned False"),
        ("step", "async def run(context): context.shell('false')", "returned <coroutine"),
        ("settings", "raise SystemExit", "the kind 'count' cannot be loaded"),
    ],
)
def test_a_kind_passes_only_if_its_run_ends_and_returns_nothing(offline, site, tmp_path, module, code, message):
    copy = shutil.copytree(site, tmp_path / "site")
    (copy / f"acme/{module}.py").write_text(code)
    assert message in with_plugin(offline, copy).run("count-npu", "--runtime", "host", expect=2).output


def test_the_files_of_a_package_include_those_in_a_linked_folder(tmp_path):
    write(tmp_path, {"acme/step.py": "", "elsewhere/rules.py": ""})
    for link, target in {"acme/linked": "../elsewhere", "elsewhere/again": ".", "acme/loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    assert sorted(files_in(tmp_path / "acme")) == ["linked/rules.py", "step.py"]


def test_the_schema_has_the_keys_of_every_kind_that_is_installed(offline, tmp_path):
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "entry_points.txt").write_text("[nox_pipeline.kinds]\ncount = acme.settings:CountStep")
    output = offline.pipeline("schema", env={"PYTHONPATH": f"{tmp_path}:{Path(__file__).parent}"}).output
    assert json.loads(output)["$defs"]["CountStep"]["required"] == ["kind", "file"]


def test_a_run_with_only_our_names_looks_for_no_plugin(offline, tmp_path):
    (info := tmp_path / "other-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1.0")
    (info / "entry_points.txt").write_text("[nox_pipeline.kinds]\nreading this line fails")
    offline.configure("[image]\n[steps.a]\nrun = 'true'").env["PYTHONPATH"] = str(tmp_path)
    assert offline.run("a-cpu", "--runtime", "host").statuses["a-cpu"] == "passed"


@pytest.mark.parametrize(
    "line",
    [
        "if plan.runtime != 'host': pass",
        "step.kind in ('wheel', 'x')",
        "devices.get('cuda')",
        "from pipeline.steps.testing.settings import TestStep",
        "from pipeline.steps import publish",
        "from pipeline.devices import musa",
        "from pipeline.runtimes import DOCKER",
        "import pipeline.runtimes.docker.engine",
    ],
)
def test_lint_finds_a_name_in_the_core(line):
    assert len(list(offences(f"from pipeline.steps.context import Output\n{line}"))) == 1
