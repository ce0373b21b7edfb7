"""The generated workflow of the example, job by job, with a real registry on loopback."""

import json
import re
import shutil
import socket
import subprocess

import pytest

from pipeline.runtimes.debian import BOOTSTRAPPED, ensure_installed
from tests.ci.actions import Rehearsal
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, Project, commit, git, wait_for

SHARDS = [f"test-cpu-{index}of3" for index in (1, 2, 3)]
KEY = "Vq3nZ8xT1mKd7LpR2sYw"


@pytest.fixture
def registry(tmp_path):
    ensure_installed({"docker-registry": "docker-registry"})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    with (tmp_path / "registry.log").open("w") as log:
        process = subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"], stdout=log, stderr=log)
    wait_for(lambda: "listening on" in (tmp_path / "registry.log").read_text(), process)
    yield f"127.0.0.1:{port}/example/images"
    process.terminate()
    process.wait()
    shutil.rmtree(tmp_path / "registry", ignore_errors=True)


@pytest.fixture
def origin(tmp_path, registry, engine):
    """This repository's layout: the example in a subfolder, under the root noxfile. Its image is its own."""
    example = Project(tmp_path / "origin/examples/tinyops", tmp_path / "cache").copy_example("tinyops")
    for name in ("noxfile.py", ".gitignore", "examples/upstreams.py"):
        shutil.copy(REPOSITORY / name, tmp_path / "origin" / name)
    config = re.sub(r"(?ms)^\[ci\].*?(?=^\[|\Z)", "", (example.root / "pipeline.toml").read_text())
    config = config.replace("[image]\n", '[image]\ntemplate = "own.j2"\n')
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
    assert f"pipeline repro 2 --job {failed}" in (github.jobs["gate"].folder / "summary").read_text()

    download = shutil.make_archive(tmp_path / "download", "zip", github.artifacts / f"pipeline-run-{failed}")
    git(tmp_path, "clone", origin, "laptop")
    try:
        replayed = Project(tmp_path / "laptop", tmp_path / "laptop-cache").pipeline("repro", download, expect=1).output
    finally:
        api.remove_image(record(failed)["images"]["cpu"]["id"], force=True)
    assert f"pulled {registry}@sha256:" in replayed
    assert replayed.endswith("The same failure happened: test-cpu.\n")
    assert "Differences" not in replayed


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
