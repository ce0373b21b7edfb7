"""The generated workflow of the example, job by job, with a real registry on loopback."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from pipeline.common.network import host_network
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.runtimes import open_runtime
from pipeline.runtimes.debian import BOOTSTRAPPED
from pipeline.storage.store import Store
from tests.ci.actions import Rehearsal
from tests.replay.recorded import with_stand_in_for_gh
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, Project, commit, git
from tests.support.servers import image_registry, serving

SHARDS = [f"test-cpu-{index}of3" for index in (1, 2, 3)]
KEY = "Vq3nZ8xT1mKd7LpR2sYw"
LOGIN = {"username": "someone", "password": "made-up-password"}
HTPASSWD = "someone:$2b$04$iZo6/9q78mPzTFB7TdXPme5vLjTDSS7NkPq8iEF1N7DxeP/0.hGGO"


@pytest.fixture
def registry(tmp_path, request):
    """With the parameter True, it asks for LOGIN."""
    with image_registry(tmp_path, HTPASSWD if getattr(request, "param", False) else None) as repository:
        yield repository


@pytest.fixture
def upstreams(tmp_path):
    with serving(tmp_path / "origin/examples/tinyops/.upstream") as server:
        yield server.url


@pytest.fixture
def origin(tmp_path, registry, upstreams, engine):
    """This repository's layout: the example in a subfolder, under the root noxfile. Its image is its own."""
    example = Project(tmp_path / "origin/examples/tinyops", tmp_path / "cache").copy_example("tinyops")
    for name in ("noxfile.py", ".gitignore", "examples/upstreams.py"):
        shutil.copy(REPOSITORY / name, tmp_path / "origin" / name)
    config = re.sub(r"(?ms)^\[ci\].*?(?=^\[|\Z)", "", (example.root / "pipeline.toml").read_text())
    config = config.replace("[image]\n", '[image]\ntemplate = "own.j2"\n')
    subprocess.run([sys.executable, tmp_path / "origin/examples/upstreams.py"], check=True)
    config = config.replace('".upstream/', f'"{upstreams}/')
    config += f"""
        [steps.sign]
        secret-files = ["KEY"]
        run = 'echo "a key of $(wc -c <"$KEY") bytes: $(cat "$KEY")"'
        [ci]
        install = "{REPOSITORY}"
        targets = ["cpu"]
        registry = "{registry}"
    """
    template = f"{{% extends device_template %}}{{% block extra %}}\nLABEL rehearsal={registry}\n{{% endblock %}}"
    example.write({"pipeline.toml": config.encode(), "own.j2": template})
    git(tmp_path / "origin", "init")
    call(example, "workflow")
    commit(tmp_path / "origin")
    return tmp_path / "origin"


