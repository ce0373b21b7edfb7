"""Rendering a target's Dockerfile and gathering its build context."""

import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jinja2
from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.locations import DATA, PACKAGE
from pipeline.common.masking import mask_urls, without_credentials
from pipeline.common.network import is_remote, local_path
from pipeline.imaging.dockerfile import copied, refuse_unsupported
from pipeline.imaging.requirements import read_requirements, set_files
from pipeline.model.config.base import Tools
from pipeline.model.config.decode import BadKey
from pipeline.model.config.file import Config
from pipeline.model.plan import Recipe
from pipeline.model.trees import Entry, Tree, digest_of, matches
from pipeline.storage.files import read_text
from pipeline.storage.store import Store

T = TypeVar("T")

OWN_FOLDER = ".pipeline"
"""The folder of the build context that contains our files. The project's files keep their own paths."""
SETS = f"{OWN_FOLDER}/sets"

_HASH = "--hash="
_GCC = 13


@cache
def device_data(device: str) -> dict[str, Any]:
    return tomllib.loads((DATA / "images" / f"{device}.toml").read_text(encoding="utf-8"))


def recipe_digest(recipe: Recipe) -> str:
    """A hash of the recipe that leaves out credentials, so that it is the same on every machine."""
    urls = [without_credentials(url) for url in (recipe.index_url or "", *recipe.find_links)]
    urls += [f"extra index {without_credentials(url)}" for url in recipe.extra_index_urls]
    return digest_of([recipe.base, recipe.dockerfile, recipe.files, recipe.linked_files, urls])


def set_names(recipe: Recipe) -> list[str]:
    """The names of the requirement sets (each is one `pip install`), in the order of installation."""
    return re.findall(rf"^COPY {re.escape(SETS)}/([^/]+)/", recipe.dockerfile, re.MULTILINE)


def pinned(recipe: Recipe, pins: Mapping[str, Sequence[str]], store: Store) -> Recipe:
    """The recipe with each set's requirements replaced by the pinned ones. Options such as an index URL stay."""
    files = dict(recipe.files)
    for name in pins.keys() & set_names(recipe):
        path = f"{SETS}/{name}/requirements.txt"
        own = store.read(files[path].value).decode().splitlines()
        lines = list(pins[name])
        if not all(_HASH in line for line in lines):  # pip takes hashes for all requirements or for none.
            lines = [line.partition(f" {_HASH}")[0] for line in lines]
        options = [line for line in own if line.startswith("-") and not line.startswith(("-c ", "-e"))]
        files[path] = Entry("file", store.add_bytes("\n".join([*options, *lines, ""]).encode()))
    return replace(recipe, files=files)


def make_recipe(config: Config, name: str, tools: Tools, files: Tree, store: Store, root: Path, tree: Path) -> Recipe:
    """The image of the target `name`, with a step's tools on top. `files`, `root` and `tree` are the project's."""
    common, target = config.image, config.target(name)
    data = device_data(target.device)
    for key in ("toolkit", "components"):
        if getattr(target, key) and not data.get("components" if key == "components" else "default-toolkit"):
            raise BadKey(f"targets.{name}.{key}", f"a {target.device} target takes no {key}")
    toolkit = target.toolkit or data.get("default-toolkit")
    context: Tree = {}

    def requirement_set(set_name: str, lines: Sequence[str]) -> str:
        for line in lines:
            if re.search(r"https?://[^/\s]+@", line):
                advice = "Put the credentials in `index-url` or PIP_EXTRA_INDEX_URL, which are not stored"
                raise ConfigError(f"the requirement {mask_urls(line)!r} would be stored in the image. {advice}")
        for file, text in set_files(list(lines)).items():
            context[f"{SETS}/{set_name}/{file}"] = Entry("file", store.add_bytes(text.encode()))
        return f"{SETS}/{set_name}/"

    def choose(key: str, value: str, table: Mapping[str, T]) -> T:
        if value not in table:
            raise BadKey(f"targets.{name}.{key}", f"{value!r} is not available. {suggest(value, table)}")
        return table[value]

    listed = [tree / file for file in (*common.requirements, *target.image.requirements)]
    variables = {
        "target": name,
        "device": target.device,
        "device_template": f"{target.device}.Dockerfile.j2",
        "toolkit": toolkit,
        "toolkit_is_given": target.toolkit is not None,
        "components": target.components,
        "archs": target.archs,
        "python": target.python,
        "platform": target.platform,
        "gcc": _gcc(data, toolkit),
        "packages": [*common.packages, *target.image.packages],
        "pip": [*common.pip, *target.image.pip, *(line for file in listed for line in read_requirements(file))],
        "tools": tools,
        "data": data,
        "requirement_set": requirement_set,
        "choose": choose,
    }
    dockerfile = _render(tree, target.image.template or common.template, variables, store)
    for source in copied(dockerfile):
        context |= _context_files(source, files, store)
    links = [*common.find_links, *target.image.find_links]
    return Recipe(
        device=target.device,
        base=target.image.base or common.base or _vendor_base(data, toolkit),
        dockerfile=dockerfile,
        files=context,
        python=target.python,
        toolkit=target.toolkit,
        components=target.components,
        step_lines=bool(tools.packages) + 2 * bool(tools.pip),  # As macros.j2 writes them.
        index_url=target.image.index_url or common.index_url,
        extra_index_urls=(*common.extra_index_url, *target.image.extra_index_url),
        find_links=tuple(filter(is_remote, links)),
        linked_files=_linked_files([root / local_path(link) for link in links if not is_remote(link)], store),
    )


