"""Images in the remote cache: archives with no engine, then small images on real engines."""

import gzip
import hashlib
import io
import json
import platform
import random
import tarfile
import zlib
from contextlib import closing
from functools import partial

import docker
import pytest

from pipeline.common.masking import Masker
from pipeline.common.network import host_network
from pipeline.common.progress import Progress
from pipeline.model.plan import Recipe
from pipeline.model.record import BuiltImage
from pipeline.runtimes.debian import BOOTSTRAPPED
from pipeline.runtimes.docker.own_images import OwnImages
from pipeline.runtimes.docker.runtime import DockerRuntime
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.pruning import prune
from pipeline.storage.remote.bucket import Bucket
from pipeline.storage.remote.images import NotPushed, RemoteImages
from pipeline.storage.remote.packing import Damaged
from pipeline.storage.store import Store
from tests.remote.support import DATED_CONFIG, DATED_FILES
from tests.support.projects import Project, commit, git

SECRET = "made-up-4f9a1c7e52b8d036"


def tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def layer(name):
    return tar({name: random.Random(name).randbytes(3000)})


class Machine:
    def __init__(self, folder, name):
        self.store, self.objects = Store(folder / name), folder / "remote/v1"
        self.images = RemoteImages(Bucket((folder / "remote").as_uri(), 10, writable=True), self.store, Progress())

    def push(self, name, layers, *, saved=lambda data: data, variable="A=1"):
        ids = [f"sha256:{hashlib.sha256(each).hexdigest()}" for each in layers]
        files = {f"blobs/{number}": saved(each) for number, each in enumerate(layers)}
        manifest = json.dumps([{"Config": "config", "Layers": list(files), "RepoTags": None}])
        system = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]}
        config = json.dumps(system | {"rootfs": {"type": "layers", "diff_ids": ids}, "config": {"Env": [variable]}})
        with self.store.temporary() as path:
            path.write_bytes(tar(files | {"manifest.json": manifest.encode(), "config": config.encode()}))
            outgoing = Outgoing(Masker([SECRET]), self.store)
            self.images.push_archive(name, path, BuiltImage(tag="", id="", base="base"), outgoing)

    def fetch(self, name):
        with self.store.temporary() as path:
            self.images.fetch_archive(self.images.find(name), "a/b:c", path)
            with tarfile.open(path) as archive:
                [manifest] = json.load(archive.extractfile("manifest.json"))
                return [archive.extractfile(each).read() for each in manifest["Layers"]]

    def stored(self):
        return {file: file.stat().st_mtime_ns for file in self.objects.glob("*/*")}


@pytest.fixture
def ci(tmp_path):
    return Machine(tmp_path, "ci")


def test_a_shared_layer_is_stored_and_fetched_once_however_the_engine_saved_it(ci, tmp_path):
    first, second = [layer("base"), layer("a"), layer("a")], [layer("base"), layer("b")]
    ci.push("first", first)
    before = ci.stored()
    ci.push("second", second, saved=gzip.compress)
    assert before.items() < ci.stored().items()
    assert len(list(ci.objects.glob("layers/*"))) == 3
    laptop = Machine(tmp_path, "laptop")
    assert laptop.fetch("first") == first
    (ci.objects / "layers" / hashlib.sha256(layer("base")).hexdigest()).unlink()
    assert laptop.fetch("second") == second
    for kept in laptop.store.folder.glob("layers/*"):
        kept.write_bytes(kept.read_bytes()[:-20])
    ci.push("second", second)
    assert laptop.fetch("second") == second
    assert prune(laptop.store, 0)
    assert not list(laptop.store.folder.glob("layers/*"))


def test_no_damage_is_misread_and_the_next_push_mends_it(ci, tmp_path):
    layers, chance, noticed = [layer("base"), layer("a")], random.Random(1), 0
    ci.push("image", layers)
    for number in range(60):
        file, other = chance.sample(sorted(ci.stored()), 2)
        data, at = file.read_bytes(), chance.randrange(file.stat().st_size)
        flipped = data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]
        file.write_bytes(chance.choice([data[:at], flipped, other.read_bytes(), b""]))
        if file.parent.name == "layers" and number % 5 == 0:
            file.unlink()
        machine = Machine(tmp_path, f"first-{number}")
        try:
            assert machine.fetch("image") == layers
            file.write_bytes(data)
        except Damaged:
            noticed += 1
            machine.push("image", layers)
        assert Machine(tmp_path, f"second-{number}").fetch("image") == layers
    assert noticed > 50


