"""A small native project with an upstream, and ways to record its failures and to doctor their bundles."""

import io
import json
import os
import tarfile

from tests.support.projects import Project, commit, git

CONFIG = """
[options]
scale = 1

[sources.lib]
url = "{url}"
ref = "main"
patches = "patches"

[steps.build]
inputs = ["ops.c"]
run = 'gcc -shared -fPIC -I"$PIPELINE_SOURCE_LIB" -DSCALE=$PIPELINE_OPTION_SCALE ops.c -o "$PIPELINE_OUT/libops.so" $(sed -n "s,^// flags:,,p" ops.c)'

[steps.test]
kind = "pytest"
needs = ["build"]
sources = []
workers = 1

[steps.check]
kind = "check"
needs = ["build"]
static = true
"""  # noqa: E501


def patch(old, new):
    return f"--- a/lib.h\n+++ b/lib.h\n@@ -1 +1 @@\n-#define BASE {old}\n+#define BASE {new}\n".encode()


FILES = {
    "patches/1.patch": patch(1, 2),
    "ops.c": '#include "lib.h"\nint answer(void) { return BASE * SCALE; }\nint peek(int *at) { return *at; }\n',
    "conftest.py": """
        import ctypes, os, pytest

        @pytest.fixture
        def ops():
            return ctypes.CDLL(os.environ["PIPELINE_STEP_BUILD"] + "/libops.so")
    """,
    "test_ops.py": "def test_answer(ops):\n    assert ops.answer() == 2\n",
}


def publish_upstream(server, text="#define BASE 1\n"):
    commit(server.root / "lib.git", {"lib.h": text})
    return f"{server.url}/lib.git"


def clone_of(project, name="clone"):
    """Another clone, with an empty cache."""
    git(project.root.parent, "clone", "--no-local", project.root, name)
    return Project(project.root.parent / name, project.root.parent / f"{name}-cache")


def members(bundle):
    with tarfile.open(bundle) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def doctored(bundle, target, change):
    """A copy of the bundle, after `change` has had its way with the manifest."""
    files = members(bundle)
    change(manifest := json.loads(files["manifest.json"]))
    with tarfile.open(target, "w:gz") as tar:
        for name, data in (files | {"manifest.json": json.dumps(manifest).encode()}).items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return target


def with_stand_in_for_gh(artifacts, folder):
    """The environment in which `gh run download ID --pattern=GLOB --dir=FOLDER` copies from a folder of artifacts."""
    (folder / "gh").write_text(f'#!/bin/bash\nmkdir -p "${{5#*=}}" && cp -r {artifacts}/${{4#*=}} "${{5#*=}}"\n')
    (folder / "gh").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def verdict(ran):
    return ran.output.splitlines()[-1]
