"""What a bundle asks for, it gets only from the user."""

import hashlib
import json
import os
import shutil
import zipfile

import pytest

from pipeline.common.errors import ConfigError
from pipeline.replay.validation import validate_dockerfile
from tests.replay.recorded import clone_of, doctored, verdict
from tests.support.inprocess import call
from tests.support.projects import IMAGE, Project, commit

SECRET = "correct-horse-battery"


@pytest.fixture(scope="module")
def bundle(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    commit(folder / "lib", {"lib.h": ""})
    project = Project(folder / "project", folder / "cache")
    project.configure('[sources.lib]\nurl = "../lib"\n[steps.build]\nrun = "false"', {"a.txt": "a"})
    return project.run("build-cpu", expect=1).folder / "repro.tar.gz"


def put(path, value):
    def change(manifest):
        *parents, last = path.split(">")
        for key in parents:
            manifest = manifest[int(key) if isinstance(manifest, list) else key]
        manifest[last] = value

    return change


CHECK = {"kind": "check", "artifacts": ["/somewhere/on/the/host.so"]}
FAULTS = {
    "plan>project>files>../outside": (["link", "x"], "the path '../outside'"),
    "plan>project>files>/outside": (["link", "x"], "the path '/outside'"),
    "plan>project>files>a.txt": (["file", "../../../outside"], "the path 'a.txt'"),
    "plan>project>files>b.txt": (["file", "0" * 64], "lacks 'project/b.txt'"),
    "plan>project>prefix": ("../outside", "the folder"),
    "plan>jobs>0>name": ("../../outside", "is not valid"),
    "plan>jobs>0>src": ("../outside", "the folder"),
    "plan>jobs>0>workdir": ("mirrors", "the folder"),
    "plan>jobs>0>image": ("other", "the image"),
    "plan>jobs>0>needs": (["../outside"], "the needs"),
    "plan>jobs>0>sources": (["../outside"], "the sources"),
    "plan>jobs>0>mounts": ({"home": "/outside"}, "the step"),
    "plan>jobs>0>env>A=B": ("c", "the variable"),
    "plan>jobs>0>env>A": ("\0", "NUL"),
    "plan>jobs>0>step>keep": (["../../outside"], "relative path"),
    "plan>jobs>0>step>privileged": (True, "unknown field"),
    "plan>jobs>0>step": (CHECK, "the host's file"),
    "plan>targets>cpu>device": ("leases", "unknown device"),
    "plan>targets>cpu>sources>lib>ref": ("--option", "the ref"),
    "plan>targets>cpu>sources>lib>edits": ({"../outside": None}, "the path"),
    "plan>targets>cpu>sources>lib>patches": ([{"name": "p", "digest": "/outside"}], "the digest"),
    "plan>targets>cpu>sources>lib>repositories>0>commit": ("../../outside", "the commit"),
    "plan>targets>cpu>sources>lib>repositories>0>path": ("../outside", "the path"),
    "plan>images>cpu>device": ("cpu:mine", "the device"),
    "plan>images>cpu>base": ("debian\nRUN true", "the base image"),
    "plan>images>cpu>linked_files": ({"a.whl": ["file", "/outside"]}, "the path"),
    "plan>selection>durations": ("/outside", "the digest"),
    "plan>selection>shard": ([1, 10**9], "the shard"),
    "record>steps": ([], "no failed step"),
    "version": (2, "format version 2"),
}


@pytest.mark.parametrize("path", FAULTS)
def test_a_doctored_bundle_is_refused(bundle, offline, tmp_path, path):
    value, words = FAULTS[path]
    assert words in call(offline, "repro", doctored(bundle, tmp_path / "bad.tar.gz", put(path, value)), expect=2)
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize(
    "line",
    ["FROM mine", "FR\\\nOM mine", "FR\\\n# note\n\nOM mine", "COPY --from=mine / /", "RUN a \\ \nb", "ONBUILD RUN a"],
)
def test_a_dockerfile_cannot_read_another_image(line):

    validate_dockerfile(usual := "RUN a \\\n  && b\nCOPY --chown=1 a /b\n")
    with pytest.raises(ConfigError, match="refused"):
        validate_dockerfile(f"{usual}{line}\n")


def test_what_is_no_bundle_is_named(bundle, offline):
    offline.write({"cut.tar.gz": bundle.read_bytes()[:2000], "text": "words", "empty": "", "bad.zip": b"PK\3\4"})
    for name in ("cut.tar.gz", "text", "empty"):
        assert "is not a bundle of nox-pipeline, or is damaged" in call(offline, "repro", name, expect=2)
    assert "not a readable zip" in call(offline, "repro", "bad.zip", expect=2)
    assert "neither a file" in call(offline, "repro", "absent", expect=2)
    assert "holds no repro.tar.gz" in call(offline, "repro", ".", expect=2)
    assert "not on PATH" in call(offline, "repro", "123", expect=2, env={"PATH": _only_git(offline.root / "bin")})


def _only_git(folder):
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    return str(folder)


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_zip_or_a_run_on_github_is_taken(bundle, project, tmp_path):
    with zipfile.ZipFile(tmp_path / "artifact.zip", "w") as archive:
        archive.write(bundle, "repro.tar.gz")
    assert verdict(project.pipeline("repro", tmp_path / "artifact.zip", expect=1)).startswith("The same failure")

    stand_in = f"""#!/bin/bash
        [[ "$1 $2 $3 $4" == "run download 4242 --pattern=pipeline-run-"* ]] || exit 9
        for job in cpu cuda; do install -D {bundle} "${{5#--dir=}}/pipeline-run-$job/repro.tar.gz"; done
    """
    project.write({"bin/gh": stand_in.encode()})
    (project.root / "bin/gh").chmod(0o755)
    env = {"PATH": f"{project.root / 'bin'}:{os.environ['PATH']}"}
    assert "Choose from: cpu, cuda" in call(project, "repro", "4242", env=env, expect=2)
    assert "The same failure" in project.pipeline("repro", "4242", "--job", "cpu", env=env, expect=1).output


@pytest.mark.slow
@pytest.mark.each_engine
def test_the_network_secrets_mounts_and_the_host_are_for_the_user_to_grant(project, server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("x")
    port = server.server_port
    project.configure(f"""
        [steps.look]
        network = true
        secrets = ["TOKEN"]
        mounts = {{ data = "{tmp_path / "data"}" }}
        run = '''
        echo "saw:$( (: >/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo ' network')${{TOKEN:+ token}}$(
          test -e /pipeline/mounts/data/file && echo ' data')$(
          [[ ${{PIP_EXTRA_INDEX_URL:-}} == *@* ]] && echo ' login') in $PIPELINE_ROOT"
        false'''
    """)
    commit(project.root)
    recorded = project.run("look-cpu", env={"TOKEN": SECRET}, expect=1)
    assert "saw: network token data in" in recorded.output
    bundle = doctored(recorded.folder / "repro.tar.gz", tmp_path / "default.tar.gz", put("plan>runtime", "host"))
    bundle = doctored(bundle, tmp_path / "host.tar.gz", put("plan>images>cpu>runtime", "host"))
    clone, env = clone_of(project), {"TOKEN": SECRET, "PIP_EXTRA_INDEX_URL": f"http://me:Kd7LpR2s@127.0.0.1:{port}/"}

    def replay(*flags):
        return clone.pipeline("repro", bundle, *flags, env=env, expect=1).output

    output = replay()
    assert "saw: in /pipeline\n" in output
    for difference in (
        "(--allow-network)",
        "(--secret TOKEN)",
        "(--mount data=PATH)",
        "runtime: host then, docker now",
    ):
        assert difference in output
    assert "saw: network in" in replay("--allow-network")
    granted = replay("--allow-network", "--allow-credentials", "--secret=TOKEN", f"--mount=data={tmp_path / 'data'}")
    assert "saw: network token data login in" in granted
    assert "--allow-credentials" in call(clone, "repro", bundle, "--runtime=host", expect=2)
    assert not clone.cache.exists()


@pytest.mark.slow
@pytest.mark.each_engine
def test_only_addresses_of_the_users_clone_are_asked(project, server, tmp_path):
    commit(server.root / "lib.git", {"lib.h": ""})
    (server.root / "model").write_bytes(b"weights")
    project.configure(f"""
        [sources.lib]
        url = "{server.url}/lib.git"
        [downloads.model]
        url = "{server.url}/model"
        sha256 = "{hashlib.sha256(b"weights").hexdigest()}"
        [steps.build]
        run = 'cat "$PIPELINE_DOWNLOAD_MODEL"; false'
    """)
    bundle = project.run("build-cpu", expect=1).folder / "repro.tar.gz"
    other = Project(tmp_path / "other", tmp_path / "other-cache")
    server.requests.clear()
    assert "--source lib=URL" in call(other, "repro", bundle, "--allow-network", expect=2)
    assert server.requests == []
    source = f"--source=lib={server.url}/lib.git"
    assert "--allow-network fetches it" in call(other, "repro", bundle, source, expect=2)
    assert ("/model", None) not in server.requests
    assert "[build-cpu] weights" in other.pipeline("repro", bundle, source, "--allow-network", expect=1).output


@pytest.mark.slow
@pytest.mark.each_engine
def test_another_image_is_used_only_with_its_differences_listed(bundle, project, tmp_path):
    def elsewhere(manifest):
        manifest["record"]["images"]["cpu"] |= {"id": "sha256:" + "0" * 64, "digests": []}
        manifest["record"]["images"]["cpu"]["packages"]["deb:gcc"] = "4:1.0"
        manifest["hardware"] |= {"cores": "999"}

    output = project.pipeline("repro", doctored(bundle, tmp_path / "a.tar.gz", elsewhere), expect=1).output
    assert "image cpu: deb:gcc: 4:1.0 then, 4:12" in output
    assert "cores: 999 then" in output

    def unknown(manifest):
        elsewhere(manifest)
        manifest["plan"]["images"]["cpu"]["dockerfile"] += "RUN true\n"

    refused = project.pipeline("repro", doctored(bundle, tmp_path / "b.tar.gz", unknown), expect=2)
    assert "Add --allow-network" in refused.output
    assert verdict(refused).startswith("No verdict")

    def private(manifest):
        unknown(manifest)
        manifest["plan"]["images"]["cpu"]["base"] = "127.0.0.1:1/private:1"

    asked = project.pipeline("repro", doctored(bundle, tmp_path / "c.tar.gz", private), "--allow-network", expect=2)
    assert "--base 127.0.0.1:1/private:1" in asked.output

    def in_a_steps_layer(manifest):
        elsewhere(manifest)
        manifest["plan"]["images"]["cpu"]["step_dockerfile"] = "FROM private\n"

    edited = doctored(bundle, tmp_path / "d.tar.gz", in_a_steps_layer)
    assert "FROM private" in project.pipeline("repro", edited, "--allow-network", expect=2).output


@pytest.mark.slow
def test_a_lost_image_is_rebuilt_with_the_recorded_versions_under_its_own_name(project, api, tmp_path):
    project.configure(f"{IMAGE}[steps.show]\nrun = 'python -m pip list --format=freeze | grep -i iniconfig; false'")
    recorded = project.run("show-cpu", expect=1)
    image = recorded.record["images"]["cpu"]

    def older(manifest):
        then = manifest["record"]["images"]["cpu"]
        then["id"], then["packages"]["pip:iniconfig"], then["packages"]["deb:gcc"] = "sha256:" + "0" * 64, "2.0.0", "1"
        then["pins"]["project"] = ["iniconfig==2.0.0" if "iniconfig" in p else p for p in then["pins"]["project"]]

    bundle = doctored(recorded.folder / "repro.tar.gz", tmp_path / "older.tar.gz", older)
    output = project.pipeline("repro", bundle, "--allow-network", expect=1).output
    (latest,) = project.root.glob(".pipeline/replay/*/runs/latest/run.json")
    rebuilt = json.loads(latest.read_text())["images"]["cpu"]
    try:
        assert "[show-cpu] iniconfig==2.0.0" in output
        assert "image cpu: deb:gcc: 1 then" in output
        assert "image cpu: pip:" not in output
        assert rebuilt["tag"].startswith("nox-pipeline-replay/cpu:")
        assert api.inspect_image(image["tag"])["Id"] == image["id"]
    finally:
        api.remove_image(rebuilt["tag"])