@pytest.mark.slow
def test_the_gate_is_green_and_turns_red_for_a_failed_or_a_lost_shard(origin, registry, api, tmp_path):
    def forget_the_image():
        for image in api.images(filters={"label": f"rehearsal={registry}"}):
            if image["RepoTags"] and image["RepoTags"] != ["<none>:<none>"]:
                api.remove_image(image["Id"], force=True)

    github = Rehearsal(origin, tmp_path / "github", {"KEY": KEY}, forget_the_image, installs=True)

    def record(job):
        return json.loads((github.artifacts / f"pipeline-run-{job}/run.json").read_text())

    def step(job, name):
        return next(each for each in record(job)["steps"] if each["name"] == name)

    github.start("main")
    assert github.run("plan", "build", "test", "gate") == "success", github.logs()
    assert list(github.jobs) == ["plan", "cpu", *SHARDS, "gate"]
    assert f"pushed {registry}:cpu-" in github.jobs["cpu"].log
    assert "a key of 20 bytes: ***" in github.jobs["cpu"].log
    assert re.findall(r"not in the exported cache: (.*?),", github.jobs["cpu"].log) == ["sign-cpu"]
    assert any(github.folder.glob("caches/pipeline-build*/public-cache/ccache/?/?/*"))
    for shard in SHARDS:
        assert f"pulled {registry}:cpu-" in github.jobs[shard].log
        assert record(shard)["images"]["cpu"]["id"] == record("cpu")["images"]["cpu"]["id"]
        assert step(shard, "build")["reason"] == "its results were imported"
        assert step(shard, "test")["findings"]["tests"]["tests"]
    assert "shard 3/3" in (github.artifacts / "pipeline-report/report.html").read_text()

    for lost in (SHARDS[1:2], SHARDS):
        for shard in lost:
            shutil.rmtree(github.artifacts / f"pipeline-run-{shard}", ignore_errors=True)
        assert github.run("gate") == "failure"
        assert all(f"the job {shard} is lost" in github.jobs["gate"].log for shard in lost)

    # A fork's pull request, whose test fails only on top of what the base has gained since.
    test = "import pathlib\n\ndef test_new():\n    assert not pathlib.Path('tests/gained').exists()\n"
    git(origin, "checkout", "-b", "topic")
    commit(origin, {"examples/tinyops/tests/test_new.py": test})
    git(origin, "checkout", "main")
    commit(origin, {"examples/tinyops/tests/gained": ""})
    github.start("topic", "pull_request", base="main", fork=True)
    assert github.run("plan") == "success", github.logs()
    commit(origin, {"examples/tinyops/tests/gained": None}, "the base moves while the workflow runs")
    assert github.run("build", "test", "gate") == "failure", github.logs()
    assert step("cpu", "build")["status"] == "cached"
    assert not json.loads((github.artifacts / "pipeline-run-cpu/plan.json").read_text())["images"]["cpu"]["push"]
    assert "test_gelu" in (github.artifacts / "pipeline-plan/test-durations.json").read_text()
    (failed,) = [shard for shard in SHARDS if not github.jobs[shard].passed]
    assert ",file=examples/tinyops/tests/test_new.py,line=4::" in github.jobs[failed].log
    printed = re.search(r"^to replay: (.*)", github.jobs[failed].log, re.MULTILINE)[1]
    assert printed == f"pipeline repro 2 --job {failed}"
    assert printed in (github.jobs["gate"].folder / "summary").read_text()

    git(tmp_path, "clone", origin, "laptop")
    laptop = Project(tmp_path / "laptop", tmp_path / "laptop-cache", with_stand_in_for_gh(github.artifacts, tmp_path))
    try:
        replayed = laptop.pipeline(*shlex.split(printed)[1:], expect=1).output
    finally:
        api.remove_image(record(failed)["images"]["cpu"]["id"], force=True)
    assert f"pulled {registry}@sha256:" in replayed
    assert replayed.endswith("The same failure happened: test-cpu.\n")
    assert "Differences" not in replayed
    (again,) = laptop.root.glob("examples/tinyops/.pipeline/replay/*/runs/latest/run.json")
    steps = {each["name"]: each for each in json.loads(again.read_text())["steps"]}
    assert (steps["build"]["status"], steps["build"]["result"]) == ("cached", step("cpu", "build")["result"])
    assert steps["test"]["reason"] == step(failed, "test")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("registry", "is_public"), [(False, True), (True, False)], indirect=["registry"])
def test_a_base_is_public_only_without_a_login(registry, is_public, engine, api, tmp_path, monkeypatch):
    login = base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
    (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.partition("/")[0]: {"auth": login}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", engine)
    api.import_image_from_data(bytes(1024), repository=registry)
    try:
        assert "error" not in api.push(registry, auth_config=LOGIN)
        found = api.inspect_image(registry)
    finally:
        api.remove_image(registry)
    with closing(open_runtime("docker", Store(tmp_path / "cache"), host_network())) as runtime:
        assert runtime.engine.api.inspect_distribution(registry)  # The stored login is at hand, and works.
        recipe = Recipe(device="cpu", base=registry, dockerfile="", files={})
        assert runtime.has_public_base(recipe, BuiltImage(tag="", id="", base=found["RepoDigests"][0])) is is_public
        assert not runtime.has_public_base(recipe, BuiltImage(tag="", id="", base=found["Id"]))


@pytest.mark.images
def test_a_machine_with_another_base_pulls_the_image_that_built_its_import(project, registry, api, tmp_path):
    base = f"{registry}-base"
    config = f"""
        steps.build.run = "true"
        steps.use = {{ needs = ["build"], run = "true" }}
        [image]
        base = "{base}"
        template = "own.j2"
    """
    template = f"{{% extends device_template %}}{{% block extra %}}\nLABEL rehearsal={registry}\n{{% endblock %}}"
    project.configure(config, {"own.j2": template})
    api.tag(BOOTSTRAPPED, base)
    built = project.run("build-cpu", "--registry", registry, "--push", "--export", tmp_path / "export")
    api.remove_image(image := built.record["images"]["cpu"]["id"], force=True)
    api.remove_image(base)
    used = project.run("use-cpu", "--registry", registry, "--import", tmp_path / "export")
    api.remove_image(image, force=True)
    assert f"pulled {registry}:cpu-" in used.output
    assert used.record["images"]["cpu"]["id"] == image
