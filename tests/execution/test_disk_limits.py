"""The size limits of workspaces and images, `pipeline du` and `pipeline clean`."""

import io
import json
import os
import subprocess
import tarfile
import time
from contextlib import suppress

import docker
import pytest

from pipeline.common.locations import CACHE_MARKER
from pipeline.storage.projects import Projects
from pipeline.storage.store import Store
from pipeline.storage.workspaces import Workspaces
from tests.engine.test_setup import empty_podman  # noqa: F401
from tests.support.inprocess import call
from tests.support.projects import Project

CONFIG = """
[options]
n = 0
[steps.build]
run = 'cd "$PIPELINE_BUILD"; head -c 2000000 /dev/urandom > object; echo $PIPELINE_OPTION_N > n; cp n "$PIPELINE_OUT"'
"""


def kept(project):
    return sorted(int(file.read_text()) for file in project.root.glob(".pipeline/work/*/*/root/build/n"))


def test_the_workspaces_that_were_used_longest_ago_go_first(run, offline):
    offline.configure(f'[cache]\nmax-workspace-size = "5 MB"\n{CONFIG}')
    history = []
    for n in (1, 2, 1, 3, 2):
        history.append((run(offline, "build-cpu", settings=[("n", str(n))])["build"].status, kept(offline)))
    assert history == [("passed", [1]), ("passed", [1, 2]), ("cached", [1, 2]), ("passed", [1, 3]), ("cached", [1, 3])]


def test_no_limit_removes_the_workspace_of_this_run_or_of_another_that_is_active(run, offline):
    offline.configure(f'[cache]\nmax-workspace-size = "1k"\n{CONFIG}')
    with Workspaces(offline.root / ".pipeline").in_use():
        for n in "12":
            run(offline, "build-cpu", settings=[("n", n)])
    assert kept(offline) == [1, 2]
    run(offline, "build-cpu", settings=[("n", "1")])
    assert kept(offline) == [1]


def test_du_agrees_with_the_systems_du_and_clean_frees_what_it_shows(run, offline, tmp_path):
    other = Project(tmp_path / "other one", offline.cache, offline.env)
    for project, values in ((offline, "1"), (other, "23")):
        for n in values:
            run(project.configure(CONFIG), "build-cpu", settings=[("n", n)])
    outside = Project(tmp_path / "outside", offline.cache, offline.env)
    usage = json.loads(call(outside, "du", "--json"))
    assert [(each["path"], len(each["workspaces"])) for each in usage["projects"]] == [
        (str(other.root), 2),
        (str(offline.root), 1),
    ]
    folders = [*other.root.glob(".pipeline/*"), *offline.root.glob(".pipeline/*"), *offline.cache.iterdir()]
    assert usage["bytes"] == int(subprocess.check_output(["du", "-scB1", *folders]).split()[-2])
    text = call(offline, "du")
    assert f"MB  project {other.root}\n" in text
    assert "images: the engine at" in text

    assert "cannot be used with a TARGET" in call(offline, "clean", "cpu", "--all-projects", expect=2)
    call(outside, "clean", "--all-projects", "--cache")
    assert [list(each["parts"]) for each in json.loads(call(outside, "du", "--json"))["projects"]] == [["other"]] * 2
    assert not list(offline.cache.glob("blobs/*/*"))


def make_image(api, on=None, repository="nox-pipeline/test"):
    """An image of a megabyte, or one that adds nothing to another. Returns its tag."""
    version = os.urandom(10).hex()
    if on:
        api.commit(container := api.create_container(on, ["true"]), repository, version)
        api.remove_container(container)
    else:
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            (member := tarfile.TarInfo("file")).size = 10**6
            tar.addfile(member, io.BytesIO(os.urandom(10**6)))
        api.import_image_from_data(archive.getvalue(), f"{repository}:{version}")
    return f"{repository}:{version}"


@pytest.fixture
def image(api):
    made = []

    def make(on=None):
        made.append(make_image(api, on))
        return made[-1]

    yield make
    for tag in reversed(made):
        with suppress(docker.errors.NotFound):
            api.remove_image(tag, force=True)


def note_use(project, root, tags):
    (store := Store(project.cache)).write(
        project.cache / CACHE_MARKER, b""
    )  # Or the folder would not be taken for a cache.
    Projects(store).note(root, tags)


def existing(api, tags):
    return [tag for tag in tags if api.images(tag)]


@pytest.mark.slow
def test_the_images_that_were_used_longest_ago_go_first(project, api, image, tmp_path):
    a, b, c, someone_elses = tags = [image() for _ in range(4)]
    tags.append(on_c := image(on=c))
    for tag in (a, b, c, on_c, a):
        note_use(project, project.root, [tag])
        time.sleep(0.02)  # Past the file system's clock tick.
    real = project.configure("").run("image-cpu").step("image-cpu")["image"]

    def after_a_run(limit):
        checkout = Project(tmp_path / str(limit), project.cache)
        checkout.configure(f"[cache]\nmax-image-size = {limit}").run("image-cpu")
        return existing(api, [*tags, real])

    assert after_a_run(api.inspect_image(real)["Size"] + 2_500_000) == [a, c, someone_elses, on_c, real]
    assert after_a_run(1) == [someone_elses, real]


@pytest.mark.slow
def test_clean_removes_the_images_that_only_this_project_uses(project, api, image, tmp_path):
    own, shared, busy, unknown = tags = [image() for _ in range(4)]
    other = Project(tmp_path / "other", project.cache).write({".pipeline/.gitignore": ""})
    project.configure(CONFIG, {".pipeline/.gitignore": ""})
    note_use(project, project.root, [own, shared, busy])
    note_use(project, other.root, [shared])
    text = call(project, "du")
    assert f"1.0 MB    {own}, used by {project.root}\n" in text
    assert f"{unknown}, used by no known project\n" in text
    container = api.create_container(busy, ["true"])
    try:
        assert f"Kept {busy}: a container uses it\nFreed 1.0 MB" in call(project, "clean", "--images")
    finally:
        api.remove_container(container)
    assert existing(api, tags) == [shared, busy, unknown]


@pytest.mark.slow
def test_clean_removes_all_of_our_images_and_no_others(offline, empty_podman):  # noqa: F811
    """On an engine of its own, since it would remove the other tests' images."""
    api, env = docker.APIClient(empty_podman, version="auto"), {"DOCKER_HOST": empty_podman}
    ours, busy, replayed = make_image(api), make_image(api), make_image(api, repository="nox-pipeline-replay/test")
    other = make_image(api, repository="other")
    api.create_container(busy, ["true"])
    listed = json.loads(call(offline, "du", "--json", env=env))["images"]
    assert listed["tags"].keys() == {ours, busy, replayed}, api.images()
    output = call(offline, "clean", "--all-projects", "--images", env=env)
    assert f"Kept {busy}: a container uses it\nFreed 2.0 MB" in output
    assert {image["Id"] for image in api.images()} == {api.inspect_image(tag)["Id"] for tag in (busy, other)}
