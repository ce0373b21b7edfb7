"""A C++ project, released for two Pythons to a real index server and installed from there."""

import platform
import subprocess
import sys

import pytest

from tests.release.support import contents, manifest
from tests.support import cxx_project
from tests.support.projects import commit, wait_for

pytestmark = pytest.mark.slow

CONFIG = """
[targets.cpu]
platform = "manylinux_2_28"
matrix.python = ["3.11", "3.12"]
env.CC = "cc"
env.CXX = "c++"
[steps.sdist]
kind = "sdist"
[steps.build]
kind = "wheel"
from-sdist = "sdist"
[steps.test]
kind = "pytest"
install = ["build"]
[steps.check]
kind = "check"
needs = ["build"]
[steps.last]
once = true
needs = ["test", "check"]
pass-env = ["PAUSE"]
run = 'touch $PIPELINE_OUT/started; sleep ${PAUSE:-0}'
[steps.publish]
kind = "publish"
needs = ["build", "sdist", "test", "check", "last"]
url = "INDEX"

# conda-forge's Python 3.12 can itself run on the old C library, which Debian's 3.11 cannot.
[steps.old]
needs = ["publish"]
when = "python == '3.12'"
network = true
run = '''
pip --isolated install --no-deps --only-binary :all: --index-url INDEXsimple --target /tmp/site wordcount
/usr/local/lib/pipeline/install-conda /tmp/old 'libstdcxx-ng 8.5.*' 'libgcc-ng 8.5.*'
glibc=$(cc -print-sysroot)/lib64
PYTHONPATH=/tmp/site $glibc/ld-linux*.so.? --inhibit-cache --inhibit-rpath '' --library-path /tmp/old/lib:$glibc \\
  "$(realpath "$(command -v python)")" -c '
import os, re, wordcount
loaded = re.search(r"libstdc\\S+", open("/proc/self/maps").read())[0]
print(os.confstr("CS_GNU_LIBC_VERSION"), loaded, wordcount.describe())'
'''
"""


def test_a_release_reaches_the_index_whole_or_not_at_all(project, index, api):
    url, stored = index
    commit(project.configure(CONFIG.replace("INDEX", url), cxx_project.files(units=1)).root)

    project.run("build-cpu-py3.11")
    assert project.run("build-cpu-py3.12").step("build-cpu-py3.12")["ccache"][0] >= 1, "unit0.cpp was compiled again"
    killed = project.start("run", "publish", env={"PAUSE": "600"}, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: any(project.root.glob(".pipeline/work/last-*/root/out/started")), killed, seconds=900)
    finally:
        killed.kill()
        killed.wait()
    assert not contents(stored)
    assert not project.out("publish", "").exists()

    ran = project.run("old-cpu")
    assert ran.step("publish-")["findings"]["summary"] == "3 files, 3 uploaded"
    assert "glibc 2.28 libstdc++.so.6.0.25 a/c 3" in ran.output
    assert not project.containers(api)
    tag, out = f"manylinux_2_28_{platform.machine()}", project.out("publish", "")
    wheels = [f"wordcount-1.0-{python}-{python}-{tag}.whl" for python in ("cp311", "cp312")]
    assert sorted(contents(stored)) == [*wheels, "wordcount-1.0.tar.gz"]
    assert contents(stored) == contents(out / "dist")
    assert list(manifest(out)[wheels[1]]["tested_by"]) == ["test-cpu-py3.12"]
    assert list(manifest(out)[wheels[1]]["checked_by"]) == ["check-cpu-py3.12"]
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", *stored.iterdir()], check=True)
    for wheel in wheels:
        shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", stored / wheel], text=True)
        assert int(" ".join(shown.split()).partition('following platform tag: "manylinux_2_')[2][:2]) <= 28
