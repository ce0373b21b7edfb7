"""The project that the fixtures were recorded from. They hold its hashes and commits, so no byte of it may change."""

import os
import re
import subprocess
from pathlib import Path

LOCKED_SIX = "1.16.0"
"""Not the newest release, so a run that installs it has read the lock."""

CONFIGURATION = """\
[image]
pip = ["build", "setuptools", "pytest"]

[options]
factor = 2

[sources.words]
url = "../words"
ref = "main"
patches = "patches"

[steps.build]
description = "Build the wheel"
inputs = ["pyproject.toml", "setup.py", "greeter"]
env.FACTOR = "{{ options.factor }}"
run = '''
cp "$PIPELINE_SOURCE_WORDS/words.py" greeter/
python -m build --wheel --no-isolation --outdir "$PIPELINE_OUT"
'''

[steps.test]
kind = "pytest"
install = ["build"]
args = ["tests"]
sources = []
shards = 2
workers = 1

[steps.smoke]
kind = "scripts"
install = ["build"]
inputs = ["pyproject.toml"]
sources = []
scripts.six.run = '''python -c "import six; assert six.__version__ == '1.16.0', six.__version__"'''

[steps.check]
kind = "check"
needs = ["build"]
imports = ["greeter"]

[steps.publish]
default = false
needs = ["build", "test", "smoke", "check"]
run = 'cp "$PIPELINE_STEP_BUILD"/*.whl "$PIPELINE_STEP_TEST/junit.xml" "$PIPELINE_OUT"'
"""

PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "greeter"
version = "1.0"
dependencies = ["six"]
"""

SETUP = """\
import os

from setuptools import Extension, setup

factor = [("FACTOR", os.environ["FACTOR"])]
native = Extension("greeter.native", ["greeter/native.c"], define_macros=factor, extra_link_args=["-s"])
setup(packages=["greeter"], ext_modules=[native])
"""

NATIVE = """\
#include <Python.h>

static PyObject *scale(PyObject *self, PyObject *number) { return PyLong_FromLong(PyLong_AsLong(number) * FACTOR); }

static PyMethodDef methods[] = {{"scale", scale, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""

TESTS = """\
import time

import pytest

import greeter


def test_slow():
    time.sleep(0.5)


def test_scale():
    assert greeter.scale(21) == 42


def test_the_locked_commit_is_patched():
    assert (greeter.GREETING, greeter.EDITION) == ("hello, patched", 1)


@pytest.mark.parametrize("number", [0, 1])
def test_parity(number):
    assert greeter.scale(number) % 2 in (0, number)


@pytest.mark.skip(reason="shows a skipped test")
def test_skipped():
    pass
"""

PATCH = """\
--- a/words.py
+++ b/words.py
@@ -1,2 +1,2 @@
-GREETING = "hello"
+GREETING = "hello, patched"
 FAREWELL = "bye"
"""

FILES = {
    "pipeline.toml": CONFIGURATION,
    "pyproject.toml": PYPROJECT,
    "setup.py": SETUP,
    "greeter/__init__.py": "from greeter.native import scale\nfrom greeter.words import EDITION, GREETING\n",
    "greeter/native.c": NATIVE,
    "patches/0001-greeting.patch": PATCH,
    "tests/test_greeter.py": TESTS,
}

RELEASE = (
    CONFIGURATION.partition("[steps.build]")[0]
    + """\
[ci]
install = "nox-pipeline"

[steps.build]
kind = "wheel"
env.FACTOR = "{{ options.factor }}"
prepare = 'cp "$PIPELINE_SOURCE_WORDS/words.py" greeter/'

[steps.test]
kind = "pytest"
install = ["build"]
args = ["tests"]

[steps.publish]
kind = "publish"
needs = ["build", "test"]
"""
)
"""Another pipeline.toml for the same project, with the kinds of step that the first release lacked."""

NOXFILE = 'import pipeline\n\npipeline.register("../pipeline.toml", prefix="old-")\n'
"""For a subfolder of a project."""


def sessions(listing):
    """The lines of `nox -l` that name a session, with their mark of whether it is a default one."""
    return re.findall(r"^[-*] old-\S+", listing, re.MULTILINE)


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def commit(folder, files):
    """The commit has the same hash on every machine."""
    write(folder, files)
    identity = {"NAME": "tests", "EMAIL": "tests@example.invalid", "DATE": "2020-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in identity.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for words in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "--message=change"]):
        subprocess.run(["git", *words], cwd=folder, env=env, check=True, capture_output=True)


def commit_upstream(root, edition):
    """The lock was written at edition 1, and the branch has since moved to edition 2."""
    commit(root.parent / "words", {"words.py": f'GREETING = "hello"\nFAREWELL = "bye"\n\nEDITION = {edition}\n'})


def create(root, lock):
    """The project as it was recorded, with its upstream beside it."""
    commit_upstream(root, 1)
    commit_upstream(root, 2)
    commit(root, FILES | {"pipeline.lock": lock})
