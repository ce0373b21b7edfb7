"""How a recipe is given to the engine.

A lock file holds the hash of a recipe, so a released Dockerfile never changes. Whatever makes its build cheaper, or
lets it work on another kind of base, is done here, just before the build.
"""

import json
import re
from collections.abc import Iterator

from msgspec.structs import replace

from pipeline.imaging.dockerfile import copied, instructions
from pipeline.imaging.recipe import OWN_FOLDER, SETS, device_data, own_files
from pipeline.model.plan import Recipe
from pipeline.model.trees import Entry, digest_of
from pipeline.storage.store import Store

IMAGE_FOLDER = "/usr/local/lib/pipeline"

_LARGE = re.compile(r"(torch|triton|tensorflow(-cpu)?|jaxlib|nvidia-[\w-]+)(\[.*\])? *==", re.IGNORECASE)
_PROJECT = f"COPY {SETS}/project/ {IMAGE_FOLDER}/sets/project/"
_LINK_TOOLKIT = "RUN test -x /usr/local/cuda/bin/nvcc || link-cuda /opt/pipeline/cuda"
_TOOLKIT_IS_READY = "ENV PATH=$PATH:/usr/local/cuda/bin"


class _Draft:
    def __init__(self, recipe: Recipe, store: Store) -> None:
        self.lines = re.split(r"(?<!\\)\n", recipe.dockerfile.removesuffix("\n"))
        """The instructions, exactly as they are written."""
        self.files, self.store = dict(recipe.files), store

    def read(self, path: str) -> list[str]:
        return self.store.read(self.files[path].value).decode().splitlines() if path in self.files else []

    def write(self, path: str, lines: list[str]) -> None:
        self.files[path] = Entry("file", self.store.add_bytes("\n".join([*lines, ""]).encode()))

    def copy(self, folder: str, to: str = "") -> str:
        """The instruction that brings one of our folders into the image."""
        self.files |= own_files(f"{OWN_FOLDER}/{folder}/", self.store)
        return f"COPY {OWN_FOLDER}/{folder}/ {IMAGE_FOLDER}/{to}"

    def insert(self, index: int, *lines: str) -> None:
        self.lines[index:index] = lines


def as_built(recipe: Recipe, store: Store, *, is_default_base: bool) -> Recipe:
    """The recipe itself, if there is nothing to change."""
    draft = _Draft(recipe, store)
    before = list(draft.lines)
    has_torch = _install_large_packages_first(draft)
    if {_LINK_TOOLKIT, _TOOLKIT_IS_READY} <= set(draft.lines):
        _complete_toolkit(draft, recipe, has_torch, is_default_base)
    if not is_default_base and (base := f"COPY {OWN_FOLDER}/base/ {IMAGE_FOLDER}/") in draft.lines:
        prepare = json.dumps(["/bin/sh", f"{IMAGE_FOLDER}/other-base/prepare"])
        draft.insert(draft.lines.index(base) + 1, draft.copy("other-base", "other-base/"), f"RUN {prepare}")
    return recipe if draft.lines == before else replace(recipe, dockerfile=_text(draft.lines), files=draft.files)


def _install_large_packages_first(draft: _Draft) -> bool:
    """In a layer of their own, which outlives changes to the other packages. Returns whether torch is among them.

    Only for an exact version: with a range, the other requirements could make pip install a second one on top.
    """
    requirements = draft.read(f"{SETS}/project/requirements.txt")
    if _PROJECT not in draft.lines or not (large := sorted(filter(_LARGE.match, requirements))):
        return False
    options = [line for line in requirements if re.match(r"-(?!e|r|-editable|-requirement)", line)]
    draft.write(f"{SETS}/large/requirements.txt", [*options, *large])
    if constraints := draft.files.get(f"{SETS}/project/constraints.txt"):
        draft.files[f"{SETS}/large/constraints.txt"] = constraints
    # With hashes, pip may install only what is listed, and the rest is listed in the project's set.
    flags = " --no-deps" * any("--hash=" in line for line in requirements)
    at = draft.lines.index(_PROJECT)
    draft.lines[at + 1] += (  # The lock file has one list for both. pip may have replaced a package in between.
        f" && cd {IMAGE_FOLDER}/sets && awk -F'[= ]' '!seen[$1]++' project/pins large/pins >pins"
        " && mv pins project/ && rm -r large"
    )
    draft.insert(at, _PROJECT.replace("/project/", "/large/"), f"RUN install-set large{flags}")
    return any(re.match(r"torch\W", line, re.IGNORECASE) for line in large)