def _vendor_base(data: dict[str, Any], toolkit: str | None) -> str | None:
    if not (toolkit and "base" in data):
        return None
    is_older = [int(part) for part in toolkit.split(".")] < data["older"]["before"]
    return str((data["older"] if is_older else data)["base"]).format(toolkit=toolkit)


def _gcc(data: dict[str, Any], toolkit: str | None) -> int:
    """The major version of the compiler for a `platform`. An older GPU toolkit refuses a newer one."""
    return int(data.get("newest-gcc", {}).get(".".join((toolkit or "").split(".")[:2]), _GCC))


def _render(project: Path, template: str | None, variables: dict[str, Any], store: Store) -> str:
    source = read_text(project / template) if template else "{% extends device_template %}"
    compiled = store.folder / "templates"  # Cached, as compiling them would take a tenth of a cached run.
    compiled.mkdir(parents=True, exist_ok=True)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([DATA / "templates", project], encoding="utf-8-sig"),
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(compiled)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["quote"] = shlex.quote
    environment.globals.update(variables)
    try:
        rendered = environment.from_string(source).render()
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(f"{template}:{error.lineno}: {error.message}") from None
    except jinja2.TemplateNotFound as error:
        raise ConfigError(f"{template}: there is no template {error.name!r}") from None
    except jinja2.TemplateError as error:
        raise ConfigError(f"{template}: {error}") from None
    dockerfile = "".join(f"{line.rstrip()}\n" for line in rendered.splitlines() if line.strip())
    if template:
        refuse_unsupported(dockerfile, template, source)
        if f"COPY {OWN_FOLDER}/base/" not in dockerfile:
            raise ConfigError(f"{template} must begin with {{% extends device_template %}} and fill a block")
    return dockerfile


def own_files(source: str, store: Store) -> Tree:
    """A folder of images/, by its path in the build context."""
    shipped = list((DATA / "images" / source.removeprefix(f"{OWN_FOLDER}/")).iterdir())
    shipped += [PACKAGE / "agent/pins.py"] if source == f"{OWN_FOLDER}/base/" else []
    return {source + file.name: Entry("exec", store.add_file(file)) for file in shipped if file.is_file()}


def _context_files(source: str, files: Tree, store: Store) -> Tree:
    if source.startswith(f"{SETS}/"):
        return {}
    if source.startswith(f"{OWN_FOLDER}/"):
        return own_files(source, store)
    if not (found := {path: entry for path, entry in files.items() if matches(path, [source])}):
        raise ConfigError(f"the image's template copies {source!r}, which is not among the project's files")
    return found


def _linked_files(folders: list[Path], store: Store) -> Tree:
    for folder in folders:
        if not folder.is_dir():
            raise BadKey("image.find-links", f"{folder} is not a folder")
    return {f.name: Entry("file", store.add_file(f)) for folder in folders for f in folder.iterdir() if f.is_file()}
