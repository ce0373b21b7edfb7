"""`pipeline devcontainer`."""

import json
import os
import subprocess

import pytest

from tests.support.inprocess import call
from tests.support.projects import commit

FILE = ".devcontainer/devcontainer.json"


@pytest.mark.parametrize("text", ['{"image": "mine"}', "// mine\n{}", "[]", '{"customizations": "nox-pipeline"}'])
def test_a_file_of_the_users_own_is_left_alone(offline, text):
    assert "--output" in call(offline.configure("", {FILE: text}), "devcontainer", expect=2)
    assert (offline.root / FILE).read_text() == text


def test_several_targets_need_a_name(offline):
    offline.configure('[targets.a]\ndevice = "cpu"\n[targets.b]\ndevice = "cpu"')
    assert "name one target or cell: a, b" in call(offline, "devcontainer", expect=2)


@pytest.mark.slow
def test_the_container_that_it_describes_starts_and_can_build(project, engine, tmp_path):
    commit(tmp_path / "upstream", {"value.h": "#define VALUE 7\n"})
    source = f'[sources.up]\nurl = "{tmp_path}/upstream"\nref = "main"'
    commit(project.configure(source, {"main.c": "#include <value.h>\nint main() { return VALUE; }\n"}).root)
    project.pipeline("devcontainer")
    edited = json.loads((project.root / FILE).read_text()) | {"forwardPorts": [80]}
    project.write({FILE: json.dumps(edited)}).pipeline("devcontainer", "cpu")
    text = (project.root / FILE).read_text()
    assert json.loads(text) == edited

    found = json.loads(text.replace("${localWorkspaceFolder}", str(project.root)))
    command = ["docker", "-H", engine, "run", "--rm", "-u", found["containerUser"], "-w", found["workspaceFolder"]]
    command += [f"--mount={mount}" for mount in (found["workspaceMount"], *found["mounts"])]
    command += [f"--env={name}={value}" for name, value in found["containerEnv"].items()]
    script = """set -e
        cc -I"$PIPELINE_SOURCE_UP" main.c -o main; gdb -batch -ex run ./main
        touch "$PIPELINE_BUILD/x" "$(python -c 'import site; print(site.getsitepackages()[0])')/x"
        pytest --version; ! touch .git/x
    """
    output = subprocess.check_output([*command, *found["runArgs"], found["image"], "bash", "-c", script], text=True)
    assert "exited with code 07" in output
    assert (project.root / "main").stat().st_uid == os.getuid()
