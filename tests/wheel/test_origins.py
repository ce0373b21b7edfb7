"""Native code in a wheel was compiled by its step or given to it. On the host, every step has the network."""

import io
import subprocess
import tarfile

import pytest

from tests.support.built_wheels import WHEEL_STEP, package

SOURCE = {"core.c": "int old(void);\nint core(void) { return old(); }\n"}


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Stands for a server: a folder that is no input of any step."""
    (folder := tmp_path_factory.mktemp("elsewhere")).joinpath("old.c").write_text("int old(void) { return 7; }")
    subprocess.run("cc -fPIC -c old.c && cc -shared old.o -o old.so && ar rc old.a old.o", shell=True, cwd=folder)
    return folder


def build(run, project, script, files=None, config=""):
    return run(project.configure(WHEEL_STEP + config, package(script, SOURCE | (files or {}))), "build-cpu")["build"]


@pytest.mark.slow
def test_fetched_code_fails_however_it_gets_in(run, offline, elsewhere):
    asks = {"settings.py": "import os\nos.getenv('DEMO_FORCE_BUILD', 'FALSE')"}
    reason = build(run, offline, f"cp -p {elsewhere}/old.so demo/", asks).reason
    assert "did not compile, and that is in none of its inputs and not in its image: demo/old.so." in reason
    assert 'env.DEMO_FORCE_BUILD = "TRUE"' in reason
    linked = build(
        run, offline, "cc -shared -fPIC core.c old.a -o demo/c.so", config=f"prepare = 'cp {elsewhere}/*.a .'"
    )
    assert "not in its image: old.a." in linked.reason


def test_compiled_and_given_code_passes(run, offline, elsewhere):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        tar.add(elsewhere / "old.a", "old.a")
    script = """
        tar xf vendored.tgz && /usr/bin/gcc -shared -fPIC core.c old.a -o core.so && strip core.so -o demo/core.so
        cp vendored.so "$(cc -print-file-name=libm.so.6)" demo/
    """
    files = {"vendored.tgz": packed.getvalue(), "vendored.so": (elsewhere / "old.so").read_bytes()}
    assert build(run, offline, script, files).reason is None


@pytest.mark.slow
def test_a_fetched_library_that_the_repair_bundles_fails(run, offline, elsewhere):
    script = f"cp {elsewhere}/old.so libold.so && cc -shared -fPIC core.c -L. -lold -Wl,-rpath,$PWD -o demo/core.so"
    reason = build(run, offline, script, config='[targets.cpu]\nplatform = "manylinux_2_28"').reason
    assert "not in its image: demo.libs/libold-" in reason
