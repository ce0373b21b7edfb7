"""Renders an image's Dockerfile and gathers its build context. Nothing edits them afterwards."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jinja2
from msgspec.structs import replace

from pipeline.common.errors import ConfigError, suggest
from pipeline.common.masking import mask_urls, without_credentials
from pipeline.imaging.dockerfile import copied, instructions, only_variables_and_packages, refuse_unsupported
from pipeline.imaging.recipe import OWN_FOLDER, SETS, Pins, device_data, image_folders, script_files
from pipeline.imaging.request import ImageRequest
from pipeline.imaging.requirements import large_packages, set_files, with_pins
from pipeline.model.config.base import Tools
from pipeline.model.config.decode import BadKey
from pipeline.model.inputs import written_keys
from pipeline.model.plan import Recipe
from pipeline.model.trees import Entry, Tree, digest_of, matches
from pipeline.storage.files import read_text
from pipeline.storage.store import Store

T = TypeVar("T")
_GCC = 13
_DEBIAN = re.compile(r"(docker\.io/)?(library/)?(debian|nox-pipeline-base)([:@].*)?")
_EMPTY_TEMPLATE = f'{{% import "macros.j2" as do %}}COPY {OWN_FOLDER}/base/ /' + "".join(
    f"\n\nBLOCK {name}\n{{% block {name} %}}{{% endblock %}}" for name in ("device", "system", "extra")
)


def is_debian(base: str | None) -> bool:
    """Whether it is Debian's own image or the one that `pipeline setup` makes, which have apt and no GPU toolkit."""
    return base is None or bool(_DEBIAN.fullmatch(base))


