"""How a recipe is built: which layers are shared, and what a lock file sees of that."""

import json
import os
import re

import pytest
from msgspec.structs import replace

from pipeline.common.locations import DATA
from pipeline.imaging.dockerfile import copied
from pipeline.imaging.recipe import script_files
from pipeline.model.flags import Flags
from pipeline.planning import released
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.released import sample, variety
from tests.support.packages import make_wheel

CUDA = '[targets.cuda]\ndevice = "cuda"\ncomponents = ["cublas", "cudnn", "cuobjdump"]\n'


def recipe(project, config, files=None):
    project.write({"pipeline.toml": config, **(files or {})})
    loaded, store = load(project.root), Store(project.cache)
    (target,) = loaded.config.targets
    return plan_project(loaded, [f"image-{target}"], Flags(), store, print).images[target], store


def layers(api, ran, step):
    return api.inspect_image(ran.step(step)["image"])["RootFS"]["Layers"]


@pytest.mark.parametrize(
    ("toolkit", "tag"),
    [
        ("3.1.1", "rc3.1.1-devel-ubuntu22.04"),
        ("4.0.1", "rc4.0.1-devel-ubuntu22.04"),
        ("4.2.0", "rc4.2.0-devel-ubuntu22.04-amd64"),
        ("4.10.0", "rc4.10.0-devel-ubuntu22.04-amd64"),
    ],
)
def test_musa_tags_name_the_processor_from_4_2_on(offline, toolkit, tag):
    made, _ = recipe(offline, f'[targets.musa]\ndevice = "musa"\ntoolkit = "{toolkit}"')
    assert made.base == f"mthreads/musa:{tag}"


def test_only_an_exact_version_gets_a_layer_of_its_own(offline):
    made, _ = recipe(offline, '[image]\npip = ["torch>=2", "torchvision==0.20.0"]')
    assert "install-set large" not in made.dockerfile


def test_every_script_is_in_the_hash_of_the_images_that_copy_it(offline):
    newer = (
        '[targets.amd]\ndevice = "rocm"\n[targets.arm]\nmachine = "aarch64"\ncross = true\nplatform = "manylinux_2_28"'
    )
    sample.write(offline.root, variety.FILES | {"pipeline.toml": f"{variety.FILES['pipeline.toml']}\n{newer}\n"})
    loaded, store = load(offline.root), Store(offline.cache)
    recipes = plan_project(loaded, [f"image-{name}" for name in loaded.config.targets], Flags(), store, print).images
    for made in recipes.values():
        assert [path for path in copied(made.dockerfile) if not any(f.startswith(path) for f in made.files)] == []
    hashed = {entry.value for made in recipes.values() for entry in made.files.values()}
    scripts = [f for f in DATA.glob("images/*/**/*") if f.is_file() and not {"released", "__pycache__"} & {*f.parts}]
    # A shell's layer is a recipe of its own.
    assert [file for file in scripts if store.add_file(file) not in hashed] == script_files("cuda", "cuda/debuggers")


def test_the_recipe_in_a_released_bundle_gets_what_its_release_added_while_building(offline):
    made, store = recipe(offline, f'{CUDA}image.base = "vendor"')
    newer = {path: entry for path, entry in made.files.items() if "host-compiler" in path}
    made = replace(made, dockerfile=re.sub(r"(?m)^.*host-compiler.*\n", "", made.dockerfile))
    made = replace(made, files=dict(made.files.items() - newer.items()))
    added = re.compile(r"(?m)^(COPY .pipeline/(base-other|cuda-on-base|cuda-components)/).*\n(RUN .*)\n")
    old = replace(made, asked="", dockerfile=added.sub("", made.dockerfile))
    old = replace(old, files={path: entry for path, entry in made.files.items() if not re.match(r"[^/]+/\w+-", path)})
    completed = released.completed(old, store)
    assert len(added.findall(made.dockerfile)) == 3
    assert (completed.dockerfile, completed.files.keys()) == (made.dockerfile, made.files.keys())
    assert released.completed(made, store) == made


@pytest.mark.parametrize("toolkit", ["11.8", "12.8", "13.0"])
def test_the_components_come_after_torch_unless_a_template_may_need_them_sooner(offline, toolkit):
    def before_torch(keys):
        template = "{% extends device_template %}{% block system %}\nRUN make-sdk\n{% endblock %}"
        config = f'{CUDA}toolkit = "{toolkit}"\nimage.pip = ["torch==2.11.0"]\n{keys}'
        built, store = recipe(offline, config, {"t.j2": template})
        first, _, second = built.dockerfile.partition("RUN install-set large")
        asked = built.files.get(".pipeline/sets/toolkit/requirements.txt")
        return first + (store.read(asked.value).decode() if asked else ""), "RUN install-components" in second

    text, later = before_torch("")
    assert ("cublas" in text, "cudnn" in text, later) == (False, False, True)
    text, later = before_torch('image.template = "t.j2"')
    assert ("cublas" in text, later) == (True, False)


@pytest.mark.slow
def test_images_share_their_layers_and_the_lock_has_every_package(project, api, tmp_path):
    """torch is a stand-in. Its code is new each time, so that no earlier layer is found."""
    links = tmp_path / "links"
    make_wheel(links, "torch", "99.0", code=f"# {os.urandom(8).hex()}", requires=["np_shared"])
    for name, version in (("np_shared", "1.0"), ("np_shared", "2.0"), ("np_tool", "1.0")):
        make_wheel(links, name, version)
    config = """
        [image]
        pip = ["torch==99.0"]
        find-links = ["../links"]
        [targets.one]
        [targets.two]
        image.pip = ["np_shared<2"]
        [steps.use]
        image.pip = ["np_tool"]
        run = "python -c 'import np_shared, np_tool, torch; print(\\"shared\\", np_shared.VERSION)'"
    """
    ran = project.configure(config).run("use-one", "use-two")
    tags = {step["image"] for step in ran.record["steps"] if step["name"].startswith("image")}
    try:
        assert ran.output.count("Successfully installed np_shared-2.0 torch-99.0") == 1
        assert "[use-two] shared 1.0" in ran.output
        own = layers(api, ran, "image-one")
        assert layers(api, ran, "image+use-one")[: len(own)] == own

        project.pipeline("lock")
        images = json.loads((project.root / "pipeline.lock").read_text())["images"]
        pins = {key: [pin.split()[0] for pin in image["pip"]["project"]] for key, image in images.items()}
        assert pins["one"] == pins["one+use"] == ["np-shared==2.0", "torch==99.0"]
        assert pins["two"] == ["np-shared==1.0", "torch==99.0"]
        assert set(images["one"]["pip"]) == {"pip", "project"}
        locked = project.run("use-two", "--locked")
        tags |= {step["image"] for step in locked.record["steps"] if step["name"].startswith("image")}
        assert locked.record["images"]["two+use"]["packages"] == ran.record["images"]["two+use"]["packages"]
    finally:
        for tag in tags:
            api.remove_image(tag)