def _complete_toolkit(draft: _Draft, recipe: Recipe, has_torch: bool, is_default_base: bool) -> None:
    """Adds the `components` that the base's own toolkit lacks, and takes those that torch brings from torch."""
    data, lines = device_data(recipe.device), draft.lines
    components = {name: each for name, each in data.get("components", {}).items() if name in recipe.components}
    if not is_default_base:
        at = lines.index(_LINK_TOOLKIT)
        lines[at : at + 1] = draft.copy("cuda-on-base"), lines[at].replace("link-cuda", "link-cuda-on-base")
    at = lines.index(_TOOLKIT_IS_READY) + 1
    # A template's own instructions may need the components before torch is there.
    between = lines[at : lines.index(_PROJECT) - 2] if has_torch else []
    if after_torch := has_torch and all(line.startswith(("ENV ", "RUN install-packages ")) for line in between):
        at = lines.index(_PROJECT)
        _leave_out(draft, [each for each in components.values() if each["file"].startswith("include/")])
    if components and (after_torch or not is_default_base or (recipe.toolkit or "").startswith("11")):
        draft.write(f"{OWN_FOLDER}/cuda-components/components.json", [json.dumps(components)])
        draft.insert(at, draft.copy("cuda-components"), "RUN install-components")


def _leave_out(draft: _Draft, components: list[dict[str, str]]) -> None:
    """Of the toolkit's installation. What a lock file pins is still installed: its lines have other spellings."""
    names = {name for each in components for name in (each.get("extra"), each["conda"])}
    packages = re.compile("|".join(rf"{each['package']}-cu\d+" for each in components))
    for index, line in enumerate(draft.lines):
        if " || install-conda /opt/pipeline/cuda " in line:
            draft.lines[index] = " ".join(word for word in line.split(" ") if word not in names)

    def fewer(extras: re.Match[str]) -> str:
        return ",".join(extra for extra in extras[0].split(",") if extra not in names)

    if asked := draft.read(path := f"{SETS}/toolkit/requirements.txt"):
        draft.write(path, [re.sub(r"(?<=\[).*(?=\])", fewer, line) for line in asked if not packages.fullmatch(line)])


def split_off_step(recipe: Recipe) -> tuple[Recipe, Recipe]:
    """For the image of a step with tools of its own: its target's recipe, and what to build on that image."""
    lines = recipe.dockerfile.splitlines(keepends=True)
    last = max((index for index, line in enumerate(lines) if line.startswith("RUN ")), default=0)
    first = last - recipe.step_lines
    own = {path: entry for path, entry in recipe.files.items() if path.startswith(f"{SETS}/step/")}
    shared = {path: entry for path, entry in recipe.files.items() if path not in own}
    target = replace(recipe, dockerfile="".join(lines[:first] + lines[last:]), files=shared, step_lines=0)
    target = replace(target, push=False, imported_base=None)
    # The target's last instruction has removed the certificates. Not every image format keeps SHELL.
    start = [f"COPY {OWN_FOLDER}/base/host-ca.pem {IMAGE_FOLDER}/\n", *(x for x in lines if x.startswith("SHELL "))]
    return target, replace(recipe, dockerfile="".join(start + lines[first:]), files=own)


def layer_keys(recipe: Recipe, base: str) -> Iterator[tuple[int, str]]:
    """For each RUN: its number, counting FROM as 1, and a hash that builds share if they share that layer."""
    key = base
    for number, (_, text) in enumerate(instructions(recipe.dockerfile), 2):
        sources = tuple(copied(text))
        key = digest_of([key, text, {path: e for path, e in recipe.files.items() if path.startswith(sources)}])
        if text.startswith("RUN "):
            yield number, key


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