class Renderer:
    """Renders one request. `files` is the build context of all that it has rendered."""

    def __init__(self, request: ImageRequest, store: Store, pins: Pins | None = None) -> None:
        self.files: Tree = {}
        self._request, self._store, self._pins = request, store, pins or {}
        self.refresh = request.refresh if pins is None else None
        target, data = request.target, self._data()
        for key, needed in (("toolkit", "default-toolkit"), ("components", "components")):
            if getattr(target, key) and not data.get(needed):
                raise BadKey(f"targets.{request.name}.{key}", f"a {target.device} target takes no {key}")
        toolkit = target.toolkit or data.get("default-toolkit")
        self.base = request.image.base or _vendor_base(data, toolkit)

        compiled = store.folder / "templates"  # Cached, as compiling them would take a tenth of a cached run.
        compiled.mkdir(parents=True, exist_ok=True)
        project = jinja2.FileSystemLoader(request.project_folder, encoding="utf-8-sig")
        self._jinja = jinja2.Environment(
            loader=jinja2.ChoiceLoader([self._loader(), project]),
            bytecode_cache=jinja2.FileSystemBytecodeCache(str(compiled)),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._jinja.filters["quote"] = shlex.quote
        self._jinja.tests["only_variables_and_packages"] = only_variables_and_packages
        self._jinja.globals.update(
            target=request.name,
            device=target.device,
            device_template=f"{target.device}.Dockerfile.j2",
            toolkit=toolkit,
            toolkit_is_given=target.toolkit is not None,
            components=target.components,
            archs=target.archs,
            python=target.python,
            platform=target.platform,
            cross=target.cross,
            gcc=data.get("newest-gcc", {}).get(".".join((toolkit or "").split(".")[:2]), _GCC),
            base=self.base,
            is_debian=is_debian(self.base),
            packages=request.image.packages,
            pip=(pip := _with_pre(request.image.pip, request.image.pre)),
            large=large_packages(with_pins(pip, self._pins.get("project"))),
            tools=replace(request.tools, pip=_with_pre(request.tools.pip, request.image.pre)),
            refreshes=self.refresh is not None,
            data=data,
            requirement_set=self._requirement_set,
            scripts=self._scripts,
            choose=self._choose,
        )

    def dockerfile(self) -> str:
        """From the project's template, or else from the device's."""
        own = self._request.image.template
        template = own or f"{self._request.target.device}.Dockerfile.j2"
        source = read_text(self._request.project_folder / own) if own else "{% extends device_template %}"
        try:
            dockerfile = self.render(source)
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(f"{template}:{error.lineno}: {error.message}") from None
        except jinja2.TemplateNotFound as error:
            raise ConfigError(f"{template}: there is no template {error.name!r}") from None
        except jinja2.TemplateError as error:
            raise ConfigError(f"{template}: {error}") from None
        if not own:
            return dockerfile
        refuse_unsupported(dockerfile, template, source)
        if f"COPY {OWN_FOLDER}/base/" not in dockerfile:
            raise ConfigError(f"{template} must begin with {{% extends device_template %}} and fill a block")
        for path in copied(dockerfile):
            if not path.startswith(f"{OWN_FOLDER}/"):
                self.files |= self._project_files(path)
        return dockerfile

    def render(self, source: str) -> str:
        text = self._jinja.from_string(source).render()
        for folder in re.findall(rf"(?m)^COPY {re.escape(OWN_FOLDER)}/([\w-]+)/ ", text):
            if not any(path.startswith(f"{OWN_FOLDER}/{folder}/") for path in self.files):
                self._scripts(folder)  # A template may name a folder directly.
        return "".join(f"{line.rstrip()}\n" for line in text.splitlines() if line.strip())

    def _loader(self) -> jinja2.BaseLoader:
        """A device with no template of its own gets the base template."""
        device = self._request.target.device
        plain = jinja2.DictLoader({f"{device}.Dockerfile.j2": '{% extends "base.Dockerfile.j2" %}'})
        return jinja2.ChoiceLoader([jinja2.FileSystemLoader(image_folders(device)), plain])

    def _data(self) -> dict[str, Any]:
        return device_data(self._request.target.device)

    def _script_hashes(self, folder: str) -> dict[str, str]:
        return {file.name: self._store.add_file(file) for file in script_files(self._request.target.device, folder)}

    def _scripts(self, folder: str, json_files: Mapping[str, object] | None = None) -> str:
        """Adds a folder of images/ to the context, and returns its path there. A COPY of it takes no subfolder."""
        path = f"{OWN_FOLDER}/{folder.replace('/', '-')}/"
        self.files |= {path + name: Entry("exec", digest) for name, digest in self._script_hashes(folder).items()}
        self._add(path, {name: f"{json.dumps(value)}\n" for name, value in (json_files or {}).items()})
        return path

    def _requirement_set(self, name: str, lines: Sequence[str]) -> str:
        for line in lines:
            if re.search(r"https?://[^/\s]+@", line):
                advice = "Put the credentials in `index-url` or PIP_EXTRA_INDEX_URL, which are not stored"
                raise ConfigError(f"the requirement {mask_urls(line)!r} would be stored in the image. {advice}")
        self._add(path := f"{SETS}/{name}/", set_files(with_pins(lines, self._pins.get(name))))
        return path

    def _add(self, folder: str, texts: Mapping[str, str]) -> None:
        self.files |= {folder + name: Entry("file", self._store.add_bytes(t.encode())) for name, t in texts.items()}

    def _choose(self, key: str, value: str, table: Mapping[str, T]) -> T:
        if value not in table:
            raise BadKey(f"targets.{self._request.name}.{key}", f"{value!r} is not available. {suggest(value, table)}")
        return table[value]

    def _project_files(self, source: str) -> Tree:
        if not (found := {path: e for path, e in self._request.project_files.items() if matches(path, [source])}):
            raise ConfigError(f"the image's template copies {source!r}, which is not among the project's files")
        return found


def _with_pre(lines: tuple[str, ...], pre: bool | None) -> tuple[str, ...]:
    return ("--pre", *lines) if pre and lines else lines


def _vendor_base(data: dict[str, Any], toolkit: str | None) -> str | None:
    if not (toolkit and "base" in data):
        return None
    is_older = "older" in data and [int(part) for part in toolkit.split(".")] < data["older"]["before"]
    return str((data["older"] if is_older else data)["base"]).format(toolkit=toolkit) or None


def make_recipe(request: ImageRequest, store: Store, pins: Pins | None = None) -> Recipe:
    renderer, target, image = Renderer(request, store, pins), request.target, request.image
    return Recipe(
        device=target.device,
        base=renderer.base,
        dockerfile=renderer.dockerfile(),
        step_dockerfile=renderer.render('{% extends "step.Dockerfile.j2" %}') if request.tools != Tools() else "",
        files=renderer.files,
        asked=request_digest(request, store),
        python=target.python,
        toolkit=target.toolkit,
        components=target.components,
        index_url=image.index_url,
        extra_index_urls=image.extra_index_url,
        find_links=image.find_links,
        linked_files=request.linked_files,
        refresh=renderer.refresh,
    )


def request_digest(request: ImageRequest, store: Store) -> str:
    """For the lock file. It covers nothing of our templates and scripts, no comments and no credentials."""
    image = replace(
        request.image,
        template=None,
        index_url=request.image.index_url and without_credentials(request.image.index_url),
        extra_index_url=tuple(map(without_credentials, request.image.extra_index_url)),
        find_links=tuple(map(without_credentials, request.image.find_links)),
    )
    keys = ("device", "toolkit", "components", "python", "platform", "cross")
    asked = {key: getattr(request.target, key) for key in keys}
    asked |= {"image": written_keys(image), "tools": written_keys(request.tools), "links": request.linked_files}
    if request.image.template:
        renderer = _ProjectsPart(request, store)
        asked["template"] = [text for _, text in instructions(renderer.dockerfile())], renderer.files
    return digest_of({key: value for key, value in asked.items() if value})[:16]


class _ProjectsPart(Renderer):
    """Renders only what the project's template adds: each of ours is replaced by one with empty blocks."""

    def _loader(self) -> jinja2.BaseLoader:
        names = (self._request.target.device, "base")
        empty = jinja2.DictLoader({f"{name}.Dockerfile.j2": _EMPTY_TEMPLATE for name in names})
        return jinja2.ChoiceLoader([empty, super()._loader()])

    def _script_hashes(self, folder: str) -> dict[str, str]:
        return {}
