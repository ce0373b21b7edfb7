"""The manifest of a release and its static package index (PEP 503), which can add to an earlier one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

import msgspec

from pipeline.common.errors import ConfigError
from pipeline.common.network import is_remote
from pipeline.steps.publish.distributions import Distribution, name_and_version, require_no_other
from pipeline.steps.publish.remote_index import Client
from pipeline.storage.archive import is_digest

MANIFEST = "manifest.json"
_VERSION = 1


class Manifest(msgspec.Struct, kw_only=True):
    version: int
    files: list[Distribution] = []


def read_earlier(location: str, root: Path, client: Client) -> list[Distribution] | None:
    """The files of the index at a URL, or in a folder relative to `root`. None if it has no manifest."""
    if is_remote(location):
        response = client.get(f"{location.rstrip('/')}/{MANIFEST}", missing=(403, 404))  # S3 may say 403.
        data = None if response is None else response.content
    else:
        file = root / Path(location).expanduser() / MANIFEST
        data = file.read_bytes() if file.exists() else None
    return None if data is None else parse_manifest(data, location)


def parse_manifest(data: bytes, location: str) -> list[Distribution]:
    try:
        manifest = msgspec.json.decode(data.decode("utf-8-sig"), type=Manifest)
        if manifest.version != _VERSION:
            raise ValueError(f"it has format version {manifest.version}, and this release reads {_VERSION}")
        for each in manifest.files:  # These become paths and links.
            project, version = name_and_version(each.file)
            if (project, str(version)) != (each.project, each.version) or not is_digest(each.sha256):
                raise ValueError(f"the entry of {each.file} is damaged")
    except (msgspec.DecodeError, ValueError) as error:
        raise ConfigError(f"the {MANIFEST} of {location} cannot be read: {error}") from None
    return manifest.files


def joined(earlier: Sequence[Distribution], new: Sequence[Distribution], where: str) -> list[Distribution]:
    """A file that was published before keeps its entry."""
    known = {each.file: each for each in earlier}
    require_no_other(new, {e.file: known[e.file].sha256 == e.sha256 for e in new if e.file in known}, where)
    return [each for _, each in sorted(({each.file: each for each in new} | known).items())]


def index_files(listed: Sequence[Distribution]) -> dict[str, bytes]:
    """`simple/` lists every file. `simple/VARIANT/` lists one local version's, and the projects that have none."""
    manifest = msgspec.json.format(msgspec.json.encode(Manifest(version=_VERSION, files=list(listed)))) + b"\n"
    files = {MANIFEST: manifest, **dict(_index("simple", listed))}
    with_variants = {each.project for each in listed if each.variant}
    for variant in sorted({each.variant for each in listed if each.variant}):
        if f"simple/{variant}/index.html" in files:
            raise ConfigError(f"the local version +{variant} is also a project's name, so it can have no index")
        own = [each for each in listed if each.variant == variant or each.project not in with_variants]
        files |= dict(_index(f"simple/{variant}", own))
    return files


def _index(folder: str, listed: Sequence[Distribution]) -> Iterator[tuple[str, bytes]]:
    dist, links = "../" * (folder.count("/") + 2) + "dist", defaultdict(list)
    for each in listed:
        python = f' data-requires-python="{escape(each.requires_python)}"' if each.requires_python else ""
        links[each.project].append(f'<a href="{dist}/{quote(each.file)}#sha256={each.sha256}"{python}>{each.file}</a>')
    yield f"{folder}/index.html", _page("Projects", (f'<a href="{name}/">{name}</a>' for name in sorted(links)))
    for project, own in links.items():
        yield f"{folder}/{project}/index.html", _page(f"Files of {project}", own)


def _page(title: str, links: Iterable[str]) -> bytes:
    head = f'<meta charset="utf-8"><meta name="pypi:repository-version" content="1.0"><title>{title}</title>'
    body = "".join(f"{link}<br>\n" for link in links)
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{body}</body></html>\n".encode()
