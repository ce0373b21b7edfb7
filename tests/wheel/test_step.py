"""The wheel step, with a backend of a few lines that reports what it was given."""

import json
import zipfile

import pytest

from tests.support.inprocess import call
from tests.support.packages import make_wheel
from tests.support.projects import REPOSITORY

BACKEND = """
import json, os, socket
from packages import make_wheel

def get_requires_for_build_wheel(config_settings=None):
    import np_static
    return ["np_dynamic", "pytest"]

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    import np_dynamic, np_static, pytest
    seen = {
        "versions": [np_static.VERSION, np_dynamic.VERSION],
        "pytest": pytest.__file__,
        "settings": config_settings,
        "interfaces": [name for _, name in socket.if_nameindex()],
        "prepared": os.path.exists("../prepared"),
    }
    return make_wheel(wheel_directory, "np_built", files={"seen.json": json.dumps(seen)}).name
"""
PYPROJECT = '[build-system]\nrequires = [{}]\nbuild-backend = "backend"\nbackend-path = ["tools"]\n'


def package(folder="", backend=BACKEND, requires='"np_static"'):
    return {
        f"{folder}pyproject.toml": PYPROJECT.format(requires),
        f"{folder}tools/backend.py": backend,
        f"{folder}tools/packages.py": (REPOSITORY / "tests/support/packages.py").read_bytes(),
    }


def seen(project):
    with zipfile.ZipFile(next(project.out("build").glob("*.whl"))) as wheel:
        return json.loads(wheel.read("seen.json"))


@pytest.fixture
def index(project, tmp_path):
    """A folder of wheels that the project's configuration names."""
    for name in ("np_static", "np_dynamic"):
        make_wheel(tmp_path / "index", name)
    return '[image]\npip = ["build", "setuptools", "pytest"]\nfind-links = ["../index"]\n'


@pytest.mark.slow
def test_static_and_dynamic_requirements_are_installed_for_a_build_without_a_network(project, index):
    config = """
        [options]
        level = 2
        [steps.build]
        kind = "wheel"
        package-dir = "python"
        prepare = "python -c 'import np_static'; touch prepared"
        config-settings = { one = "a b; $(c)", several = ["-O{{ options.level }}", "x=y"], flag = true }
    """
    project.configure(index + config, package("python/"))
    ran = project.run("build-cpu")
    assert ran.step("build-cpu")["findings"]["summary"] == "np_built-1.0-py3-none-any.whl"
    found = seen(project)
    assert found.pop("pytest").startswith("/opt/pipeline/venv/")
    assert found == {
        "versions": ["1.0", "1.0"],
        "settings": {"one": "a b; $(c)", "several": ["-O2", "x=y"], "flag": "true"},
        "interfaces": ["lo"],
        "prepared": True,
    }
    again = project.run("build-cpu")
    assert again.statuses["build-cpu"] == "cached"
    assert "resolving" not in again.output
    project.run("build-cpu", "--set", "level=3")
    assert seen(project)["settings"]["several"][0] == "-O3"


@pytest.mark.slow
def test_the_lock_pins_both_kinds_of_requirement_and_a_new_version_rebuilds(project, tmp_path):
    for name in ("np_static", "np_dynamic"):
        make_wheel(tmp_path / "links", name)
    project.env["PIP_FIND_LINKS"] = str(tmp_path / "links")
    project.configure('[steps.build]\nkind = "wheel"\ninputs = ["pyproject.toml", "tools"]', package())
    project.pipeline("lock")
    lock = json.loads((project.root / "pipeline.lock").read_text())
    assert [pin.split()[0] for pin in lock["wheels"]["build-cpu"]] == ["np-dynamic==1.0", "np-static==1.0"]

    for name in ("np_static", "np_dynamic"):
        make_wheel(tmp_path / "links", name, "2.0")
    project.run("build-cpu", "--locked", "--no-cache")
    assert seen(project)["versions"] == ["1.0", "1.0"]

    lock["wheels"]["build-cpu"].pop(0)
    project.write({"pipeline.lock": json.dumps(lock)})
    assert "it lacks np-dynamic==2.0" in project.run("build-cpu", "--locked", expect=2).output
    assert project.run("build-cpu").step("build-cpu")["why"] == ["its build requirements changed: np-dynamic==2.0"]
    assert seen(project)["versions"] == ["1.0", "2.0"]


@pytest.mark.slow
@pytest.mark.each_engine
@pytest.mark.parametrize(
    ("files", "code", "reason"),
    [
        ({"README": ""}, 2, "neither a pyproject.toml nor a setup.py"),
        (package(requires='"--index-url=http://localhost:1"'), 1, "is not a valid requirement"),
        (package(requires="", backend="def build_wheel(*_): return 'a-1-py3-none-any.whl'"), 1, "wrote no such wheel"),
        (package(requires="", backend="import os\ndef build_wheel(*_): os._exit(0)"), 1, "ended without an answer"),
        ({"pyproject.toml": "[build-system]\nrequires = 'setuptools'"}, 1, "pyproject.toml is not valid"),
    ],
    ids=["no package", "an option as a requirement", "no wheel", "an early exit", "a wrong table"],
)
def test_a_build_that_gives_no_wheel_fails_with_the_reason(project, files, code, reason):
    project.configure('[steps.build]\nkind = "wheel"', files)
    assert reason in project.run("build-cpu", expect=code).step("build-cpu")["reason"]


@pytest.mark.slow
def test_a_project_with_only_a_setup_py_builds_on_the_host_too(project):
    setup = "import version\nfrom setuptools import setup\nsetup(name='old', version=version.V, py_modules=['version'])"
    project.configure('[steps.build]\nkind = "wheel"', {"setup.py": setup, "version.py": "V = '3'"})
    for runtime in ("docker", "host"):
        project.run("build-cpu", "--runtime", runtime)
        assert [file.name for file in project.out("build").iterdir()] == ["old-3-py3-none-any.whl"]


@pytest.mark.slow
def test_from_image_shows_the_check_that_package_with_its_requirements_and_no_other(project):
    make_wheel(project.root, "np_plugin", code="import pytest")
    config = """
        [steps.build]
        run = 'cp *.whl "$PIPELINE_OUT"'
        [steps.check]
        kind = "check"
        needs = ["build"]
        assertions = ["import importlib.util; importlib.util.find_spec('build') is None"]
    """
    project.configure(config)
    assert "No module named 'pytest'" in project.run("check-cpu", expect=1).output
    project.configure(config + 'from-image = ["PyTest"]')
    assert project.run("check-cpu").step("check-cpu")["findings"]["summary"].startswith("2 passed")
    project.configure(config + 'from-image = ["np_absent"]')
    assert "which the image does not have" in project.run("check-cpu", expect=1).output


def test_an_extra_index_must_be_a_url(offline):
    offline.configure('[image]\nextra-index-url = "../wheels"')
    assert "use `find-links`" in call(offline, "run", "image-cpu", "--dry-run", expect=2)
