"""What differs between engines and their versions. `nox -s tests-engines` runs these on the engines that differ."""

import base64
import json
import os

import docker
import pytest

from pipeline.common.network import host_network
from pipeline.devices.base import Device, GpuAssignment
from pipeline.model.record import BuiltImage
from pipeline.runtimes.base import Command
from pipeline.runtimes.debian import BOOTSTRAPPED
from pipeline.runtimes.docker.engine import Engine
from pipeline.runtimes.docker.logins import pass_over_failing_helpers
from pipeline.runtimes.docker.runtime import DockerRuntime
from pipeline.storage.store import Store
from tests.devices.stand_ins import program
from tests.support.inprocess import call
from tests.support.projects import IMAGE, write
from tests.support.servers import serving

HELPERS = {"fails": "echo the keyring is locked; exit 1", "babbles": "echo hello", "missing": None}


def with_helpers(folder, settings):
    """The variables with which only our made-up credential helpers are used."""
    works = """echo '{"Username": "me", "Secret": "made up"}'"""
    for name, script in (HELPERS | {"works": works}).items():
        if script:
            program(folder / f"docker-credential-made-up-{name}", script)
    write(folder, {"config.json": json.dumps(settings)})
    return {"DOCKER_CONFIG": str(folder), "PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.filterwarnings("ignore:docker-credential")
@pytest.mark.parametrize("helper", HELPERS)
def test_a_failing_credential_helper_costs_only_its_own_logins(helper, tmp_path, monkeypatch):
    settings = {
        "credsStore": f"made-up-{helper}",
        "credHelpers": {"a.invalid": f"made-up-{helper}", "b.invalid": "made-up-works"},
        "auths": {"c.invalid": {"auth": base64.b64encode(b"you:stored").decode()}},
    }
    for name, value in with_helpers(tmp_path, settings).items():
        monkeypatch.setenv(name, value)
    api, log, headers = docker.APIClient(f"unix://{tmp_path}/no-engine", version="1.41"), [], {}
    pass_over_failing_helpers(api, log.append)
    api._set_auth_headers(headers)
    assert set(json.loads(base64.urlsafe_b64decode(headers["X-Registry-Config"]))) == {"b.invalid", "c.invalid"}
    assert [bool(docker.auth.get_config_header(api, f"{host}.invalid")) for host in "abc"] == [False, True, True]
    assert log[0].startswith(f"warning: docker-credential-made-up-{helper} failed")


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_build_goes_on_without_a_failing_credential_helper(project, api, tmp_path):
    env = with_helpers(tmp_path / "docker", {"credsStore": "made-up-fails"})
    label = f"{{% extends device_template %}}{{% block extra %}}\nRUN echo {os.urandom(4).hex()}\n{{% endblock %}}"
    ran = project.write({"pipeline.toml": f'{IMAGE}template = "t.j2"', "t.j2": label}).run("image-cpu", env=env)
    api.remove_image(ran.step("image-cpu")["image"], noprune=True)  # The containerd store would prune shared layers.
    assert "docker-credential-made-up-fails failed" in ran.output
    assert "the keyring is locked" in ran.output


def test_a_damaged_login_is_named(offline, tmp_path):
    env = with_helpers(tmp_path / "docker", {"auths": {"c.invalid": {"auth": "not base64"}}})
    assert "config.json are not usable" in call(offline.configure(""), "run", "image-cpu", env=env, expect=3)


@pytest.mark.parametrize(
    ("api_version", "info", "rootless", "cdi", "devices"),
    [
        ("1.41", {"BuildahVersion": "1", "ServerVersion": "4.3.1", "Rootless": True}, True, False, None),
        ("1.41", {"BuildahVersion": "1", "ServerVersion": "5.3.2", "Rootless": False}, False, False, None),
        ("1.41", {"BuildahVersion": "1", "ServerVersion": "5.10.0-dev"}, False, True, None),
        ("1.47", {"CDISpecDirs": ["/etc/cdi"], "SecurityOptions": ["name=rootless"]}, True, True, None),
        ("1.51", {"CDISpecDirs": ["/etc/cdi"]}, False, True, set()),
        ("1.51", {"CDISpecDirs": ["/etc/cdi"], "DiscoveredDevices": [{"ID": "a/b=0"}]}, False, True, {"a/b=0"}),
    ],
)
def test_what_an_engine_says_of_itself(api_version, info, rootless, cdi, devices):
    engine = Engine.__new__(Engine)
    engine.version, engine.info = api_version, info
    assert (engine.is_rootless, engine.facts.cdi, engine.facts.cdi_devices) == (rootless, cdi, devices)


def test_a_container_has_the_open_files_that_are_allowed_and_the_groups_of_its_gpus(api, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "assign", lambda *_: GpuAssignment(groups=(44, 109)))
    runtime, output = DockerRuntime(Store(tmp_path / "cache"), host_network()), bytearray()
    image = BuiltImage(tag="", id=api.inspect_image(BOOTSTRAPPED)["Id"], base="")
    argv = ["bash", "-c", "ulimit -Sn; ulimit -Hn; id -G"]
    assert runtime.run(Command(argv=argv, image=image, root=tmp_path, env={}), output.extend, lambda: False).ok
    runtime.close()
    soft, hard, *groups = map(int, output.split())
    assert soft == min(hard, 1 << 20)
    assert ({44, 109} <= set(groups)) != runtime.engine.is_rootless


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_base_that_no_registry_has_is_locked_by_its_id(project, api, tmp_path):
    bare = "COPY .pipeline/base/ /usr/local/lib/pipeline/\nRUN echo '%s' >/usr/local/lib/pipeline/inventory.json"
    with serving(tmp_path) as registry:
        name = f"127.0.0.1:{registry.server_port}/own"
        api.tag(BOOTSTRAPPED, name, "1")
        try:
            files = {"t.j2": bare % '{"packages": {}, "pins": {} }'}
            first = project.configure(f'[image]\nbase = "{name}:1"\ntemplate = "t.j2"', files).pipeline("lock")
            locked = json.loads((project.root / "pipeline.lock").read_text())["images"]["cpu"]["base"]
            assert locked == api.inspect_image(BOOTSTRAPPED)["Id"]
            for ran in (project.run("image-cpu", "--locked"), first):
                api.remove_image(ran.step("image-cpu")["image"])
        finally:
            api.remove_image(f"{name}:1")
