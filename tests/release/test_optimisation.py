"""CFLAGS does not cost a release its optimisation, unless it asks for that."""

import subprocess
import sys

import pytest

from pipeline.common.locations import PACKAGE
from tests.support.built_wheels import package
from tests.support.projects import commit

CONFIG = """
[steps.build]
kind = "wheel"
[steps.publish]
kind = "publish"
needs = ["build"]
"""
MAKEFILE = b"""CFLAGS ?= -O2
demo/core.so: core.o
\t$(CC) -shared $^ -o $@
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ("CFLAGS=-Wall make", True),
        ("make; CFLAGS=-Wall make -B core.o", False),
        ("CFLAGS='-Wall -O0' make", False),
        ("CXXFLAGS=-Wall cc -shared core.c -o demo/core.so", False),
    ],
)
def test_a_release_is_refused_if_its_flags_replaced_the_level(run, offline, command, refused):
    files = {"Makefile": MAKEFILE, "core.c": "int next(int n) { return n + 1; }"}
    commit(offline.configure(CONFIG, package(command, files, platform="linux_x86_64")).root)
    step = run(offline, "publish", publish_despite=["untested"])["publish"]
    assert step.succeeded != refused, step.reason
    assert ("had CFLAGS set, and compiled src/core.c with no -O flag" in (step.reason or "")) == refused


@pytest.mark.parametrize("variable", ["CFLAGS", "CXXFLAGS"])
def test_only_setuptools_is_given_pythons_level_beside_the_users_flags(tmp_path, variable):
    script = f"""
import os, sysconfig
sysconfig.get_config_vars()["CFLAGS"] = "-DNDEBUG -O3"
for name in ("setuptools._distutils.sysconfig", "scikit_build_core.builder"):
    exec("print(os.environ.get('{variable}', 'unset'))", {{"__name__": name, "os": os}})
"""
    env = {"PYTHONPATH": str(PACKAGE / "steps/wheel/agent/wheel_site"), "PIPELINE_ROOT": str(tmp_path), variable: "-g"}
    assert subprocess.check_output([sys.executable, "-Bc", script], env=env, text=True) == "-O3 -g\n-g\n"