@pytest.mark.parametrize(
    ("content", "variable"),
    [(SECRET.encode(), "A=1"), (zlib.compress(SECRET.encode() * 9), "A=1"), (b"", f"A={SECRET}")],
)
def test_nothing_of_an_image_with_a_secret_leaves(ci, content, variable):
    with pytest.raises(NotPushed, match="a secret is in"):
        ci.push("image", [layer("base"), tar({"file": content}), layer("top")], saved=gzip.compress, variable=variable)
    assert not ci.stored()


def test_an_archive_whose_layers_are_not_the_images_is_not_pushed(ci):
    with pytest.raises(NotPushed, match="wrong hash"):
        ci.push("image", [layer("base")], saved=lambda data: data + b"\0")
    assert not ci.stored()


def test_an_image_goes_through_the_engine_unchanged(engine, ci, tmp_path):
    inventory = json.dumps({"packages": {"deb:a": tmp_path.name}, "pins": {}}).encode()
    layers = [layer("base"), tar({"usr/local/lib/pipeline/inventory.json": inventory}), layer("base")]
    ci.push("first", layers)
    recipe, shared = Recipe(device="cpu", base=None, dockerfile="", files={}), ci.images.find("first")
    with closing(DockerRuntime(ci.store, host_network())) as runtime:
        assert runtime.find_shared_image(recipe, shared, Progress()) is None
        image = runtime.load_shared_image(recipe, shared, partial(ci.images.fetch_archive, shared), Progress())
        try:
            runtime.save_image(image, tmp_path / "saved.tar", Progress())
        finally:
            OwnImages(runtime.engine).remove(image.tag)
    assert (image.packages, image.base) == ({"deb:a": tmp_path.name}, "base")
    other = Machine(tmp_path / "elsewhere", "other")
    other.images.push_archive("second", tmp_path / "saved.tar", image, Outgoing(Masker([]), other.store))
    assert other.fetch("second") == layers


@pytest.mark.slow
def test_a_machine_with_an_empty_engine_builds_nothing(engine, private_engine, tmp_path):
    commit(Project(tmp_path / "origin", tmp_path / "unused").configure(DATED_CONFIG, DATED_FILES).root)

    def machine(name, host):
        git(tmp_path, "clone", "origin", name)
        env = {"PIPELINE_REMOTE_CACHE": (tmp_path / "remote").as_uri(), "DOCKER_HOST": host}
        return Project(tmp_path / name, tmp_path / f"{name}-cache", env)

    def outcomes(project, *flags, **options):
        steps = project.run("build-cpu", *flags, **options).record["steps"]
        return [(step["status"], step["remote"]) for step in steps]

    ci = machine("ci", engine)
    outcomes(ci)
    assert not list(tmp_path.glob("remote/**/images/*"))
    assert outcomes(ci, "--push-cache") == [("cached", "pushed"), ("cached", "pushed")]
    assert outcomes(ci, "--push-cache") == [("cached", None), ("cached", None)]

    empty = private_engine().host
    docker.APIClient(empty, version="auto").remove_image(BOOTSTRAPPED)
    laptop = machine("laptop", empty)
    assert outcomes(laptop) == [("cached", "fetched"), ("cached", "fetched")]
    assert (laptop.out("build") / "version").read_text() == (ci.out("build") / "version").read_text()

    # It keeps that image when the remote has lost it, and runs a changed step in it.
    next(tmp_path.glob("remote/v1/images/*")).unlink()
    assert outcomes(laptop.write({"new": ""})) == [("cached", None), ("passed", None)]
    assert (laptop.out("build") / "version").read_text() == (ci.out("build") / "version").read_text()
