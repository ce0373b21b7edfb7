"""Real Apptainer, as a user who is not root and has no engine, and `inside` in a real container."""

import os
import pwd
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ci.releasing import release_project
from tests.support.projects import IMAGE, REPOSITORY, Project, wait_for
from tests.support.servers import image_registry
from tests.support.tools import conda_program
from tests.support.users import as_user

pytestmark = pytest.mark.schedulers

TARGET = "[targets.cpu]\nruntime = 'apptainer'\n"


@pytest.fixture(scope="module")
def path():
    return {"PATH": f"{os.environ['PATH']}:{conda_program('apptainer').parent}"}


@pytest.fixture(scope="module")
def user(engine, path):
    """The image reaches the user through a remote cache in a folder."""
    with as_user(pwd.getpwnam("daemon").pw_uid, engine) as user:  # Apptainer needs an account.
        unprivileged = f'#!/bin/sh\nexec setpriv --inh-caps=-all {conda_program("apptainer")} "$@"\n'
        user.write({"../plain/apptainer": unprivileged})
        (user.root.parent / "plain/apptainer").chmod(0o755)
        path = {"PATH": f"{user.root.parent}/plain:{path['PATH']}"}
        remote = {"PIPELINE_REMOTE_CACHE": f"file://{user.root.parent}/remote"}
        user.env |= path | remote | {"DOCKER_HOST": f"unix://{user.root}/no-engine"}
        assert "--push-cache" in user.configure(TARGET).run("image-cpu", expect=3).output
        builder = Project(user.root.parents[1] / "builder", user.root.parents[1] / "builder-cache", remote)
        builder.configure(TARGET + "[cache]\nremote-images = 'all'").run(
            "image-cpu", "--runtime=docker", "--push-cache"
        )
        assert user.run("image-cpu").step("image-cpu")["remote"] == "fetched"
        yield user


def step(user, script, keys="", **options):
    return user.configure(f"{TARGET}[steps.a]\ncache = false\n{keys}\nrun = '''{script}'''").run("a-cpu", **options)


def test_it_sees_the_image_and_nothing_of_the_machine(user):
    text = 'a b,"c" $(false) `false` \\ é\nline'
    script = f"""
        test $(id -u) = {user.root.stat().st_uid}
        test -z "${{LEAK-}}${{APPTAINER_NAME-}}"
        test ! -e {user.root}
        test "$HOME $PWD $LANG" = "/pipeline/home /pipeline/src C.UTF-8"
        test $(command -v python) = /opt/pipeline/venv/bin/python
        if touch /usr/new "$PIPELINE_ROOT/mounts/data/new"; then exit 1; fi
        cat "$PIPELINE_ROOT/mounts/data/file" /dev/null >/tmp/copy
        head -c 100M /dev/zero | tee /tmp/large >/dev/shm/large
        test -c /dev/full -a -w /dev/full
        printf %s "$TEXT" >$PIPELINE_OUT/text
    """
    user.write({'../da,t"a: 1/file': "data"})
    leaks = {"LEAK": "1", "APPTAINERENV_LEAK": "1", "APPTAINER_BIND": str(user.root), "TEXT": text}
    step(user, script, """pass-env = ["TEXT"]\nmounts.data = '../da,t"a: 1'""", env=leaks)
    assert (user.out("a") / "text").read_text() == text
    assert os.listdir(user.root / '../da,t"a: 1') == ["file"]


def test_only_a_step_that_asks_has_the_network(user):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        step(user, script, "network = true")
        assert "This step has no network" in step(user, script, expect=1).output
    own = "s = socket.create_server((socket.gethostname(), 0)); socket.create_connection(s.getsockname())"
    step(user, f"python -c 'import socket; {own}' ")


def test_a_failure_of_the_command_is_not_one_of_apptainer(user):
    assert "exited with code 255" in step(user, "exit 255", expect=1).output
    missing = user.root.parent / "bin/apptainer"
    user.write({missing: "#!/bin/sh\necho 'FATAL: user namespaces are off'; exit 255\n"})
    missing.chmod(0o755)
    ran = step(user, "true", expect=3, env={"PATH": f"{missing.parent}:{user.env['PATH']}"})
    assert "could not start a container: FATAL: user namespaces are off" in ran.output


def test_no_process_outlives_a_timeout(user):
    ran = step(user, "setsid sleep 987.25 & touch $PIPELINE_BUILD/began; sleep 987.25", "timeout = 15", expect=1)
    assert ran.step("a-cpu")["reason"] == "timed out after 15 s"
    assert list(user.root.glob(".pipeline/work/cpu/a-*/root/build/began"))
    wait_for(lambda: subprocess.run(["pgrep", "-xf", "sleep 987.25"]).returncode == 1, seconds=20)


def test_a_compile_is_cached(user):
    script = "echo 'int main() {}' >a.c; cc -c a.c; cc a.o; ./a.out"
    assert [step(user, script).step("a-cpu")["ccache"] for _ in "12"] == [[0, 1], [1, 0]]


def test_a_release_builds_with_docker_and_tests_with_apptainer(project, path):
    project.env |= path
    ran = release_project(project, cells="a", test="runtime = 'apptainer'").run("publish")
    assert [ran.step(name)["runtime"] for name in ("build-cpu-a", "test-cpu-a")] == ["docker", "apptainer"]
    assert ran.step("test-cpu-a")["findings"]["summary"].startswith("2 passed")
    assert ran.step("publish-")["status"] == "passed"


def test_an_image_from_a_registry_serves_apptainer_and_inside(project, api, path, tmp_path):
    config = '[steps.a]\nrun = \'test -z "${TOKEN-}"; python -c "import pytest"; echo $LANG >$PIPELINE_OUT/lang\'\n'
    with image_registry(tmp_path) as registry:
        project.configure(config).run("image-cpu", "--registry", registry, "--push")
        node = Project(project.root, tmp_path / "node", path | {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"})
        ran = node.run("a-cpu", "--runtime=apptainer", "--registry", registry, env={"HOME": str(tmp_path)})
    image = ran.step("a-cpu")["image"]
    assert image.startswith(f"{registry}:cpu-recipe-")

    def inside():
        shown = {REPOSITORY, Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")}
        binds = [f"{tmp_path}:{tmp_path}", *(f"{folder}:{folder}:ro" for folder in shown)]
        container = api.create_container(
            image,
            [sys.executable, "-m", "pipeline", "run", "a-cpu", "--runtime=inside"],
            working_dir=str(project.root),
            environment={"TOKEN": "the runner's", "LANG": "C", "PYTHONPATH": str(REPOSITORY)},
            host_config=api.create_host_config(binds=binds, network_mode="none"),
        )
        try:
            api.start(container)
            return api.wait(container, timeout=600)["StatusCode"], api.logs(container).decode()
        finally:
            api.remove_container(container, force=True)

    try:
        code, output = inside()
        assert code == 0, output
        assert "on the host without a container" in output
        assert (project.out("a") / "lang").read_text() == "C.UTF-8\n"
        project.configure(config + IMAGE + "packages = ['jq']\n")
        code, output = inside()
        assert (code, "this image has the recipe" in output) == (2, True), output
    finally:
        for tag in api.inspect_image(image)["RepoTags"]:
            if tag.startswith(registry):
                api.remove_image(tag)
