"""What is known of a recipe once it is rendered, and the files that templates are rendered from."""

import inspect
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline import devices
from pipeline.common.locations import DATA, PACKAGE
from pipeline.common.masking import without_credentials
from pipeline.common.network import HostNetwork
from pipeline.imaging.requirements import set_files, with_pins
from pipeline.model.plan import Recipe
from pipeline.model.trees import Entry, digest_of
from pipeline.storage.files import read_text
from pipeline.storage.store import Store

Pins = Mapping[str, Sequence[str]]
"""By requirement set, which is one `pip install`: the lines that replace its own."""

OWN_FOLDER = ".pipeline"
"""The folder of the build context that contains our files. The project's files keep their own paths."""
SETS = f"{OWN_FOLDER}/sets"
IMAGE_FOLDER = "/usr/local/lib/pipeline"


def image_folders(device: str) -> list[Path]:
    """Where a device's template, data and scripts are looked for. A plug-in has them beside the device's module."""
    return [DATA / "templates", DATA / "images", Path(inspect.getfile(type(devices.get(device)))).parent]


@cache
def device_data(device: str) -> dict[str, Any]:
    files = [folder / f"{device}.toml" for folder in image_folders(device)]
    return next((tomllib.loads(read_text(file)) for file in files if file.is_file()), {})


def script_files(device: str, folder: str) -> list[Path]:
    """The files of a folder of images/, without those of its subfolders."""
    found = [top / folder for top in image_folders(device) if (top / folder).is_dir()]
    files = [file for file in found[0].iterdir() if file.is_file()] if found else []
    return [*files, PACKAGE / "agent/pins.py"] if folder == "base" else files


def recipe_digest(recipe: Recipe) -> str:
    """For the image's tag and the cache keys. It leaves out credentials, so that it is the same on every machine."""
    urls = [without_credentials(url) for url in (recipe.index_url or "", *recipe.find_links)]
    urls += [f"extra index {without_credentials(url)}" for url in recipe.extra_index_urls]
    return digest_of([recipe.base, recipe.dockerfile + recipe.step_dockerfile, recipe.files, recipe.linked_files, urls])


def package_sources(network: HostNetwork) -> list[object]:
    """The host's settings that decide which packages a build gets."""
    indexes = [network.index.get(name, "") for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")]
    urls = [without_credentials(url) for url in (*" ".join(indexes).split(), *network.link_urls)]
    return [urls, {name: file.stat().st_size for name, file in network.linked_files().items()}]


def set_names(recipe: Recipe) -> list[str]:
    """The names of the requirement sets, in the order of installation."""
    return re.findall(rf"(?m)^COPY {re.escape(SETS)}/([^/]+)/", recipe.dockerfile + recipe.step_dockerfile)


def pinned(recipe: Recipe, pins: Pins, store: Store) -> Recipe:
    """For a recipe out of a bundle, which cannot be rendered again."""
    files = dict(recipe.files)
    for name in pins.keys() & set_names(recipe):
        if entry := files.get(path := f"{SETS}/{name}/requirements.txt"):
            lines = with_pins(store.read(entry.value).decode().splitlines(), pins[name])
            files[path] = Entry("file", store.add_bytes(set_files(lines)["requirements.txt"].encode()))
    return replace(recipe, files=files)


def split_off_step(recipe: Recipe) -> tuple[Recipe, Recipe]:
    """For the image of a step with tools of its own: its target's recipe, and what to build on that image."""
    own = {path: entry for path, entry in recipe.files.items() if path.startswith(f"{SETS}/step/")}
    shared = {path: entry for path, entry in recipe.files.items() if path not in own}
    target = replace(recipe, step_dockerfile="", files=shared, push=False, imported_base=None)
    return target, replace(recipe, dockerfile=recipe.step_dockerfile, step_dockerfile="", files=own)
