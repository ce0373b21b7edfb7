"""The frozen reader: what releases up to 7664d89 stored in locks, exports and bundles. Its data is images/released."""

import tomllib
from functools import cache
from typing import Any

import jinja2
import msgspec
from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.locations import DATA
from pipeline.common.masking import without_credentials
from pipeline.imaging.recipe import IMAGE_FOLDER, device_data, script_files
from pipeline.imaging.rendering import Renderer, is_debian
from pipeline.imaging.request import ImageRequest
from pipeline.model.inputs import keys_of, part_name, written_keys
from pipeline.model.plan import Job, Plan, Recipe
from pipeline.model.trees import Entry, digest_of
from pipeline.planning.definitions import define, user_variables
from pipeline.storage.store import Store

_FOLDER = DATA / "images/released"


@cache
def _data(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


class _Released(Renderer):
    def _loader(self) -> jinja2.BaseLoader:
        return jinja2.FileSystemLoader(_FOLDER)

    def _data(self) -> dict[str, Any]:
        return dict(_data("lock")["devices"][self._request.target.device])

    def _script_hashes(self, folder: str) -> dict[str, str]:
        return dict(_data("lock")["scripts"].get(folder, {}))


def lock_hash(request: ImageRequest, store: Store) -> str | None:
    """An image's `asked` in version 1 of the lock file. None if no release could have locked it."""
    image, known = request.image, _data("lock")
    if request.target.device not in known["devices"] or written_keys(image).keys() - set(known["image-keys"].split()):
        return None
    try:
        renderer = _Released(request, store)
        dockerfile = renderer.dockerfile()
    except ConfigError:
        return None
    urls = [without_credentials(url) for url in (image.index_url or "", *image.find_links)]
    urls += [f"extra index {without_credentials(url)}" for url in image.extra_index_url]
    return digest_of([renderer.base, dockerfile, renderer.files, request.linked_files, urls])[:16]


def completed(recipe: Recipe, store: Store) -> Recipe:
    """A recipe out of a bundle, with the instructions that a release added only while it built."""
    if recipe.asked:
        return recipe
    text, files = recipe.dockerfile, dict(recipe.files)

    def insert(after: str, folder: str, run: str, to: str = "") -> str:
        path = f".pipeline/{folder.replace('/', '-')}/"
        files.update({path + f.name: Entry("exec", store.add_file(f)) for f in script_files(recipe.device, folder)})
        return text.replace(f"{after}\n", f"{after}\nCOPY {path} {IMAGE_FOLDER}/{to}\nRUN {run}\n", 1)

    if not is_debian(recipe.base):
        prepare = f'["/bin/sh", "{IMAGE_FOLDER}/other-base/prepare"]'
        text = insert(f"COPY .pipeline/base/ {IMAGE_FOLDER}/", "base/other", prepare, "other-base/")
        link = "test -x /usr/local/cuda/bin/nvcc || link-cuda-on-base /opt/pipeline/cuda"
        text = insert(f"COPY .pipeline/cuda/ {IMAGE_FOLDER}/", "cuda/on-base", link)
    if wanted := {n: c for n, c in device_data(recipe.device).get("components", {}).items() if n in recipe.components}:
        files[".pipeline/cuda-components/components.json"] = Entry("file", store.add_bytes(msgspec.json.encode(wanted)))
        text = insert("ENV PATH=$PATH:/usr/local/cuda/bin", "cuda/components", "install-components")
    return replace(recipe, dockerfile=text, files=files)


def export_hashes(plan: Plan, job: Job, version: int) -> dict[str, str]:
    """The job's `made_from` in version 1 or 2 of results.tar."""
    definition = define(plan, job)
    if version == 1:
        target = definition.target
        settings = [_as_released(job.step, 1), target.device, target.toolkit, target.archs, target.python]
        return {
            "project's files": digest_of(plan.project.files),
            "step's settings": digest_of([*settings, *filter(None, [target.platform, target.cpu_baseline])]),
            "options": digest_of(job.options),
            "patches": digest_of(_as_released([plan.targets[job.target].sources[n].patches for n in job.sources], 1)),
        }
    ours = tuple(_data("exports")["variables"].split())
    env = {name: value for name, value in job.env.items() if name.startswith(ours) and not job.step.passes(name)}
    parts = _released_keys(definition, 2) | {"env": env | user_variables(plan, job)}
    return {part_name(name): digest_of(_as_released(value, 2)) for name, value in parts.items()}


def _released_keys(table: msgspec.Struct, version: int) -> dict[str, Any]:
    """The keys that it had then. A newer key follows if it is set, so that the hash differs."""
    data, values = _data("exports"), keys_of(table)
    names = [name for each in reversed(type(table).__mro__) for name in data["keys"].get(each.__name__, "").split()]
    newer = data["not-in-version-1"].split() if version == 1 else ()
    return {name: values[name] for name in names if name not in newer} | written_keys(table)


def _as_released(value: object, version: int) -> object:
    if isinstance(value, msgspec.Struct) and not isinstance(value, Entry):
        keys = {name: _as_released(item, version) for name, item in _released_keys(value, version).items()}
        return msgspec.Raw(msgspec.json.encode(keys))  # `digest_of` would sort them.
    if isinstance(value, dict):
        return {name: _as_released(value[name], version) for name in sorted(value)}
    return [_as_released(item, version) for item in value] if isinstance(value, list | tuple) else value
