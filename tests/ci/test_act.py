"""The generated workflow under act, whose scheduler and expressions we did not write.

act runs the jobs on this machine, with no network but the engine's socket. GitHub's actions cannot be fetched, so small
ones stand in for them, and a wheel that points to this Python's packages stands in for nox-pipeline's.
"""

import json
import os
import re
import site
import subprocess
import zipfile

import pytest
import yaml

from tests.ci.releasing import release_project
from tests.support.projects import git, write
from tests.support.tools import conda_program

pytestmark = pytest.mark.schedulers

ACTIONS = {
    "checkout": 'git clone --quiet "$ORIGIN" . && git checkout --quiet --detach "$GITHUB_SHA"',
    "setup-python": "echo 'a self-hosted runner with its own Python must not need this'; exit 1",
    "upload-artifact": 'mkdir "$STORE/$NAME"; if [ -d "$AT" ]; then AT="$AT/."; fi; cp -r "$AT" "$STORE/$NAME"',
    "download-artifact": """
        mkdir -p "$AT"; cd "$STORE"; shopt -s nullglob
        if [ -n "$NAME" ]; then cp -r "$NAME/." "$AT"; exit; fi
        for each in $(eval echo "$PATTERN"); do [ ! -e "$each" ] || cp -r "$each" "$AT"; done
    """,
    "cache": "true",
}


def stand_ins(workflow, folder):
    """The flags that make act use them."""
    for name, version in set(re.findall(r"uses: actions/([\w-]+)[/\w]*@(\w+)", workflow)):
        env = {"NAME": "${{ inputs.name }}", "AT": "${{ inputs.path }}", "PATTERN": "${{ inputs.pattern }}"}
        action = {
            "inputs": {key: {"default": ""} for key in ("name", "path", "pattern")},
            "runs": {"using": "composite", "steps": [{"shell": "bash", "env": env, "run": ACTIONS[name]}]},
        }
        write(folder / name, {f"{at}/action.yml": yaml.dump(action) for at in (".", "restore", "save")})
        yield f"--local-repository=actions/{name}@{version}={folder / name}"


def pointer_wheel(folder):
    files = {
        "pointer.pth": f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n",
        "pointer-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: pointer\nVersion: 1\n",
        "pointer-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "pointer-1.dist-info/entry_points.txt": "[console_scripts]\nnox=nox.__main__:main\npipeline=pipeline.cli:main",
        "pointer-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path := folder / "pointer-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def test_act_runs_a_release(project, engine, tmp_path):
    release_project(project, f'install = "{pointer_wheel(tmp_path)}"', cells="a")
    git(project.root, "tag", "v1.0")
    write(tmp_path, {"event.json": json.dumps({"ref": "refs/tags/v1.0"}), "store/.keep": ""})
    variables = {"ORIGIN": project.root, "STORE": tmp_path / "store", "DOCKER_HOST": engine, **project.env}
    command = [
        *("unshare", "--net", conda_program("act"), "push", "--eventpath", tmp_path / "event.json"),
        *("--platform=ubuntu-latest=-self-hosted", "--no-cache-server", "--no-skip-checkout", "--use-new-action-cache"),
        *("--action-cache-path", tmp_path / "act", "--json"),
        *stand_ins((project.root / ".github/workflows/pipeline.yml").read_text(), tmp_path / "actions"),
        *(f"--env={name}={value}" for name, value in variables.items()),
    ]
    env = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "XDG_CACHE_HOME": str(tmp_path / "xdg")}
    done = subprocess.run(
        command, cwd=project.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    (tmp_path / "act.log").write_text(done.stdout)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert done.returncode == 0, "\n".join(line["msg"] for line in lines)[-5000:] + done.stdout[-500:]
    ended = [(line["jobID"], line["jobResult"]) for line in lines if "jobResult" in line]
    assert ended == [(job, "success") for job in ("plan", "prepare", "build", "test", "test", "gate", "publish")]
    assert b"demo-1.0+a-py3-none-any.whl" in (tmp_path / "store/pipeline-published/results.tar").read_bytes()
